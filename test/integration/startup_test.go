//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/startup"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

func withStartupTaint(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, startup.Taint) }

func toleratesStartup(pod *corev1.PodTemplateSpec) {
	pod.Spec.Tolerations = []corev1.Toleration{{Key: startup.TaintKey, Operator: corev1.TolerationOpExists}}
}

// startupFlags gives the lab's agents the chart's right to read these DaemonSets of the scene, and returns the chart's flags for them.
func startupFlags(s *scene, names ...string) []string {
	var values []string
	for i, name := range names {
		values = append(values, fmt.Sprintf("startup.waitForDaemonSets[%d]=%s/%s", i, s.namespace, name))
	}
	manifest := webhookChart(s, s.namespace, values...)
	bindings := s.Client.RbacV1().ClusterRoleBindings()
	binding, err := bindings.Get(s.ctx, s.namespace+"-nodesteward-startup", metav1.GetOptions{})
	must(s.t, err)
	binding.Subjects = []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: lab.AgentNamespace, Name: "nodesteward"}}
	_, err = bindings.Update(s.ctx, binding, metav1.UpdateOptions{})
	must(s.t, err)
	args := webhookRendered[appsv1.DaemonSet](s, manifest, "DaemonSet").Spec.Template.Spec.Containers[0].Args
	return slices.DeleteFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "--wait-for-daemonset=") })
}

// startupDaemonSet does not wait for the pods.
func startupDaemonSet(s *scene, name string, options ...lab.PodOption) {
	_, err := s.Client.AppsV1().DaemonSets(s.namespace).Create(s.ctx, lab.DaemonSet(name, s.pinned(options...)...), metav1.CreateOptions{})
	must(s.t, err)
}

// waitMissing waits until the gate waits for exactly these things, each given by words of its "what: why".
func waitMissing(s *scene, agent *lab.Agent, want ...string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("the gate to wait for %q", want), func() error {
		var status struct{ Startup startup.Status }
		if err := agent.Status(s.ctx, &status); err != nil {
			return err
		}
		got := status.Startup.Missing
		return lab.Want(slices.EqualFunc(got, want, func(m startup.Missing, words string) bool {
			return containsAll(m.What+": "+m.Why, strings.Fields(words)...)
		}), "it waits for %q", got)
	})
}

func waitLifted(s *scene, node *lab.Node) *corev1.Node {
	s.t.Helper()
	return s.waitNode(node, "the start-up taint to go", func(n *corev1.Node) bool { return !startup.Gated(n) })
}

func daemonSetRequests(s *scene, node *lab.Node) []lab.Request {
	return slices.DeleteFunc(s.requests(node), func(r lab.Request) bool { return r.Resource != "daemonsets" })
}

