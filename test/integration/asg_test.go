//go:build integration

package integration

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

const (
	asgHeartbeat = "RecordLifecycleActionHeartbeat"
	asgComplete  = "CompleteLifecycleAction"
	asgTerminate = "TerminateInstanceInAutoScalingGroup"
)

// asgGroup puts the nodes in a group that has a launch hook, and the terminating hooks "ours" and "theirs".
func asgGroup(s *scene, nodes ...*lab.Node) *awsfake.Server {
	aws := awsfake.ForTest(s.t)
	hooks := []awsfake.Hook{{Name: "launch", Launching: true}, {Name: "theirs"}, {Name: "ours", Heartbeat: 30 * time.Second}}
	for _, node := range nodes {
		aws.AddGroup(awsfake.Group{Name: "workers", Hooks: hooks}, node.InstanceID)
	}
	return aws
}

func asgAgent(s *scene, node *lab.Node, aws *awsfake.Server, flags ...string) *lab.Agent {
	s.t.Helper()
	agent := s.agentWith(node, lab.AgentOptions{AWS: aws.URL, Flags: flags})
	must(s.t, agent.WaitReady(s.ctx))
	return agent
}

// asgEnter changes the target state, and has the hooks hold the instance in the given state.
func asgEnter(aws *awsfake.Server, node *lab.Node, target, state string, hooks ...string) {
	aws.SetState(node.InstanceID, state, hooks...)
	node.IMDS.SetTargetState(target)
}

func asgWaitHeldBy(s *scene, aws *awsfake.Server, node *lab.Node, hooks ...string) {
	s.t.Helper()
	s.eventually("the hook to be completed", func() error {
		instance := aws.Instance(node.InstanceID)
		return lab.Want(slices.Equal(instance.Pending, hooks), "the instance is %+v", instance)
	})
}

// asgWaitRead waits until the agent has read a metadata item as it is now, and has come back for more.
func asgWaitRead(s *scene, node *lab.Node, path string) {
	s.t.Helper()
	want := node.IMDS.Requests(path) + 2
	s.eventually("two more reads of "+path, func() error { return lab.Want(node.IMDS.Requests(path) >= want, "there are fewer") })
}

// asgInService is true of a Node with no departure and none of its marks.
func asgInService(n *corev1.Node) bool {
	_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
	return n.Annotations[departure.RecordAnnotation] == "" && !n.Spec.Unschedulable && !excluded &&
		!lab.HasTaint(n, departure.DrainingTaint) && !lab.HasTaint(n, departure.AtRiskTaint)
}

func asgWaitInService(s *scene, node *lab.Node) *corev1.Node {
	s.t.Helper()
	return s.waitNode(node, node.Name+" to be in service", asgInService)
}

func asgExpectUntouched(s *scene, node *lab.Node, app string) {
	s.t.Helper()
	if n := s.getNode(node); !asgInService(n) || !node.Run(app).Serving() {
		s.t.Fatalf("%s serves: %v. The Node has %+v and %v", app, node.Run(app).Serving(), n.Spec, n.Annotations)
	}
}

func asgWaitBlocked(s *scene, node *lab.Node) departure.Record {
	s.t.Helper()
	return s.waitRecord(node, "a pod to be held", func(r departure.Record) bool { return len(r.Progress.Blockers) > 0 })
}

func asgLiftBudget(s *scene, app string) {
	s.t.Helper()
	must(s.t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, app, metav1.DeleteOptions{}))
}

