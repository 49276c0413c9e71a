package status

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

func TestAHaltedRollIsShownUntilAnotherTakesItsNodes(t *testing.T) {
	f := Fleet{Time: time.Now(), Nodes: []Node{{Name: "left", uid: "left"}}}
	newRoll := func(id string) *fleet.Roll {
		roll := &fleet.Roll{Request: departure.Request{ID: id, Action: departure.Replace}, Started: f.Time}
		roll.AddMembers([]*corev1.Node{{ObjectMeta: metav1.ObjectMeta{UID: "left"}}})
		return roll
	}
	halted := newRoll("halted")
	halted.Failed = []fleet.FailedNode{{Node: "failed"}}

	if roll, shown := f.rollOf(halted, nil); !shown || roll.Left != 1 {
		t.Errorf("shown: %t, as %+v", shown, roll)
	}
	if _, shown := f.rollOf(halted, []*fleet.Roll{newRoll("resumed")}); shown {
		t.Error("it is still shown once it has been resumed")
	}
}
