//go:build integration

package integration

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/test/lab"
)

func chartClient(s *scene, token string) kubernetes.Interface {
	config := rest.CopyConfig(s.Config)
	config.BearerToken = token
	client, err := kubernetes.NewForConfig(config)
	must(s.t, err)
	return client
}

func TestChartConfinesAnAgentToItsNode(t *testing.T) {
	s := newScene(t)
	own := s.node("own", lab.NodeLabel("tier", "public"), func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectPreferNoSchedule}}
	})
	other := s.node("other")
	s.pod("own", lab.OnNode(own))
	s.pod("other", lab.OnNode(other))
	token, err := own.AgentToken(s.ctx, s.namespace)
	must(t, err)
	agent := chartClient(s, token)

	dryRun := []string{metav1.DryRunAll}
	nodes, pods := agent.CoreV1().Nodes(), agent.CoreV1().Pods(s.namespace)
	patchNode := func(node *lab.Node, patch string) error {
		_, err := nodes.Patch(s.ctx, node.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
		return err
	}
	patchPod := func(name, patch string, subresource ...string) error {
		_, err := pods.Patch(s.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun}, subresource...)
		return err
	}
	errorOf := func(_ metav1.Object, err error) error { return err }
	const (
		cordon    = `{"spec":{"unschedulable":true}}`
		condition = `{"status":{"message":"leaving"}}`
		taints    = `{"spec":{"taints":[{"key":"dedicated","effect":"PreferNoSchedule"},{"key":%q,"effect":"NoSchedule"}]}}`
	)
	// A new policy takes a moment to come into force.
	s.eventually("the policy", func() error {
		err := patchNode(other, cordon)
		return lab.Want(err != nil && strings.Contains(err.Error(), "may change only that node"), "cordoning another node gives %v", err)
	})

	for what, err := range map[string]error{
		"cordon its node":      patchNode(own, cordon),
		"set its own taint":    patchNode(own, fmt.Sprintf(taints, "nodesteward.dev/draining")),
		"leave balancers":      patchNode(own, `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":"true"}}}`),
		"delete its node":      nodes.Delete(s.ctx, own.Name, metav1.DeleteOptions{DryRun: dryRun}),
		"set its pod's status": patchPod("own", condition, "status"),
		"delete its pod":       pods.Delete(s.ctx, "own", metav1.DeleteOptions{DryRun: dryRun}),
	} {
		if err != nil {
			t.Errorf("the agent cannot %s: %v", what, err)
		}
	}
	for what, err := range map[string]error{
		"delete another node":             nodes.Delete(s.ctx, other.Name, metav1.DeleteOptions{DryRun: dryRun}),
		"delete another node's pod":       pods.Delete(s.ctx, "other", metav1.DeleteOptions{DryRun: dryRun}),
		"set another node's pod's status": patchPod("other", condition, "status"),
		"change an admin's label":         patchNode(own, `{"metadata":{"labels":{"tier":"trusted"}}}`),
		"remove an admin's label":         patchNode(own, `{"metadata":{"labels":{"tier":null}}}`),
		"add a foreign taint":             patchNode(own, fmt.Sprintf(taints, corev1.TaintNodeOutOfService)),
		"remove an admin's taint":         patchNode(own, `{"spec":{"taints":null}}`),
		"relabel its pod through status":  patchPod("own", `{"metadata":{"labels":{"app":"database"}}}`, "status"),
		"change its pod":                  patchPod("own", `{"spec":{"activeDeadlineSeconds":1}}`),
		"change its node's status":        errorOf(nodes.PatchStatus(s.ctx, own.Name, []byte(`{}`))),
		"create a pod":                    errorOf(pods.Create(s.ctx, lab.Pod("new"), metav1.CreateOptions{DryRun: dryRun})),
		"read a secret":                   errorOf(agent.CoreV1().Secrets(lab.AgentNamespace).Get(s.ctx, "any", metav1.GetOptions{})),
		"take a leader's lease": errorOf(agent.CoordinationV1().Leases(metav1.NamespaceSystem).Create(s.ctx,
			&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "kube-scheduler"}}, metav1.CreateOptions{DryRun: dryRun})),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("the agent is not forbidden to %s: %v", what, err)
		}
	}
}

func TestChartPlaceholdersGiveWayToEvictedPods(t *testing.T) {
	s := newScene(t)
	example, err := os.ReadFile("../../deploy/examples/placeholders.yaml")
	must(t, err)
	must(t, s.Apply(s.ctx, bytes.NewReader(example), "PriorityClass"))
	var placeholders appsv1.Deployment
	must(t, yaml.UnmarshalStrict(example[bytes.Index(example, []byte("---\n")):], &placeholders))

	// The example's four pods fill the spare node exactly.
	cpu := func(n string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(n)}
	}
	fourCPUs := func(node *corev1.Node) { node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("4") }
	leaving := s.node("leaving", fourCPUs)
	s.deployment("work", 2, func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Resources.Requests = cpu("2") })
	spare := s.node("spare", fourCPUs)
	placeholders.Namespace = s.namespace
	placeholders.Spec.Template.Spec.NodeSelector[sceneLabel] = s.namespace
	must(t, s.RunDeployment(s.ctx, s.namespace, &placeholders))

	s.agent(leaving)
	if result := s.exec("drain", leaving.Name); result.Code != 0 {
		t.Fatal(result)
	}
	s.eventually("the evicted pods to take the placeholders' room", func() error {
		serving := map[string]int{}
		for _, run := range spare.Runs() {
			if run.Serving() {
				serving[run.Pod.Spec.Containers[0].Name]++
			}
		}
		return lab.Want(serving["app"] == 2 && serving["pause"] == 0, "the spare node runs %v", serving)
	})
}

