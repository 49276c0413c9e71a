//go:build integration

package integration

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

const installChart = "../../deploy/chart"

func installHelm(s *scene, args ...string) (string, error) {
	helm, err := parts.Find(s.ctx, "helm")
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(s.ctx, helm, append(args, "--namespace="+lab.AgentNamespace)...)
	cmd.Env = []string{"HOME=" + s.Dir, "KUBECONFIG=" + s.Kubeconfig}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	return string(out), lab.Want(err == nil, "%s: %w\n%s", cmd, err, &stderr)
}

// installArgs expands a pod's arguments as the kubelet would. It points the host's paths at nothing.
func installArgs(pod *corev1.Pod, node *lab.Node) []string {
	expand := strings.NewReplacer("$$", "$", "$(NODE_NAME)", node.Name, "$(POD_NAME)", pod.Name, "$(HOST_IP)", node.IP,
		"=/host/cgroup", "=", "=/proc", "=", "listen=:", "listen="+node.IP+":")
	var args []string
	for _, arg := range pod.Spec.Containers[0].Args {
		args = append(args, expand.Replace(arg))
	}
	return args
}

// installedPod is one of the chart's pods, run as a process with that pod's arguments and token.
type installedPod struct {
	*lab.Process
	name, token string
}

func installRun(s *scene, node *lab.Node, component string) installedPod {
	s.t.Helper()
	var pod *corev1.Pod
	s.eventually("the "+component+" pod to run on "+node.Name, func() error {
		for _, run := range node.Runs() {
			if run.Serving() && run.Pod.Labels["app.kubernetes.io/component"] == component {
				pod = run.Pod
			}
		}
		return lab.Want(pod != nil, "there is none")
	})
	token, err := s.Client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(s.ctx, pod.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name},
		}}, metav1.CreateOptions{})
	must(s.t, err)
	home := s.t.TempDir()
	kubeconfig := filepath.Join(home, "kubeconfig")
	must(s.t, s.WriteKubeconfig(kubeconfig, token.Status.Token))
	cmd, err := lab.Command(home, append(installArgs(pod, node), "--kubeconfig="+kubeconfig)...)
	must(s.t, err)
	process, err := s.StartProcess(cmd, filepath.Join(home, "log"))
	must(s.t, err)
	s.t.Cleanup(func() {
		process.Kill()
		if logs := process.Logs(); s.t.Failed() || strings.Contains(logs, "is forbidden: User") {
			s.t.Errorf("the log of the %s ends:\n%s", component, lab.Tail(logs, 30))
		}
	})
	return installedPod{process, pod.Name, token.Status.Token}
}

