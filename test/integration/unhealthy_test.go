//go:build integration

package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// setDeadlock sets the condition as node-problem-detector does, as if that long ago.
func (s *scene) setDeadlock(node *lab.Node, status corev1.ConditionStatus, ago time.Duration) {
	s.t.Helper()
	patch := fmt.Sprintf(`{"status":{"conditions":[{"type":"KernelDeadlock","status":%q,"reason":"DockerHung","lastTransitionTime":%q}]}}`,
		status, time.Now().Add(-ago).UTC().Format(time.RFC3339))
	_, err := s.Client.CoreV1().Nodes().Patch(s.ctx, node.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	must(s.t, err)
}

func TestOneSickNodeOfTenIsDrainedAndFiveAreNot(t *testing.T) {
	s := newScene(t)
	p := &pool{scene: s}
	for i := range 10 {
		p.addNode(fmt.Sprint(i))
	}
	s.service("web", 1, s.nodes[0])
	// They fall sick together, and the agents come once that has lasted.
	for _, node := range s.nodes[:5] {
		s.setDeadlock(node, corev1.ConditionTrue, time.Hour)
	}
	for _, node := range s.nodes[:5] {
		p.agents = append(p.agents, s.agent(node, "--on-unhealthy=drain", "--max-concurrent=10"))
	}
	for i, agent := range p.agents {
		s.waitMetric(agent, 1, "unhealthy", "fault=group")
		s.waitEvent(s.nodes[i], "GroupUnhealthy", "5 of 10")
		must(t, lab.Want(asgInService(s.getNode(s.nodes[i])), "%s is marked", s.nodes[i].Name))
	}

	for _, node := range s.nodes[1:5] {
		s.setDeadlock(node, corev1.ConditionFalse, 0)
	}
	record := s.waitFinished(s.nodes[0])
	if record.Cause != departure.Unhealthy || record.Progress.Outcome != departure.Drained || !record.Voluntary || len(fleetSlots(s)) != 1 {
		t.Errorf("got %+v, with %d slots", record, len(fleetSlots(s)))
	}
	s.expectSignalled(s.nodes[0], "web", 1)
	s.expectNeverBelow("web", 1)
	s.waitMetric(p.agents[0], 1, "unhealthy", "fault=node")

	s.setDeadlock(s.nodes[0], corev1.ConditionFalse, 0)
	asgWaitInService(s, s.nodes[0])
}

func TestASickNodeIsMarkedByDefaultOnceItsConditionHasLasted(t *testing.T) {
	s := newScene(t)
	node := (&pool{scene: s}).addNode("a")
	s.pod("app")
	s.agent(node)

	const early = 4 * time.Second
	due := time.Now().Add(early - time.Second)
	s.setDeadlock(node, corev1.ConditionTrue, 10*time.Minute-early)
	record := s.waitRecord(node, "the mark", func(departure.Record) bool { return true })
	if record.Action != departure.Mark || record.Cause != departure.Unhealthy || time.Now().Before(due) || !node.Run("app").Serving() {
		t.Errorf("got %+v, %s after it was due", record, time.Since(due))
	}
}

func TestASickNodeHeedsThePauseAndRebootsOnce(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 1, "--on-unhealthy=reboot", "--unhealthy-condition", "kerneldeadlock = true : 0s")
	node := s.nodes[0]

	s.pause()
	s.setDeadlock(node, corev1.ConditionTrue, 0)
	s.waitMetric(p.agents[0], 1, "departure_waiting", "reason=pause")
	s.resume()
	i := p.waitDown()
	must(t, p.buses[i].SetShutdown(false))
	must(t, node.Reboot(s.ctx))
	s.setDeadlock(node, corev1.ConditionTrue, 0)
	must(t, p.agents[i].Start(s.ctx))

	s.waitRecord(node, "the node to be only marked", func(r departure.Record) bool {
		return r.Action == departure.Mark && containsAll(r.Limited, "a reboot has not cured it")
	})
	s.eventually("the slot to be free", func() error { return lab.Want(len(fleetSlots(s)) == 0, "it is taken") })
	if p.reboots() != 1 || s.getNode(node).Spec.Unschedulable {
		t.Errorf("%d reboots, and the Node has %+v", p.reboots(), s.getNode(node).Spec)
	}
}

func TestASickNodeThatWasRebootedOnRequestIsNotRebootedAgain(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 1, "--on-unhealthy=reboot", "--unhealthy-condition=KernelDeadlock=True:0s")
	node := s.nodes[0]
	s.pause()
	s.setDeadlock(node, corev1.ConditionTrue, 0)
	s.waitMetric(p.agents[0], 1, "departure_waiting", "reason=pause")
	requestStart(s, node, "--reboot")
	s.waitRecord(node, "the request", func(r departure.Record) bool { return r.Cause == departure.Requested })
	s.resume()
	i := p.waitDown()
	must(t, p.buses[i].SetShutdown(false))
	must(t, node.Reboot(s.ctx))
	s.setDeadlock(node, corev1.ConditionTrue, 0)
	must(t, p.agents[i].Start(s.ctx))

	record := s.waitRecord(node, "the request to end", func(r departure.Record) bool { return r.Cause == departure.Unhealthy })
	if record.Action != departure.Mark {
		t.Errorf("got %+v", record.Plan)
	}
}

func TestASickNodeIsReplacedByOneThatIsLaunchedFirst(t *testing.T) {
	p := newFullPool(newScene(t), 2, roomToGrow, "--on-unhealthy=replace")
	start := time.Now()
	p.setDeadlock(p.old[0], corev1.ConditionTrue, time.Hour)
	p.until("a termination", func() error { return lab.Want(len(p.aws.Calls(asgTerminate)) > 0, "there is none") })
	p.expectSettled(1, 1)
	p.expectNeverShort(start)
	p.eventually("the slot to be free", func() error { return lab.Want(len(fleetSlots(p.scene)) == 0, "it is taken") })
}

func TestAMalformedConditionIsRefused(t *testing.T) {
	s := newScene(t)
	s.expect(2, []string{"run", "--node-name=a", "--imds-endpoint=none", "--unhealthy-condition=KernelDeadlock=Yes:10m"},
		"--unhealthy-condition", `the status is "Yes"`)
}