func TestStartupGateKeepsPodsOffUntilTheDaemonsAreReady(t *testing.T) {
	s := newScene(t)
	flags := startupFlags(s, "dns", "csi", "gpu")
	node := s.node("new", withStartupTaint)
	startupDaemonSet(s, "dns", toleratesStartup, lab.ReadyAfter(time.Hour))
	startupDaemonSet(s, "gpu", lab.Select("gpu", "yes"))
	_, err := s.Client.AppsV1().Deployments(s.namespace).Create(s.ctx, lab.Deployment("web", 1, s.pinned()...), metav1.CreateOptions{})
	must(t, err)
	agent := s.agent(node, flags...)
	waitMissing(s, agent, "csi does not exist", "dns is not ready")

	startupDaemonSet(s, "csi", toleratesStartup)
	waitMissing(s, agent, "dns is not ready")
	must(t, agent.Restart(s.ctx))
	waitMissing(s, agent, "dns is not ready")
	if runs := node.RunsOf("web"); len(runs) > 0 {
		t.Fatalf("a pod came before the daemons: %v", runs)
	}

	_, err = s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, node.Run("dns").Pod.Name, types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"lab.nodesteward.dev/ready-after":null}}}`), metav1.PatchOptions{})
	must(t, err)
	lifted := waitLifted(s, node)
	t.Logf("the taint was seen gone %v after the last daemon started", time.Since(node.Run("dns").Started))
	if _, err := lifespan.Read(lifted); err != nil {
		t.Errorf("lifted before the lifespan was published: %v", err)
	}
	s.eventually("the pod to start", func() error { return lab.Want(node.Run("web").Serving(), "it has not") })
	s.waitEvent(node, "StartupTaintLifted", "takes pods")
	s.waitMetric(agent, startup.LiftedAt(lifted).Sub(lifted.CreationTimestamp.Time).Seconds(), "startup_duration_seconds")

	// Even a new agent, which finds a daemon gone, lifts a taint that is put back, and reads no DaemonSet for it.
	agent.Kill()
	must(t, s.Client.AppsV1().DaemonSets(s.namespace).Delete(s.ctx, "csi", metav1.DeleteOptions{}))
	before := len(daemonSetRequests(s, node))
	must(t, agent.Start(s.ctx))
	for range 3 {
		must(t, node.Update(s.ctx, withStartupTaint))
		waitLifted(s, node)
	}
	if after := daemonSetRequests(s, node); before == 0 || len(after) != before {
		t.Errorf("%d requests for DaemonSets while gated, and in the end: %v", before, after)
	}
}

func TestStartupTimeoutNamesWhatIsMissingAndGoesOnWaiting(t *testing.T) {
	s := newScene(t)
	flags := append(startupFlags(s, "dns"), "--startup-timeout=1s")
	node := s.node("new", withStartupTaint)
	startupDaemonSet(s, "dns")
	node.IMDS.Fail(imdsfake.SpotPath, imdsfake.Status(http.StatusInternalServerError))
	agent := s.agentWith(node, lab.AgentOptions{Flags: flags})

	waitMissing(s, agent, "agent not watching for notices", "dns does not tolerate")
	s.waitEvent(node, "StartupTimedOut", "agent", "DaemonSet "+s.namespace+"/dns")
	s.waitMetric(agent, 0, "check_ok", "check=startup")
	s.waitMetric(agent, 1, "startup_waiting", "missing=DaemonSet "+s.namespace+"/dns")
	s.eventually("status to name it", func() error {
		result := s.exec("status", node.Name)
		return lab.Want(containsAll(result.Stdout, "waiting for start-up", s.namespace+"/dns", "does not tolerate"), "%v", result)
	})

	var spec corev1.PodTemplateSpec
	toleratesStartup(&spec)
	tolerations, _ := json.Marshal(spec.Spec.Tolerations)
	_, err := s.Client.AppsV1().DaemonSets(s.namespace).Patch(s.ctx, "dns", types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"template":{"spec":{"tolerations":%s}}}}`, tolerations), metav1.PatchOptions{})
	must(t, err)
	waitMissing(s, agent, "agent not watching for notices")
	node.IMDS.Heal()
	waitLifted(s, node)
	s.waitMetric(agent, 1, "check_ok", "check=startup")
}

func TestStartupGateLeavesAnUntaintedNodeAlone(t *testing.T) {
	s := newScene(t)
	node := s.node("plain")
	s.agent(node, append(startupFlags(s, "absent"), "--startup-timeout=1s")...)
	s.consistently(2*time.Second, "no trace of the gate", func() error {
		n, requests := s.getNode(node), daemonSetRequests(s, node)
		return lab.Want(!startup.Registered(n) && len(requests) == 0, "the taints are %v, after the requests %v", n.Spec.Taints, requests)
	})

	token, err := node.AgentToken(s.ctx, s.namespace)
	must(t, err)
	patch, _ := json.Marshal(corev1.NodeSpec{Taints: []corev1.Taint{startup.Taint}})
	s.eventually("the policy to keep an agent from adding the taint", func() error {
		_, err := chartClient(s, token).CoreV1().Nodes().Patch(s.ctx, node.Name, types.MergePatchType,
			fmt.Appendf(nil, `{"spec":%s}`, patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return policyDenied(err)
	})
}

func TestStartupTaintIsLiftedByCleanup(t *testing.T) {
	s := newScene(t)
	node := s.node("new", withStartupTaint)
	result := s.exec("cleanup", "--selector="+sceneLabel+"="+s.namespace)
	if result.Code != 0 || !containsAll(result.Stdout, "removed taint "+startup.Taint.ToString(), "new nodes will still register") || startup.Gated(s.getNode(node)) {
		t.Errorf("the taints are %v after %v", s.getNode(node).Spec.Taints, result)
	}
}

func TestStartupGateIgnoresTheReadinessOfAnEarlierMachine(t *testing.T) {
	s := newScene(t)
	flags := startupFlags(s, "dns")
	node := s.node("reused", withStartupTaint)
	s.daemonSet("dns", toleratesStartup)
	node.StopKubelet()
	const earlier = `[{"op":"replace","path":"/status/containerStatuses/0/state/running/startedAt","value":"2001-01-01T00:00:00Z"}]`
	_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, node.Run("dns").Pod.Name, types.JSONPatchType, []byte(earlier), metav1.PatchOptions{}, "status")
	must(t, err)

	waitMissing(s, s.agent(node, flags...), "dns no pod")
	must(t, node.Reboot(s.ctx))
	waitLifted(s, node)
}