// installRouteWebhook stands in for kube-proxy: it leads the API server to the webhook's process.
func installRouteWebhook(s *scene, node *lab.Node) {
	const name = "nodesteward-webhook"
	_, err := s.Client.CoreV1().Services(lab.AgentNamespace).Patch(s.ctx, name, types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"type":"ExternalName","externalName":%q}}`, node.IP), metav1.PatchOptions{})
	must(s.t, err)
	api := s.Client.AdmissionregistrationV1()
	if mutating, err := api.MutatingWebhookConfigurations().Get(s.ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		must(s.t, err)
		for _, hook := range mutating.Webhooks {
			*hook.ClientConfig.Service.Port = 9443
		}
		_, err = api.MutatingWebhookConfigurations().Update(s.ctx, mutating, metav1.UpdateOptions{})
		must(s.t, err)
	}
	validating, err := api.ValidatingWebhookConfigurations().Get(s.ctx, name, metav1.GetOptions{})
	must(s.t, err)
	for _, hook := range validating.Webhooks {
		*hook.ClientConfig.Service.Port = 9443
	}
	_, err = api.ValidatingWebhookConfigurations().Update(s.ctx, validating, metav1.UpdateOptions{})
	must(s.t, err)
}

// The default chart, with its own certificate and both replicas on the only worker.
func TestInstallByDefaultProtectsServicesAndBlocksNoDrain(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := s.node("a")
	_, err := installHelm(s, "install", "nodesteward", installChart, "--create-namespace", "--set=imdsEndpoint="+node.IMDS.URL+",systemd.enabled=false")
	must(t, err)
	installRouteWebhook(s, node)
	probe := func() string { return s.exec("doctor").Stdout }
	installRun(s, node, "agent")
	s.eventually("doctor to miss the webhook", func() error {
		return lab.Want(containsAll(probe(), "eviction-webhook", "did not answer"), "it says %s", probe())
	})
	webhook := installRun(s, node, "webhook")
	s.eventually("doctor to hear the webhook", func() error { return lab.Want(!containsAll(probe(), "eviction-webhook"), "it says %s", probe()) })

	s.service("web", 1, node)
	s.service("stuck", 1, node, template(lab.Select(corev1.LabelOSStable, "linux")))
	if pod := s.livePods("web")[0]; len(pod.Spec.Tolerations) != 2 || len(s.getNode(node).Spec.Taints) > 0 {
		t.Errorf("a pod has the tolerations %v, and the node the taints %v", pod.Spec.Tolerations, s.getNode(node).Spec.Taints)
	}
	s.node("windows", lab.NodeLabel(corev1.LabelOSStable, "windows")) // it takes web, and not the webhook
	s.waitDrained(s.kubectlDrain(node, "--pod-selector=app=web"))
	s.expectNeverBelow("web", 1)

	// With nowhere to go, the webhook's own pods leave first, and then nothing holds the rest.
	drain := s.kubectlDrain(node)
	s.eventually("the webhook's pods to be evicted", func() error {
		return lab.Want(!slices.ContainsFunc(node.Runs(), func(run lab.PodRun) bool {
			return run.Serving() && run.Pod.Labels["app.kubernetes.io/component"] == "webhook"
		}), "one serves")
	})
	webhook.Kill()
	s.waitDrained(drain)
}

// One release's whole life, in the mode that can do most harm, with each part under its own RBAC.
func TestInstallEnforceAndUninstall(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := lifespanNode(s, "a", 8.5)
	s.daemonSet("older")
	_, err := installHelm(s, "install", "nodesteward", installChart, "--create-namespace",
		"--set=imdsEndpoint="+node.IMDS.URL+",systemd.enabled=false,lifespan.mode=enforce,webhook.enabled=true,webhook.replicas=1")
	must(t, err)
	installRouteWebhook(s, node)
	webhook, agent := installRun(s, node, "webhook"), installRun(s, node, "agent")
	must(t, webhook.WaitUntil(s.ctx, "the webhook to be ready", func() error {
		code, body, err := lab.Get(s.ctx, "http://"+net.JoinHostPort(node.IP, "9874")+"/readyz")
		return lab.Want(code == 200, "it says %d %s %v", code, body, err)
	}))
	s.waitNode(node, "the hard taint", func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == lifespan.DefaultTaintKey && taint.Effect == corev1.TaintEffectNoSchedule
		})
	})
	s.pod("long-job", lab.Label(lifespan.DefaultRequestLabel, "4"))
	s.daemonSet("newer")
	s.waitNode(node, "the protection", func(n *corev1.Node) bool { return n.Annotations[lifespan.ProtectedUntilAnnotation] != "" })

	other := s.node("b")
	s.pod("elsewhere", lab.OnNode(other))
	evict := func(name string) error {
		return chartClient(s, agent.token).CoreV1().Pods(s.namespace).EvictV1(s.ctx, &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: s.namespace, Name: name},
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		})
	}
	s.eventually("the webhook to refuse an eviction on another node", func() error {
		err := evict("elsewhere")
		return lab.Want(err != nil && strings.Contains(err.Error(), "evictions.nodesteward.dev"), "it gives %v", err)
	})
	must(t, evict("long-job"))
	webhook.Kill()
	if err := evict("elsewhere"); err != nil {
		t.Errorf("with the webhook down, evictions do not fail open: %v", err)
	}

	// The cleanup must pass over a dead node, and land on one that is cordoned as well as tainted.
	must(t, node.Update(s.ctx, func(n *corev1.Node) { n.Spec.Unschedulable = true }))
	other.StopKubelet()
	_, err = s.Client.CoreV1().Nodes().Patch(s.ctx, other.Name, types.StrategicMergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`), metav1.PatchOptions{}, "status")
	must(t, err)
	s.waitNode(other, "the dead node's taint", func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute })
	})
	must(t, s.Client.CoreV1().Pods(lab.AgentNamespace).DeleteCollection(s.ctx,
		metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{FieldSelector: "spec.nodeName=" + other.Name}))
	agent.Stop()

	uninstalled := make(chan error, 1)
	go func() {
		_, err := installHelm(s, "uninstall", "nodesteward")
		uninstalled <- err
	}()
	cleanup := installRun(s, node, "cleanup")
	if code := cleanup.ExitCode(); code != 0 {
		t.Fatalf("the cleanup exited with %d", code)
	}
	s.eventually("the cleanup's own policy", func() error {
		return policyDenied(policyPods{s, chartClient(s, cleanup.token).CoreV1().Pods(s.namespace)}.delete("long-job"))
	})
	_, err = s.Client.CoreV1().Pods(lab.AgentNamespace).Patch(s.ctx, cleanup.name, types.MergePatchType,
		[]byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
	must(t, err)
	must(t, <-uninstalled)

	policies, err := s.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(s.ctx, metav1.ListOptions{})
	if err != nil || len(policies.Items) > 0 {
		t.Errorf("the policies left are %v: %v", policies, err)
	}
	left := s.getNode(node)
	marks := fmt.Sprint(left.Spec.Taints, left.Annotations)
	if strings.Contains(marks, "nodesteward") || strings.Contains(marks, "cluster-autoscaler") || strings.Contains(marks, "karpenter") {
		t.Errorf("the Node still has %s", marks)
	}
	if !left.Spec.Unschedulable {
		t.Error("the cleanup lifted an admin's cordon")
	}
}
