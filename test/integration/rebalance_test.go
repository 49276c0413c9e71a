//go:build integration

package integration

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

func rebalanceReplaces(flags ...string) []string {
	return append([]string{"--on-rebalance=replace", "--rebalance-min-age=0s"}, flags...)
}

// rebalanceOnlyMarked is true of a Node that the scheduler avoids, and that is otherwise in service.
func rebalanceOnlyMarked(n *corev1.Node) bool {
	_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
	return lab.HasTaint(n, departure.AtRiskTaint) && !n.Spec.Unschedulable && !excluded
}

func TestRebalanceLapsesAndIsNotAppliedTwice(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags []string
		shown func(*corev1.Node) bool
	}{
		"default": {nil, rebalanceOnlyMarked},
		"cordon":  {[]string{"--on-rebalance=cordon"}, func(n *corev1.Node) bool { return n.Spec.Unschedulable }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			s.pod("web")
			agent := s.agent(node, append(c.flags, "--rebalance-ttl=6s")...)
			node.IMDS.SetRebalance(time.Now())
			s.waitNode(node, "the mark", c.shown)
			asgWaitInService(s, node)

			// With a longer life, only the memory of the notice keeps it from applying again.
			agent.Options.Flags = append(agent.Options.Flags, "--rebalance-ttl=1h")
			must(t, agent.Restart(s.ctx))
			asgWaitRead(s, node, imdsfake.RebalancePath)
			asgExpectUntouched(s, node, "web")

			node.IMDS.SetRebalance(time.Now().Add(2 * time.Minute))
			s.waitNode(node, "a new notice's mark", c.shown)
		})
	}
}

func TestRebalanceLeavesSomeNodesAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		label string
		flags []string
		shown func(*corev1.Node) bool
	}{
		"young":         {"plain", []string{"--on-rebalance=drain"}, rebalanceOnlyMarked},
		"karpenter":     {"karpenter.sh/nodepool", nil, asgInService},
		"control plane": {"node-role.kubernetes.io/control-plane", []string{"--on-rebalance=drain", "--rebalance-min-age=0s"}, asgInService},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a", lab.NodeLabel(c.label, "x"))
			s.pod("web")
			node.IMDS.SetRebalance(time.Now())
			s.agent(node, c.flags...)
			asgWaitRead(s, node, imdsfake.RebalancePath)
			s.waitNode(node, "no more than its mark", c.shown)
			if !node.Run("web").Serving() {
				t.Error("the pod was evicted")
			}
		})
	}
}

func TestRebalanceReplacesThroughTheGroup(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	s.pod("web", lab.ExitAfter(time.Second))
	node.IMDS.SetRebalance(time.Now())
	teardownAgent(s, node, teardownBus(s, node), aws.URL, rebalanceReplaces("--asg-hook=ours")...)

	s.waitFinished(node)
	calls, exited := aws.Calls(asgTerminate), node.Run("web").Exited
	if len(calls) != 1 || exited.IsZero() || calls[0].At.Before(exited) || !node.KubeletRunning() {
		t.Fatalf("the pod exited at %v, the kubelet runs: %v, and the calls are %v", exited, node.KubeletRunning(), calls)
	}
	asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	s.waitNodeDeleted(node)
	asgWaitHeldBy(s, aws, node)
	if slots := fleetSlots(s); len(slots) != 1 || !fleetHandedOver(slots[0]) {
		t.Errorf("with no new node yet, the slots are %v", slots)
	}
}

func TestRebalanceRefusedPutsTheNodeBack(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	group := aws.AddTargetGroup("web", 0, awsfake.Target{ID: node.InstanceID, Port: 30080})
	aws.Fail(asgTerminate, awsfake.Refused("the group is suspended"))
	s.pod("web")
	node.IMDS.SetRebalance(time.Now())
	agent := asgAgent(s, node, aws, rebalanceReplaces("--target-group=web")...)

	s.waitEvent(node, "gave-up", "the group is suspended")
	asgWaitInService(s, node)
	if len(aws.Calls("DeregisterTargets")) == 0 || len(aws.Registered(group)) != 1 || len(fleetSlots(s)) > 0 {
		t.Errorf("targets: %v; slots: %v", aws.Registered(group), fleetSlots(s))
	}

	// It backs off from a new notice too, and across a restart.
	s.pod("later", lab.OnNode(node))
	node.IMDS.SetRebalance(time.Now().Add(2 * time.Minute))
	must(t, agent.Restart(s.ctx))
	asgWaitRead(s, node, imdsfake.RebalancePath)
	if !node.Run("later").Serving() || len(aws.Calls(asgTerminate)) != 1 {
		t.Errorf("it tried again: %v", aws.Calls(asgTerminate))
	}
}

func TestRebalanceOutsideAGroupEvictsNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	node.IMDS.SetRebalance(time.Now())
	s.agentWith(node, lab.AgentOptions{AWS: asgGroup(s).URL, Flags: rebalanceReplaces()})
	s.waitEvent(node, "gave-up", "no Auto Scaling group")
	asgWaitInService(s, node)
	asgExpectUntouched(s, node, "web")
}
