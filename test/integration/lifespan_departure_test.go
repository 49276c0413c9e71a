//go:build integration

package integration

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// lifespanStartDrain runs `nodesteward drain`, and does not wait for it.
func lifespanStartDrain(s *scene, node *lab.Node, flags ...string) {
	dir := s.t.TempDir()
	cmd, err := lab.Command(dir, append([]string{"drain", node.Name, "--kubeconfig=" + s.Kubeconfig, "--answer-timeout=2m"}, flags...)...)
	must(s.t, err)
	process, err := s.StartProcess(cmd, filepath.Join(dir, "log"))
	must(s.t, err)
	s.t.Cleanup(process.Kill)
}

func lifespanWaitBlocked(s *scene, node *lab.Node, pod, reason string) {
	s.t.Helper()
	s.waitRecord(node, pod+" to block the drain with "+reason, func(r departure.Record) bool {
		return slices.ContainsFunc(r.Progress.Blockers, func(b departure.Blocker) bool {
			return b.Pod == s.namespace+"/"+pod && strings.Contains(b.Reason, reason)
		})
	})
}

func TestLifespanPromiseHoldsADrainUntilIgnored(t *testing.T) {
	s := newScene(t)
	node := lifespanNode(s, "a", 1)
	s.pod("job", lifespanAsk("3"))
	s.pod("guarded")
	agent := s.agent(node, "--lifespan-protect")
	lifespanWaitProtected(s, node, true)

	lifespanStartDrain(s, node)
	lifespanWaitBlocked(s, node, "job", "promised")
	if got := s.exec("drain", node.Name, "--cancel"); got.Code != 0 || !node.Run("job").Serving() {
		t.Fatalf("the job is serving: %t; cancelling gives %s", node.Run("job").Serving(), got)
	}

	// The agent's own do-not-disrupt annotation does not hold this one, and a budget does.
	s.budget("guarded", 1)
	lifespanStartDrain(s, node, "--ignore-promises")
	lifespanWaitBlocked(s, node, "guarded", "budget")
	if !node.Run("guarded").Serving() {
		t.Fatal("--ignore-promises overrode a budget")
	}
	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "guarded", metav1.DeleteOptions{}))
	s.waitSignalled(node, "job")
	s.waitMetric(agent, 1, "promises_total", "outcome=broken", "cause=request")
}

func TestLifespanPromiseHoldsWhileAPodInitializes(t *testing.T) {
	s := newScene(t)
	node := lifespanNode(s, "a", 1)
	pods := s.Client.CoreV1().Pods(s.namespace)
	job, err := pods.Create(s.ctx, lab.Pod("job", lifespanAsk("3"), lab.OnNode(node), lab.SafeToEvict(), lab.ReadyAfter(time.Hour)), metav1.CreateOptions{})
	must(t, err)
	// A kubelet sets the start time when it accepts a pod, which stays Pending until its init containers have ended.
	job.Status.StartTime = new(metav1.Now())
	_, err = pods.UpdateStatus(s.ctx, job, metav1.UpdateOptions{})
	must(t, err)
	s.agent(node)

	lifespanStartDrain(s, node)
	lifespanWaitBlocked(s, node, "job", "promised")
	if got := s.exec("can-retire", node.Name); got.Code != 1 || !strings.Contains(got.Stdout, "/job") {
		t.Errorf("can-retire gives %s", got)
	}
}

func TestLifespanScaleInProtection(t *testing.T) {
	s := newScene(t)
	node, aws := lifespanNode(s, "a", 1), awsfake.ForTest(t)
	aws.AddGroup(awsfake.Group{Name: "workers"}, node.InstanceID)
	agent := s.agentWith(node, lab.AgentOptions{AWS: aws.URL, Flags: []string{"--lifespan-protect", "--asg-protect"}})
	waitProtected := func(want bool) {
		t.Helper()
		s.eventually("scale-in protection to change", func() error {
			return lab.Want(aws.Instance(node.InstanceID).Protected == want, "it is %t", !want)
		})
	}
	s.pod("job", lifespanAsk("3"))
	waitProtected(true)

	// The promise ends while no agent runs.
	agent.Kill()
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "job", metav1.DeleteOptions{}))
	must(t, agent.Start(s.ctx))
	waitProtected(false)
	lifespanWaitProtected(s, node, false)
}

