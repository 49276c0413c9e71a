//go:build integration

package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// asgWaitHeartbeat waits until the hook has taken a heartbeat, and returns the time of the latest.
func asgWaitHeartbeat(s *scene, aws *awsfake.Server) time.Time {
	s.t.Helper()
	var taken []awsfake.Call
	s.eventually("a heartbeat", func() error {
		taken = slices.DeleteFunc(aws.Calls(asgHeartbeat), func(c awsfake.Call) bool { return c.Error != "" })
		return lab.Want(len(taken) > 0, "none was taken")
	})
	return taken[len(taken)-1].At
}

func TestASGPodsGoBeforeAHookWithoutHeartbeatsTimesOut(t *testing.T) {
	const timeout = 45 * time.Second
	t.Parallel()
	for name, fault := range map[string]awsfake.Fault{"throttled": awsfake.Throttled(0), "denied": awsfake.Denied(), "hanging": {Hang: true}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node, aws := s.node("a"), awsfake.ForTest(t)
			aws.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: "ours", Heartbeat: timeout}}}, node.InstanceID)
			s.pod("db", lab.Grace(5*time.Second))
			s.budget("db", 1)
			agent := asgAgent(s, node, aws, "--asg-hook=ours")
			s.waitMetric(agent, 1, "check_ok", "check=asg")
			asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
			first := asgWaitBlocked(s, node)
			asgWaitHeartbeat(s, aws)

			aws.Fail("", fault)
			moved := s.waitRecord(node, "an earlier deadline", func(r departure.Record) bool { return r.Deadline.Before(first.Deadline) })
			s.waitEvent(node, "HeartbeatFailed")
			must(t, agent.Restart(s.ctx))
			run, expires := s.waitSignalled(node, "db"), asgWaitHeartbeat(s, aws).Add(timeout)
			if run.Grace != 5*time.Second || run.Signalled.Add(run.Grace).After(expires) {
				t.Errorf("signalled at %v with a grace of %v, and the hook times out at %v", run.Signalled, run.Grace, expires)
			}
			if last := s.waitRecord(node, "a record", func(departure.Record) bool { return true }); !last.Deadline.Equal(moved.Deadline) {
				t.Errorf("the restart moved the deadline from %v to %v", moved.Deadline, last.Deadline)
			}
		})
	}
}

func TestASGAbandonedHookEndsTheWaitForASlot(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	s.pod("db")
	s.budget("db", 1)
	fleetOccupy(s, time.Hour)
	asgAgent(s, node, aws, "--asg-hook=ours", "--max-concurrent=1")
	asgEnter(aws, node, "Terminated", "Terminating:Wait", "theirs", "ours")
	fleetWaitWaiting(s, node, departure.ForSlot)

	aws.SetState(node.InstanceID, "Terminating:Proceed") // as when the other hook's owner answers ABANDON
	if run := s.waitSignalled(node, "db"); run.Grace < time.Second {
		t.Errorf("the pod got a grace of %s", run.Grace)
	}
}

func TestASGGroupWithBalancersWaitsForNoSlot(t *testing.T) {
	s := newScene(t)
	node, aws := s.node("a"), awsfake.ForTest(t)
	aws.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: "ours"}}, Classic: []string{"web"}}, node.InstanceID)
	s.pod("web")
	fleetOccupy(s, time.Hour)
	asgAgent(s, node, aws, "--asg-hook=ours", "--max-concurrent=1")
	asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	s.waitExited(node, "web")
	asgWaitHeldBy(s, aws, node)
}

// The metadata says InService throughout.
func TestASGRootVolumeReplacementDrainsAndKeepsTheNode(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws, bus := asgGroup(s, node), teardownBus(s, node)
	s.pod("db")
	s.budget("db", 1)
	aws.SetState(node.InstanceID, "ReplacingRootVolume:Wait", "ours")
	agent := teardownAgent(s, node, bus, aws.URL, "--asg-hook=ours")
	first := asgWaitBlocked(s, node)

	// An agent that has not heard from AWS undoes nothing.
	aws.Fail("DescribeAutoScalingInstances", awsfake.Throttled(3))
	must(t, agent.Restart(s.ctx))
	asgLiftBudget(s, "db")
	s.waitExited(node, "db")
	asgWaitHeldBy(s, aws, node)
	last := s.waitFinished(node)
	if last.Action != departure.Drain || !last.Progress.Leaving.Equal(first.Progress.Leaving) || !node.KubeletRunning() {
		t.Errorf("the record went from %+v to %+v; the kubelet runs: %v", first, last, node.KubeletRunning())
	}

	aws.SetState(node.InstanceID, "Pending:Wait", "launch")
	must(t, agent.Restart(s.ctx))
	asgWaitInService(s, node)
}
