package node

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func leaving() departure.State {
	return departure.State{Record: &departure.Record{
		Plan: departure.Plan{Action: departure.Drain}, Progress: departure.Progress{Leaving: time.Unix(1, 0)},
	}}
}

func mark(t *testing.T, n *corev1.Node, state departure.State) {
	t.Helper()
	if err := Mark(n, state); err != nil {
		t.Fatal(err)
	}
}

func TestUndoingTakesBackOnlyItsOwnMarks(t *testing.T) {
	for name, original := range map[string]*corev1.Node{
		"a plain node": {},
		"an admin's marks": {
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelNodeExcludeBalancers: ""}, Annotations: map[string]string{"a": "b"}},
			Spec:       corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := original.DeepCopy()
			mark(t, n, leaving())
			_, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]
			if !n.Spec.Unschedulable || !excluded || n.Spec.Taints[len(n.Spec.Taints)-1].Key != departure.DrainingTaint {
				t.Fatalf("marked: %+v", n)
			}
			again := n.DeepCopy()
			mark(t, again, leaving()) // by an agent that remembers nothing
			if len(difference(n, again).changes) > 0 {
				t.Errorf("a second mark is a second write: %s", cmp.Diff(n, again))
			}
			mark(t, again, departure.State{})
			if diff := cmp.Diff(original, again, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestWaitingNodeStaysInItsBalancers(t *testing.T) {
	for _, terminating := range []bool{false, true} {
		n := new(corev1.Node)
		mark(t, n, departure.State{Record: &departure.Record{Plan: departure.Plan{Action: departure.Retire, Cordon: terminating}}})
		atRisk := len(n.Spec.Taints) == 1 && n.Spec.Taints[0].Key == departure.AtRiskTaint
		if len(n.Labels) > 0 || n.Spec.Unschedulable != terminating || atRisk == terminating {
			t.Errorf("terminating %t: %+v", terminating, n)
		}
	}
}

func TestUnreadableRecordIsKeptAndItsCordonStays(t *testing.T) {
	const newer = `{"version":2,"owns":{"cordon":true}}`
	n := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}
	n.Annotations = map[string]string{departure.RecordAnnotation: newer}
	mark(t, n, leaving())
	mark(t, n, departure.State{})
	if !n.Spec.Unschedulable || n.Annotations[departure.UnreadableAnnotation] != newer {
		t.Errorf("got %+v", n)
	}
}

func TestRunningAgentRemembersItsCordonIfTheRecordIsLost(t *testing.T) {
	n, state := new(corev1.Node), leaving()
	mark(t, n, state)
	delete(n.Annotations, departure.RecordAnnotation)
	mark(t, n, state)
	if mark(t, n, departure.State{}); n.Spec.Unschedulable {
		t.Error("the node stays cordoned")
	}
}