// A new Node anywhere in the cluster counts as a replacement, so this test has a cluster of its own.
func TestLifespanExpiryRotatesAnOldFleetInTurn(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	aws := awsfake.ForTest(t)
	old := []*lab.Node{lifespanNode(s, "a", 30), lifespanNode(s, "b", 31), lifespanNode(s, "c", 32)}
	young, shut := lifespanNode(s, "young", 1), lifespanNode(s, "shut", 30)
	aws.AddGroup(awsfake.Group{Name: "workers"}, old[0].InstanceID, old[1].InstanceID, old[2].InstanceID, young.InstanceID, shut.InstanceID)
	start := func(node *lab.Node, flags ...string) {
		s.agentWith(node, lab.AgentOptions{AWS: aws.URL, Flags: append(flags, "--on-expiry=replace")})
	}
	start(shut, "--window="+time.Now().UTC().Add(3*lifespanDay).Format("Mon")+" 09:00-10:00 UTC")
	for _, node := range append(old, young) {
		start(node)
	}

	replaced := func() (nodes []*lab.Node) {
		for _, call := range aws.Calls("TerminateInstanceInAutoScalingGroup") {
			nodes = append(nodes, s.nodes[slices.IndexFunc(s.nodes, func(n *lab.Node) bool { return n.InstanceID == call.Form.Get("InstanceId") })])
		}
		return nodes
	}
	onlyLeaving := func(count int) func() error {
		return func() error {
			gone := replaced()
			for _, node := range s.nodes {
				if leaving := slices.Contains(gone, node); s.getNode(node).Spec.Unschedulable != leaving || leaving && !slices.Contains(old, node) {
					return lab.Want(false, "%s is replaced: %t, and has %+v", node.Name, leaving, s.getNode(node).Spec)
				}
			}
			return lab.Want(len(gone) == count, "%d are being replaced", len(gone))
		}
	}
	s.eventually("one node to be replaced", onlyLeaving(1))
	s.waitRecord(shut, "the closed window to hold its node", func(r departure.Record) bool { return r.Progress.Waiting == departure.ForWindow })
	s.consistently(4*time.Second, "the rest to wait for a new node", onlyLeaving(1))

	s.node("new")
	s.eventually("the next node to be replaced", onlyLeaving(2))
	s.waitNode(young, "the young node to be left alone", func(n *corev1.Node) bool { return n.Annotations[departure.RecordAnnotation] == "" })
}

func TestLifespanAnnotatedDaemonPodsAreTreatedAsADaemonSets(t *testing.T) {
	s := newScene(t)
	node := lifespanNode(s, "a", 10.5)
	daemon := lab.Annotation("cluster-autoscaler.kubernetes.io/daemonset-pod", "true")
	s.pod("stays", daemon)
	s.pod("stops-last", daemon, lab.Annotation(departure.StopOnDrainAnnotation, "true"))
	s.pod("app", lab.ExitAfter(time.Second))
	s.agent(node, "--lifespan=enforce")

	if got := s.exec("drain", node.Name); got.Code != 0 {
		t.Fatal(got)
	}
	if app, last := s.waitExited(node, "app"), s.waitSignalled(node, "stops-last"); last.Signalled.Before(app.Exited) {
		t.Errorf("the daemon was signalled at %v, and the app exited at %v", last.Signalled, app.Exited)
	}
	if !node.Run("stays").Serving() {
		t.Error("a daemon that did not ask to be stopped was evicted")
	}
	s.waitEvent(node, "LifespanNotEnforced", s.namespace+"/stays")
}
