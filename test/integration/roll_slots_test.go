//go:build integration

package integration

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

func (s *scene) waitSlots(want int) {
	s.t.Helper()
	s.eventually("the slots", func() error {
		slots := fleetSlots(s)
		return lab.Want(len(slots) == want, "there are %d, not %d: %v", len(slots), want, slots)
	})
}

func TestRollSlotIsFreedWhenSpotTakesItsNode(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 1)
	node := s.nodes[0]
	s.pod("held", lab.Grace(5*time.Second))
	s.budget("held", 1)
	s.expect(0, []string{"roll", p.selector(), "--replace", "--yes", "--wait=false"})
	s.waitEvent(node, "PodBlocked", "held")
	s.waitSlots(1)

	spotNotice(node, 2*time.Minute)
	s.waitEvent(node, "DeparturePlanned", "caused by spot")
	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "held", metav1.DeleteOptions{}))
	s.waitNodeDeleted(node)
	if slots := fleetSlots(s); len(slots) > 0 {
		t.Errorf("the Node is gone, and has left %v", slots)
	}
}

func TestRollLastSlotIsFreedByItsReplacement(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 2)
	s.expect(0, []string{"roll", p.selector(), "--replace", "--max-concurrent=2", "--yes", "--wait=false"})
	for _, node := range p.waitTerminated(2) {
		must(t, node.Remove(s.ctx))
	}
	p.waitToLaunch()
	s.waitSlots(2)

	s.agent(s.node("other-group"))
	s.agent(p.addNode("new-0"))
	s.waitSlots(1)
	s.consistently(5*time.Second, "one new node to free one slot", func() error { return lab.Want(len(fleetSlots(s)) == 1, "it has freed both") })
	s.agent(p.addNode("new-1"))
	s.waitSlots(0)
}
