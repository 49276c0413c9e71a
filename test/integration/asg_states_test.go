//go:build integration

package integration

import (
	"testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

func TestASGStatesThatAskForNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	node.IMDS.Clear(imdsfake.TargetStatePath)
	agent := s.agent(node)
	asgExpectUntouched(s, node, "web")
	for _, state := range []string{"InService", "Detached", "SomethingNew"} {
		node.IMDS.SetTargetState(state)
		asgWaitRead(s, node, imdsfake.TargetStatePath)
		asgExpectUntouched(s, node, "web")
	}
	s.waitMetric(agent, 1, "source_up", "source=asg")
}

func TestASGStatesThatComeBack(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws, bus := asgGroup(s, node), teardownBus(s, node)
	teardownAgent(s, node, bus, aws.URL, "--asg-hook=ours")

	for app, target := range map[string]string{"a": "Standby", "b": "Warmed:Stopped", "c": "Warmed:Running", "d": "Warmed:Hibernated"} {
		s.pod(app)
		if target == "Standby" {
			asgEnter(aws, node, target, target)
		} else {
			asgEnter(aws, node, target, "Warmed:Pending:Wait", "ours")
		}
		record := s.waitFinished(node)
		if record.Action != departure.Drain || record.Deadline.IsZero() != (target == "Standby") || node.Run(app).Exited.IsZero() {
			t.Errorf("%s gives %+v", target, record)
		}
		asgWaitHeldBy(s, aws, node)
		asgEnter(aws, node, "InService", "InService")
		asgWaitInService(s, node)
	}
	if calls := bus.Calls("StopUnit", "StartTransientUnit"); len(calls) > 0 {
		t.Errorf("the kubelet was touched: %v", calls)
	}
}

func TestASGWarmPoolFromLaunchToTermination(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	asgEnter(aws, node, "Warmed:Running", "Warmed:Pending:Wait", "launch")
	teardownAgent(s, node, teardownBus(s, node), aws.URL, "--asg-hook=ours")
	s.waitFinished(node)
	asgWaitHeldBy(s, aws, node, "launch")

	asgEnter(aws, node, "Warmed:Terminated", "Warmed:Terminating:Wait", "ours")
	s.waitNodeDeleted(node)
	asgWaitHeldBy(s, aws, node)
}

func TestASGTerminationIsNeverUndone(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	agent := s.agent(node)
	node.IMDS.SetTargetState("Terminated")
	s.waitFinished(node)

	node.IMDS.SetTargetState("InService")
	must(t, agent.Restart(s.ctx))
	asgWaitRead(s, node, imdsfake.TargetStatePath)
	if n := s.getNode(node); !spotMarked(n) {
		t.Errorf("the Node has %+v", n.Spec)
	}
}

func TestASGAnUnreadableStateUndoesNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.agent(node)
	node.IMDS.SetTargetState("Standby")
	s.waitFinished(node)
	for name, change := range map[string]func(){
		"unknown": func() { node.IMDS.SetTargetState("SomethingNew") },
		"404":     func() { node.IMDS.Clear(imdsfake.TargetStatePath) },
	} {
		change()
		asgWaitRead(s, node, imdsfake.TargetStatePath)
		if !spotMarked(s.getNode(node)) {
			t.Fatalf("%s put the node back in service", name)
		}
	}
	node.IMDS.SetTargetState("InService")
	asgWaitInService(s, node)
}
