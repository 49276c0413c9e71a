//go:build integration

package integration

import (
	"testing"
	"time"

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

	spotNotice(node, 40*time.Second)
	s.waitNodeDeleted(node)
	if slots := fleetSlots(s); len(slots) > 0 {
		t.Errorf("the Node is gone, and has left %v", slots)
	}
}
