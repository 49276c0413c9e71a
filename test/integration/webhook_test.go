//go:build integration

package integration

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

// A webhook reaches every pod of its cluster, so these take turns on a control plane of their own.
func TestWebhook(t *testing.T) {
	cluster := newPrivateScene(t, lab.Options{}).Cluster
	run := func(name string, test func(*scene)) { t.Run(name, func(t *testing.T) { test(sceneOn(t, cluster)) }) }
	for _, mode := range []lifespan.Mode{lifespan.Prefer, lifespan.Enforce, lifespan.Label} {
		run("places pods under "+string(mode), func(s *scene) { webhookPlacesPods(s, mode) })
	}
	run("outage", webhookOutage)
	run("young nodes take pods in an outage", webhookOutageWithAYoungNode)
	run("owns no field of a backfilled DaemonSet", webhookLeavesFieldsToTheirOwner)
	run("refusals", webhookRefusals)
	run("evictions", webhookEvictions)
	run("certificates", webhookCertificates)
}

func webhookPlacesPods(s *scene, mode lifespan.Mode) {
	webhookInstall(s, s.namespace, "lifespan.mode="+string(mode)).start()
	old, young := lifespanNode(s, "old", 7.1), lifespanNode(s, "young", 0.5)
	for node, days := range map[*lab.Node]string{old: "6", young: "13"} {
		s.agent(node, "--lifespan="+string(mode))
		lifespanWaitShown(s, node, mode, days)
	}

	for i := range 6 {
		if pod := s.pod(fmt.Sprint("job-", i), lifespanAsk("7")); pod.Spec.NodeName != young.Name {
			s.t.Errorf("%s landed on a node with 6.9 days left", pod.Name)
		}
	}
	s.pod("six-days", lifespanAsk("6d"), lab.Select(corev1.LabelHostname, old.Name))
	s.pod("unlabelled-old", lab.Select(corev1.LabelHostname, old.Name))
	s.pod("unlabelled-young", lab.Select(corev1.LabelHostname, young.Name))
	s.daemonSet("logs")
	webhookWaitRunning(s, s.namespace, "logs", 2)

	set, err := s.Client.AppsV1().DaemonSets(s.namespace).Get(s.ctx, "logs", metav1.GetOptions{})
	must(s.t, err)
	if changed := len(set.Spec.Template.Spec.Tolerations) > 0; changed != (mode == lifespan.Enforce) {
		s.t.Errorf("the DaemonSet's template has the tolerations %v", set.Spec.Template.Spec.Tolerations)
	}
	if cornered := []lab.PodOption{lifespanAsk("7"), lab.Select(corev1.LabelHostname, old.Name)}; mode == lifespan.Enforce {
		webhookCreateUnschedulable(s, "cornered", cornered...)
	} else {
		s.pod("cornered", cornered...)
	}
}

func webhookOutage(s *scene) {
	old, young := lifespanNode(s, "old", 7.1), lifespanNode(s, "young", 0.5)
	s.daemonSet("cni")
	must(s.t, s.RunDeployment(s.ctx, metav1.NamespaceSystem, lab.Deployment("dns", 1, s.pinned(lab.Critical())...)))
	agent := s.agent(old, "--lifespan=enforce")
	s.agent(young, "--lifespan=enforce")
	lifespanWaitShown(s, old, lifespan.Prefer, "6")
	s.waitEvent(old, "LifespanNotEnforced", s.namespace+"/cni")
	s.waitMetric(agent, 1, "lifespan_blocking_daemonsets")

	rig := webhookInstall(s, s.namespace, "lifespan.mode=enforce")
	webhook := rig.start()
	lifespanWaitShown(s, old, lifespan.Enforce, "6")
	lifespanWaitShown(s, young, lifespan.Enforce, "13")
	s.eventually("the DNS template to be mended", func() error {
		count, err := lab.Scrape(s.ctx, webhook.probes+"/metrics", "nodesteward_webhook_mended_total", "kind=Deployment")
		return errors.Join(err, lab.Want(count == 1, "%v Deployments are", count))
	})
	webhook.Kill()

	// All that the webhook needs in order to come back has to start without it.
	for namespace, app := range map[string]string{s.namespace: "cni", metav1.NamespaceSystem: "dns"} {
		must(s.t, s.Client.CoreV1().Pods(namespace).DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: lab.AppLabel + "=" + app}))
	}
	webhookWaitRunning(s, s.namespace, "cni", 2)
	webhookWaitRunning(s, metav1.NamespaceSystem, "dns", 1)
	for name, template := range map[string]corev1.PodTemplateSpec{
		"webhook": webhookRendered[appsv1.Deployment](s, rig.manifest, "Deployment").Spec.Template,
		"agent":   webhookRendered[appsv1.DaemonSet](s, rig.manifest, "DaemonSet").Spec.Template,
	} {
		s.pod(name, func(pod *corev1.PodTemplateSpec) { pod.Spec.Tolerations = template.Spec.Tolerations })
	}

	onOld := lab.Select(corev1.LabelHostname, old.Name)
	webhookCreateUnschedulable(s, "plain", onOld)
	webhookCreateUnschedulable(s, "job", lifespanAsk("6"), onOld)
	webhookCreateUnschedulable(s, "greedy", lifespanAsk("30"), onOld)
	_, err := s.Client.AppsV1().DaemonSets(s.namespace).Create(s.ctx, lab.DaemonSet("late", s.pinned()...), metav1.CreateOptions{})
	must(s.t, err)

	rig.start()
	webhookWaitRunning(s, s.namespace, "plain", 1)
	webhookWaitRunning(s, s.namespace, "late", 2)
	if job := webhookWaitRunning(s, s.namespace, "job", 1)[0]; lifespan.DefaultPolicy().ToleratesAny(&job.Spec) {
		s.t.Errorf("the mended job may run on a node of any age: %v", job.Spec.Tolerations)
	}
	if greedy := webhookWaitRunning(s, s.namespace, "greedy", 1)[0]; !strings.Contains(greedy.Annotations[lifespan.RefusedAnnotation], "0 to 7 days") {
		s.t.Errorf("the pod that asked for too much has the annotations %v", greedy.Annotations)
	}
}

