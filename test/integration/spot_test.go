//go:build integration

package integration

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// spotNotice says that the machine is terminated after this long, and returns the deadline.
func spotNotice(node *lab.Node, ahead time.Duration) time.Time {
	return node.IMDS.SetSpot("terminate", time.Now().Add(ahead))
}

// spotMarks says which of the four marks of a drain are on the Node.
func spotMarks(node *corev1.Node) [4]bool {
	return [4]bool{
		node.Spec.Unschedulable,
		lab.HasTaint(node, departure.DrainingTaint),
		node.Labels[corev1.LabelNodeExcludeBalancers] != "",
		node.Annotations[departure.RecordAnnotation] != "",
	}
}

func spotUnmarked(node *corev1.Node) bool { return spotMarks(node) == [4]bool{} }

func spotMarked(node *corev1.Node) bool { return spotMarks(node) == [4]bool{true, true, true, true} }

// spotWaitPolls returns once the agent has asked for a spot notice a few more times, and so has had an answer to act on.
func spotWaitPolls(s *scene, node *lab.Node) {
	s.t.Helper()
	want := node.IMDS.Requests(imdsfake.SpotPath) + 6
	s.eventually("more polls", func() error { return lab.Want(node.IMDS.Requests(imdsfake.SpotPath) >= want, "too few") })
}

// spotSignalledInTime fails unless the pod had SIGTERM, and a grace that is not 0 and ends before the deadline.
func spotSignalledInTime(t *testing.T, run lab.PodRun, deadline time.Time) {
	t.Helper()
	if run.Grace < time.Second || run.Signalled.Add(run.Grace).After(deadline) {
		t.Errorf("%s was signalled %v before the deadline, with a grace of %v", run.Pod.Name, deadline.Sub(run.Signalled), run.Grace)
	}
}

func TestSpotNoticeDrainsTheNode(t *testing.T) {
	s := newScene(t)
	doomed, other := s.node("doomed"), s.node("other")
	s.deployment("web", 3, lab.PreferNode(doomed), lab.ExitAfter(time.Second))
	s.budget("web", 2)
	s.pod("bystander", lab.OnNode(other))
	agent := s.agent(doomed)
	must(t, agent.Expect(s.ctx, "/lb-health", http.StatusOK))
	versions, err := s.Client.CoreV1().Nodes().Watch(s.ctx, metav1.SingleObject(s.getNode(doomed).ObjectMeta))
	must(t, err)
	defer versions.Stop()

	deadline := spotNotice(doomed, 2*time.Minute)
	record := s.waitFinished(doomed)

	t.Run("marks arrive in one write", func(t *testing.T) {
		for event := range versions.ResultChan() {
			if node := event.Object.(*corev1.Node); !spotUnmarked(node) {
				must(t, lab.Want(spotMarked(node), "the first write set cordon, taint, label, record: %v", spotMarks(node)))
				return
			}
		}
		t.Fatal("the watch ended")
	})
	t.Run("record", func(t *testing.T) {
		p := record.Progress
		if record.Cause != departure.Spot || !record.Deadline.Equal(deadline) || p.Outcome != departure.Drained || p.Evicted != 3 || p.Overridden != 0 {
			t.Errorf("got %+v, want 3 pods evicted for a spot deadline of %v", record, deadline)
		}
	})
	t.Run("pods move within their budget", func(t *testing.T) {
		lab.Eventually(t, "the replacements", func() error { return lab.Want(len(other.RunsOf("web")) == 3, "too few") })
		left, arrived := doomed.RunsOf("web"), other.RunsOf("web")
		slices.SortFunc(left, func(a, b lab.PodRun) int { return a.Signalled.Compare(b.Signalled) })
		for i, run := range left {
			spotSignalledInTime(t, run, deadline)
			if i > 0 && run.Signalled.Before(arrived[i-1].Started) {
				t.Errorf("pod %d was signalled before replacement %d had started", i+1, i)
			}
		}
	})
	t.Run("other nodes are left alone", func(t *testing.T) {
		if !spotUnmarked(s.getNode(other)) || !other.Run("bystander").Serving() {
			t.Error("the other node was marked, or its pod signalled")
		}
	})
	t.Run("routes", func(t *testing.T) {
		must(t, agent.Expect(s.ctx, "/lb-health", http.StatusServiceUnavailable))
		must(t, agent.Expect(s.ctx, "/healthz", http.StatusOK))
		var status struct{ Departure departure.Record }
		must(t, agent.Status(s.ctx, &status))
		if !status.Departure.Deadline.Equal(deadline) || status.Departure.Progress.Outcome != departure.Drained {
			t.Errorf("/v1/status has %+v", status)
		}
	})
	t.Run("logs are JSON", func(t *testing.T) {
		for line := range strings.Lines(agent.Logs()) {
			must(t, lab.Want(json.Valid([]byte(line)), "this line is not: %s", line))
		}
		must(t, lab.Want(containsAll(agent.Logs(), "spot", doomed.Run("web").Pod.Name), "the log names no notice or no pod"))
	})

	s.waitEvent(doomed, "DeparturePlanned", "spot", deadline.Format(time.RFC3339))
	s.waitEvent(doomed, "DrainFinished", "drained", "3 pods evicted")
	s.waitMetric(agent, 1, "notices_total", "source=spot")
	s.waitMetric(agent, 3, "pods_total", "outcome=evicted")
	s.waitMetric(agent, 0, "pods_total", "outcome=overridden")
	s.waitMetric(agent, 1, "step_duration_seconds", "step=evict")
	s.waitMetric(agent, 1, "departures_total", "cause=spot", "outcome=drained")
	s.waitMetric(agent, float64(deadline.Unix()), "departure_deadline_timestamp_seconds")

	doomed.IMDS.Clear(imdsfake.SpotPath)
	spotWaitPolls(s, doomed)
	if !spotMarked(s.getNode(doomed)) {
		t.Error("the notice was dropped when the metadata stopped showing it")
	}
}