func TestASGHookIsHeldThenCompletedAlone(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws, bus := asgGroup(s, node), teardownBus(s, node)
	s.pod("db")
	s.budget("db", 1)
	agent := teardownAgent(s, node, bus, aws.URL, "--asg-hook=ours")

	aws.Fail(asgHeartbeat, awsfake.Throttled(1))
	asgEnter(aws, node, "Terminated", "Terminating:Wait", "theirs", "ours")
	record := asgWaitBlocked(s, node)
	// The hook's own limit, 100 heartbeats, is under --drain-timeout.
	if got := record.Deadline.Sub(record.Since); got != 50*time.Minute || record.Action != departure.Retire {
		t.Errorf("the plan is to %s within %s", record.Action, got)
	}
	waitBeats := func(want int) {
		s.eventually("heartbeats", func() error {
			taken := slices.DeleteFunc(aws.Calls(asgHeartbeat), func(c awsfake.Call) bool { return c.Error != "" })
			return lab.Want(len(taken) >= want, "%d were taken", len(taken))
		})
	}
	waitBeats(2)
	must(t, agent.Restart(s.ctx))
	waitBeats(3)
	if !node.Run("db").Serving() || len(aws.Calls(asgComplete)) > 0 {
		t.Fatal("the budget was overridden, or the hook completed, long before the deadline")
	}

	asgLiftBudget(s, "db")
	asgWaitHeldBy(s, aws, node, "theirs")
	s.waitNodeDeleted(node)
	completed := aws.Calls(asgComplete)
	exited, stopped := node.Run("db").Exited, node.KubeletStopped()
	if len(completed) != 1 || exited.IsZero() || stopped.Before(exited) || completed[0].At.Before(stopped) {
		t.Errorf("the pod exited at %v and the kubelet stopped at %v; completions: %v", exited, stopped, completed)
	}
	beats := len(aws.Calls(asgHeartbeat))
	s.consistently(11*time.Second, "no heartbeat after the completion", func() error {
		return lab.Want(len(aws.Calls(asgHeartbeat)) <= beats, "there was one")
	})
}

func TestASGMetadataRunsAheadOfTheHook(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	s.pod("web")
	teardownAgent(s, node, teardownBus(s, node), aws.URL, "--asg-hook=ours")

	asgEnter(aws, node, "Terminated", "Terminating")
	s.waitNodeDeleted(node)
	asked := len(aws.Calls())
	s.eventually("the agent to ask again and again", func() error { return lab.Want(len(aws.Calls()) > asked+3, "it has not") })
	aws.SetState(node.InstanceID, "Terminating:Wait", "ours")
	asgWaitHeldBy(s, aws, node)
}

func TestASGHookWaitsForSlowBalancersAcrossARestart(t *testing.T) {
	const linger = 12 * time.Second
	s := newScene(t)
	node := s.node("empty")
	aws := asgGroup(s, node)
	agent := asgAgent(s, node, aws, "--asg-hook=ours", "--lb-linger="+linger.String())

	asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	marked := s.waitRecord(node, "the linger", func(r departure.Record) bool { return r.Progress.Outcome != "" }).Progress.Marked
	must(t, agent.Restart(s.ctx))
	asgWaitHeldBy(s, aws, node)
	if waited := aws.Calls(asgComplete)[0].At.Sub(marked); waited < linger {
		t.Errorf("the hook was completed %s after the mark", waited)
	}
	if again := s.waitFinished(node).Progress.Marked; !again.Equal(marked) {
		t.Errorf("the wait started again at %v", again)
	}
}

func TestASGSomeoneElsesHookOverridesNoBudget(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	s.pod("web")
	s.pod("db", lab.Grace(time.Second))
	s.budget("db", 1)
	teardownAgent(s, node, teardownBus(s, node), aws.URL, "--drain-timeout=2s")

	asgEnter(aws, node, "Terminated", "Terminating:Wait", "theirs")
	s.waitExited(node, "web")
	if record := asgWaitBlocked(s, node); !record.Deadline.IsZero() {
		t.Errorf("a deadline was invented: %v", record.Deadline)
	}
	s.consistently(6*time.Second, "the budget and the cordon to hold past --drain-timeout", func() error {
		return lab.Want(node.Run("db").Serving() && s.getNode(node).Spec.Unschedulable, "one did not")
	})
	asgLiftBudget(s, "db")
	s.waitFinished(node)
	if !node.KubeletRunning() || len(aws.Calls()) > 0 || len(fleetSlots(s)) > 0 {
		t.Errorf("the kubelet runs: %v; AWS calls: %v; slots: %v", node.KubeletRunning(), aws.Calls(), fleetSlots(s))
	}
}