// cluster-autoscaler adds one node after another for as long as a pod stays Pending.
func webhookOutageWithAYoungNode(s *scene) {
	webhookInstall(s, s.namespace, "lifespan.mode=enforce")
	old := lifespanNode(s, "old", 7.1)
	s.agent(old, "--lifespan=enforce")
	lifespanWaitShown(s, old, lifespan.Enforce, "6")
	webhookCreateUnschedulable(s, "plain")
	webhookCreateUnschedulable(s, "job", lifespanAsk("7"))

	// The cordon keeps the pods off the new node until it has its taint.
	young := lifespanNode(s, "young", 0.5, func(n *corev1.Node) { n.Spec.Unschedulable = true })
	s.agent(young, "--lifespan=enforce")
	lifespanWaitPublished(s, young)
	must(s.t, young.Update(s.ctx, func(n *corev1.Node) { n.Spec.Unschedulable = false }))
	for _, app := range []string{"plain", "job"} {
		if pod := webhookWaitRunning(s, s.namespace, app, 1)[0]; pod.Spec.NodeName != young.Name {
			s.t.Errorf("%s landed on %s", app, pod.Spec.NodeName)
		}
	}
}

// EKS add-ons, Flux and Helm 4 apply on the server.
func webhookLeavesFieldsToTheirOwner(s *scene) {
	sets := s.Client.AppsV1().DaemonSets(s.namespace)
	wanted := lab.DaemonSet("cni", s.pinned(toleratesStartup)...)
	wanted.APIVersion, wanted.Kind = "apps/v1", "DaemonSet"
	apply := func() {
		body, err := json.Marshal(wanted)
		must(s.t, err)
		_, err = sets.Patch(s.ctx, "cni", types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: "flux"})
		must(s.t, err)
	}
	tolerates := func() error {
		set, err := sets.Get(s.ctx, "cni", metav1.GetOptions{})
		must(s.t, err)
		return lab.Want(lifespan.DefaultPolicy().ToleratesAny(&set.Spec.Template.Spec), "it has %v", set.Spec.Template.Spec.Tolerations)
	}
	apply()
	webhookInstall(s, s.namespace, "lifespan.mode=enforce").start()
	s.eventually("the backfill", tolerates)
	apply()
	must(s.t, tolerates())
}

func webhookRefusals(s *scene) {
	rig := webhookInstall(s, s.namespace, "webhook.requestNamespaces=batch", "lifespan.requestLabel=example.com/days")
	rig.start()
	ask := func(days string) *corev1.Pod { return lab.Pod("job", s.pinned(lab.Label("example.com/days", days))...) }
	if _, err := rig.try(ask("7")); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "not allowed in namespace") {
		s.t.Errorf("outside the selected namespaces: %v", err)
	}
	_, err := s.Client.CoreV1().Namespaces().Patch(s.ctx, s.namespace, types.MergePatchType, []byte(`{"metadata":{"labels":{"batch":""}}}`), metav1.PatchOptions{})
	must(s.t, err)
	if _, err := rig.try(ask("8")); !apierrors.IsForbidden(err) || !containsAll(err.Error(), "example.com/days", "0 to 7 days") {
		s.t.Errorf("too many days: %v", err)
	}
	pods := s.Client.CoreV1().Pods(s.namespace)
	_, err = pods.Create(s.ctx, ask("36h"), metav1.CreateOptions{})
	must(s.t, err)
	_, err = pods.Patch(s.ctx, "job", types.MergePatchType, []byte(`{"metadata":{"labels":{"example.com/days":"8"}}}`), metav1.PatchOptions{})
	if !apierrors.IsForbidden(err) {
		s.t.Errorf("too many days, asked for later: %v", err)
	}
}