func TestSpotIdleAgentIsSilentAndStopsCleanly(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	agent := s.agent(node)
	s.waitNode(node, "the start-up report", func(n *corev1.Node) bool { return n.Annotations[departure.ReportAnnotation] != "" })
	s.waitSilent(node, 15*time.Second)

	if code := agent.Stop(); code != 0 {
		t.Errorf("SIGTERM gave exit status %d", code)
	}
	if !spotUnmarked(s.getNode(node)) || !node.Run("app").Serving() {
		t.Error("stopping the agent started a drain")
	}
}

// The notice names a time an hour ahead, so the deadline is two minutes from first sight, and only the record knows it.
func TestSpotDeadlineSurvivesEveryKill(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("slow", lab.ExitAfter(8*time.Second))
	s.pod("held")
	s.budget("held", 1)
	s.pod("dns", lab.Critical())
	agent := s.agent(node)

	spotNotice(node, time.Hour)
	first := s.waitRecord(node, "the mark", func(r departure.Record) bool { return r.IsLeaving() })
	if ahead := time.Until(first.Deadline); ahead > 2*time.Minute {
		t.Fatalf("the deadline is %v ahead", ahead)
	}
	must(t, agent.Restart(s.ctx))
	s.waitSignalled(node, "slow")
	must(t, agent.Restart(s.ctx))
	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "held", metav1.DeleteOptions{}))
	s.waitSignalled(node, "held")
	must(t, agent.Restart(s.ctx))

	last := s.waitFinished(node)
	if !last.Deadline.Equal(first.Deadline) || !last.Progress.Marked.Equal(first.Progress.Marked) || last.Progress.Outcome != departure.Drained {
		t.Errorf("the record was\n%+v\nand ended as\n%+v", first, last)
	}
	for _, run := range node.Runs() {
		spotSignalledInTime(t, run, first.Deadline)
	}
}

func TestSpotDrainResumesWithoutTheMetadataService(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("held", lab.Grace(5*time.Second))
	s.budget("held", 1)
	agent := s.agent(node)

	deadline := spotNotice(node, 45*time.Second)
	s.waitNode(node, "the mark", spotMarked)
	agent.Kill()
	if !node.Run("held").Serving() {
		t.Fatal("the first agent signalled the pod")
	}
	node.IMDS.Fail(imdsfake.AnyPath, imdsfake.Hang())
	must(t, agent.Start(s.ctx))

	spotSignalledInTime(t, s.waitSignalled(node, "held"), deadline)
	must(t, agent.Expect(s.ctx, "/lb-health", http.StatusServiceUnavailable))
}