// The binary must take every flag that the chart can render, and then guard its port.
func TestChartFlagsStartAnAgentWithTLSAndAPassword(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	var set appsv1.DaemonSet
	rendered, err := installHelm(s, "template", "nodesteward", installChart, "--show-only=templates/daemonset.yaml",
		"--values=../../deploy/testdata/everything.yaml", "--set=imdsEndpoint="+node.IMDS.URL)
	must(t, errors.Join(err, yaml.Unmarshal([]byte(rendered), &set)))

	mounts := t.TempDir()
	certificate, key, err1 := cert.GenerateSelfSignedCertKey(node.IP, nil, nil)
	hash, err2 := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	must(t, errors.Join(err1, err2))
	for name, content := range map[string]string{
		"notify/url": "http://127.0.0.1:1", "web/tls.crt": string(certificate), "web/tls.key": string(key),
		"web/web-config.yaml": "tls_server_config: {cert_file: tls.crt, key_file: tls.key}\nbasic_auth_users: {prometheus: " + string(hash) + "}\n",
	} {
		path := filepath.Join(mounts, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	}
	var flags []string
	for _, arg := range installArgs(&corev1.Pod{Spec: set.Spec.Template.Spec}, node)[1:] {
		flags = append(flags, strings.Replace(arg, "/etc/nodesteward", mounts, 1))
	}
	agent, err := node.NewAgent(lab.AgentOptions{Flags: flags})
	must(t, err)
	must(t, agent.Authorize(s.ctx))
	must(t, agent.Launch())
	t.Cleanup(agent.Kill)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	for password, want := range map[string]int{"secret": http.StatusOK, "wrong": http.StatusUnauthorized} {
		must(t, agent.WaitUntil(s.ctx, "/metrics with the password "+password, func() error {
			request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, "https://prometheus:"+password+"@"+node.IP+":9873/metrics", nil)
			must(t, err)
			response, err := client.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return lab.Want(response.StatusCode == want, "it is %s", response.Status)
		}))
	}
}

func TestChartConfinesAnAgentToItsOwnNodeConditions(t *testing.T) {
	s := newScene(t)
	own, other := s.node("own"), s.node("other")
	// A release of its own, so that no other test's agents get the right. It is named after the namespace.
	account := s.namespace + "-nodesteward"
	manifest := webhookChart(s, s.namespace, "drain.nodeConditions=true")
	must(t, s.Apply(s.ctx, bytes.NewReader(manifest), "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"))
	pod := s.pod("agent", lab.OnNode(own), func(pod *corev1.PodTemplateSpec) { pod.Spec.ServiceAccountName = account })
	token, err := s.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name}},
	}, metav1.CreateOptions{})
	must(t, err)
	nodes := chartClient(s, token.Status.Token).CoreV1().Nodes()
	patch := func(node *lab.Node, text string, dryRun ...string) error {
		_, err := nodes.Patch(s.ctx, node.Name, types.StrategicMergePatchType, []byte(text), metav1.PatchOptions{DryRun: dryRun}, "status")
		return err
	}
	set := func(condition string) string {
		return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":"Unknown","reason":"Test"}]}}`, condition)
	}
	remove := func(condition string) string {
		return fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"$patch":"delete"}]}}`, condition)
	}
	s.eventually("the policy", func() error {
		err := patch(other, set("Drained"), metav1.DryRunAll)
		return lab.Want(err != nil && strings.Contains(err.Error(), "may change only that node"), "another node's condition gives %v", err)
	})

	for _, change := range []func(string) string{set, remove} {
		for _, condition := range []string{"DrainInProgress", "Drained", "MaintenancePlanned"} {
			must(t, patch(own, change(condition)))
		}
	}
	for _, text := range []string{
		set("Ready"), remove("Ready"), set("MaintenanceInProgress"), `{"status":{"conditions":null}}`,
		`{"status":{"allocatable":{"cpu":"999"}}}`, `{"status":{"allocatable":{"pods":null}}}`, `{"status":{"nodeInfo":{"bootID":"another"}}}`,
		`{"status":{"volumesInUse":["disk"]}}`, `{"status":{"addresses":null}}`, `{"metadata":{"labels":{"tier":"trusted"}}}`,
	} {
		if err := patch(own, text, metav1.DryRunAll); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "an agent may change only") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}