func webhookEvictions(s *scene) {
	own, other := s.node("own"), s.node("other")
	token, err := own.AgentToken(s.ctx, s.namespace)
	must(s.t, err)
	config := rest.AnonymousClientConfig(s.Config)
	config.BearerToken = token
	agent, err := kubernetes.NewForConfig(config)
	must(s.t, err)
	options := &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	evict := func(pod string) error {
		return agent.CoreV1().Pods(s.namespace).EvictV1(s.ctx, &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: pod}, DeleteOptions: options,
		})
	}
	s.pod("own", lab.OnNode(own))
	s.pod("other", lab.OnNode(other))

	webhook := webhookInstall(s, lab.AgentNamespace).start()
	s.eventually("the eviction of another node's pod to be refused", func() error {
		err := evict("other")
		return lab.Want(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "not on that node"), "it gives %v", err)
	})
	options.Preconditions = metav1.NewUIDPreconditions("an-earlier-pod")
	if err := evict("other"); err == nil || !strings.Contains(err.Error(), "evictions.nodesteward.dev") || !eviction.Explain(err).Gone {
		s.t.Errorf("the agent does not learn from the webhook that its pod was replaced: %v", err)
	}
	options.Preconditions = nil
	must(s.t, evict("own"))
	if code := webhook.Stop(); code != 0 {
		s.t.Errorf("SIGTERM ends the webhook with %d", code)
	}
	must(s.t, evict("own"))
}

func webhookCertificates(s *scene) {
	rig := webhookInstall(s, s.namespace)
	addresses := []string{rig.address, rig.freeAddress(), rig.freeAddress()}
	var replicas []webhookReplica
	for _, address := range addresses {
		replicas = append(replicas, rig.launch(address))
	}
	secrets := s.Client.CoreV1().Secrets(s.namespace)
	allServeTheSecret := func() error {
		secret, err := secrets.Get(s.ctx, rig.name, metav1.GetOptions{})
		for _, address := range addresses {
			if err == nil {
				err = webhookServes(s, address, secret.Data[corev1.TLSCertKey])
			}
		}
		return errors.Join(err, rig.patchesPods())
	}
	s.eventually("the replicas to agree on one certificate", allServeTheSecret)

	// One that is about to expire is renewed.
	expiring, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: rig.ip, MaxAge: 48 * time.Hour})
	must(s.t, err)
	secret, err := secrets.Get(s.ctx, rig.name, metav1.GetOptions{})
	must(s.t, err)
	secret.Data = map[string][]byte{corev1.TLSCertKey: expiring, corev1.TLSPrivateKeyKey: key, "ca.crt": expiring}
	_, err = secrets.Update(s.ctx, secret, metav1.UpdateOptions{})
	must(s.t, err)
	s.eventually("the replicas to agree on a renewed certificate", func() error {
		secret, err = secrets.Get(s.ctx, rig.name, metav1.GetOptions{})
		return errors.Join(err, lab.Want(!bytes.Equal(secret.Data[corev1.TLSCertKey], expiring), "it is not renewed"), allServeTheSecret())
	})
	for _, replica := range replicas {
		replica.Kill()
	}

	// The caBundle now trusts both pairs, so files can go from one to the other.
	dir := s.t.TempDir()
	certFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	must(s.t, errors.Join(os.WriteFile(certFile, expiring, 0o600), os.WriteFile(keyFile, key, 0o600)))
	rig.start("--tls-secret=", "--tls-cert-file="+certFile, "--tls-key-file="+keyFile)
	must(s.t, webhookServes(s, rig.address, expiring))
	must(s.t, errors.Join(os.WriteFile(certFile, secret.Data[corev1.TLSCertKey], 0o600), os.WriteFile(keyFile, secret.Data[corev1.TLSPrivateKeyKey], 0o600)))
	s.eventually("the new files to be served", func() error { return webhookServes(s, rig.address, secret.Data[corev1.TLSCertKey]) })
}

// webhookServes is nil if the certificate at address comes from chain.
func webhookServes(s *scene, address string, chain []byte) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}).DialContext(s.ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func webhookWaitRunning(s *scene, namespace, app string, count int) (running []corev1.Pod) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%d pods of %s to run", count, app), func() error {
		list, err := s.Client.CoreV1().Pods(namespace).List(s.ctx, metav1.ListOptions{LabelSelector: lab.AppLabel + "=" + app, FieldSelector: "status.phase=Running"})
		if err != nil {
			return err
		}
		running = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		return lab.Want(len(running) == count, "%d do", len(running))
	})
	return running
}

// webhookCreateUnschedulable creates a pod, and waits until the scheduler has turned it down for a taint.
func webhookCreateUnschedulable(s *scene, name string, options ...lab.PodOption) {
	s.t.Helper()
	pods := s.Client.CoreV1().Pods(s.namespace)
	_, err := pods.Create(s.ctx, lab.Pod(name, s.pinned(options...)...), metav1.CreateOptions{})
	must(s.t, err)
	s.eventually(name+" to be unschedulable", func() error {
		pod, err := pods.Get(s.ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Want(slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable && strings.Contains(c.Message, "untolerated taint")
		}), "it has %v", pod.Status.Conditions)
	})
}