func TestSpotUnreadableRecordDoesNotBlockTheDeadline(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	must(t, node.Update(s.ctx, func(n *corev1.Node) {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.RecordAnnotation, `{"version":`)
	}))
	s.agentWith(node, lab.AgentOptions{})
	s.waitEvent(node, "RecordUnreadable")

	deadline := spotNotice(node, 2*time.Minute)
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)
}

func TestSpotDryRunPrintsThePlanAndWritesNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	agent := s.agent(node, "--dry-run")

	spotNotice(node, 2*time.Minute)
	s.eventually("the plan", func() error {
		return lab.Want(containsAll(agent.Logs(), "Dry run", s.namespace+"/app"), "it is not in the output")
	})
	spotWaitPolls(s, node)
	must(t, agent.Expect(s.ctx, "/lb-health", http.StatusOK))
	agent.Stop()

	requests := s.requests(node)
	if len(requests) == 0 || slices.ContainsFunc(requests, lab.Request.IsWrite) {
		t.Errorf("want reads and no write, got %v", requests)
	}
}

func TestSpotHibernationOnlyCordons(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	s.agent(node)

	node.IMDS.SetSpot("hibernate", time.Now())
	s.waitNode(node, "the cordon", func(n *corev1.Node) bool { return n.Spec.Unschedulable })
	s.consistently(3*time.Second, "the pod to stay", func() error { return lab.Want(node.Run("app").Serving(), "it was signalled") })
}

func TestSpotStaleNoticeAtStartIsIgnored(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	spotNotice(node, -6*time.Minute)
	s.agent(node)
	spotWaitPolls(s, node)
	if object := s.getNode(node); !spotUnmarked(object) {
		t.Errorf("the Node has the record %s", object.Annotations[departure.RecordAnnotation])
	}
}

// spotAlmostOutlived gives a notice whose deadline the machine will have outlived by five minutes after this long.
// An agent takes the time at face value only if it finds the notice at its start.
func spotAlmostOutlived(node *lab.Node, left time.Duration) {
	spotNotice(node, left-departure.MachineStaysAfter)
}

func TestSpotUndoingKeepsWhatAnAdminSet(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	must(t, node.Update(s.ctx, func(n *corev1.Node) { n.Spec.Unschedulable = true }))
	spotAlmostOutlived(node, 25*time.Second)
	agent := s.agent(node)
	s.waitNode(node, "the mark", spotMarked)
	must(t, node.Update(s.ctx, func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "example.com/admin", Effect: corev1.TaintEffectNoSchedule})
	}))

	object := s.waitNode(node, "the record to go", func(n *corev1.Node) bool { return n.Annotations[departure.RecordAnnotation] == "" })
	if spotMarks(object) != [4]bool{true} || !lab.HasTaint(object, "example.com/admin") {
		t.Errorf("want the admin's cordon and taint alone, got %+v and labels %v", object.Spec, object.Labels)
	}
	must(t, agent.Expect(s.ctx, "/lb-health", http.StatusOK))
	s.waitEvent(node, "BackInService")
}

func TestSpotNoticeWhileTheAPIServerIsAway(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	running, starting := s.node("running"), s.node("starting")
	s.pod("app", lab.OnNode(running))
	s.pod("app2", lab.OnNode(starting))
	agents := []*lab.Agent{s.agent(running), s.agent(starting)}

	agents[1].Kill()
	s.StopAPIServer()
	must(t, agents[1].Launch())
	deadline := spotNotice(running, 2*time.Minute)
	spotNotice(starting, 2*time.Minute)
	for _, agent := range agents {
		s.waitMetric(agent, 0, "check_ok", "check=api")
		must(t, agent.Expect(s.ctx, "/healthz", http.StatusOK))
		code, body, err := agent.Get(s.ctx, "/readyz")
		must(t, err)
		must(t, lab.Want(code == http.StatusServiceUnavailable && strings.Contains(body, "api"), "/readyz is %d: %s", code, body))
		s.eventually("the node to leave its balancers", func() error {
			return agent.Expect(s.ctx, "/lb-health", http.StatusServiceUnavailable)
		})
	}

	must(t, s.StartAPIServer(s.ctx))
	for _, agent := range agents {
		record := s.waitFinished(agent.Node)
		must(t, lab.Want(record.Progress.Outcome == departure.Drained && record.Deadline.Sub(deadline).Abs() <= time.Second, "got %+v", record))
		must(t, agent.WaitReady(s.ctx))
	}
}