func TestASGScaleInOfAManagedNodeGroupSurges(t *testing.T) {
	s := newScene(t)
	node := s.node("a", lab.NodeLabel("eks.amazonaws.com/nodegroup", "workers"))
	s.deployment("web", 1)
	s.node("b")
	s.agent(node)
	asgWaitRead(s, node, imdsfake.TargetStatePath)
	start := time.Now()

	node.IMDS.SetTargetState("Terminated")
	s.waitSignalled(node, "web")
	if short := lab.TimeShort(runsOn(s.nodes, "web"), 1, start, time.Now()); short > 0 {
		t.Errorf("web was down for %s", short)
	}
}

func TestASGKnownDeadlineOverridesABudget(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"told": {"--asg-deadline=45s"},
		"hook": {"--asg-hook=ours", "--drain-timeout=45s"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			aws := asgGroup(s, node)
			s.pod("db")
			s.budget("db", 1)
			teardownAgent(s, node, teardownBus(s, node), aws.URL, flags...)

			asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
			if run := s.waitExited(node, "db"); run.Grace <= 0 {
				t.Errorf("the pod got a grace of %s", run.Grace)
			}
			s.waitNodeDeleted(node)
		})
	}
}

func TestASGFaultsShowAtStartAndBlockNoEviction(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ hook, denied, names string }{
		"no such hook":    {hook: "typo", names: "typo"},
		"a launch hook":   {hook: "launch", names: "launch"},
		"no permission":   {hook: "ours", denied: "DescribeAutoScalingInstances", names: "autoscaling:DescribeAutoScalingInstances"},
		"no right to act": {hook: "ours", denied: asgHeartbeat, names: "autoscaling:" + asgHeartbeat},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			aws := asgGroup(s, node)
			if c.denied != "" {
				aws.Fail(c.denied, awsfake.Denied())
			}
			s.pod("web")
			agent := s.agentWith(node, lab.AgentOptions{AWS: aws.URL, Flags: []string{"--asg-hook=" + c.hook}})
			s.eventually("/readyz to name the fault", func() error {
				_, body, err := agent.Get(s.ctx, "/readyz")
				return errors.Join(err, lab.Want(strings.Contains(body, c.names), "it says %s", body))
			})
			s.waitMetric(agent, 0, "check_ok", "check=asg")
			asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
			s.waitExited(node, "web")
			s.waitFinished(node)
		})
	}
}

func TestASGSilentAPIBlocksNoEviction(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := asgGroup(s, node)
	aws.Fail("", awsfake.Fault{Hang: true})
	s.pod("web")
	s.agentWith(node, lab.AgentOptions{AWS: aws.URL, Flags: []string{"--asg-hook=ours"}})

	asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	s.waitExited(node, "web")
	aws.Fail("", awsfake.Fault{})
	asgWaitHeldBy(s, aws, node)
}

func TestASGSpotNoticeTightensTheSameDrain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws, chat := asgGroup(s, node), notifyListen(t)
	s.pod("db")
	s.budget("db", 1)
	agent := asgAgent(s, node, aws, append(chat.phases(), "--asg-hook=ours")...)

	asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	first := asgWaitBlocked(s, node)
	asgWaitRead(s, node, imdsfake.TargetStatePath)
	deadline := node.IMDS.SetSpot("terminate", time.Now().Add(45*time.Second))
	asgWaitHeldBy(s, aws, node)
	last := s.waitFinished(node)
	if !last.Deadline.Equal(deadline) || !last.Progress.Leaving.Equal(first.Progress.Leaving) || last.Progress.Overridden != 1 {
		t.Errorf("the record went from %+v to %+v", first, last)
	}
	asgWaitRead(s, node, imdsfake.TargetStatePath)
	s.waitMetric(agent, 1, "notices_total", "source=asg")
	s.waitMetric(agent, 1, "departures_total")
	chat.expect(s, "started ", "finished drained")
}
