package node

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

func protectedLife(mode lifespan.Mode) Life {
	born := time.Date(2031, 3, 1, 0, 0, 0, 0, time.UTC)
	state := lifespan.State{Version: lifespan.Version, Mode: mode, Born: born, Policy: lifespan.DefaultPolicy()}
	state.Ends = state.Expires()
	return Life{State: state, Remaining: 6, ProtectedUntil: state.Ends, Protect: true}
}

// adminsNode has marks that are not the agent's, one of which the agent would also set.
func adminsNode() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{scaleDownDisabled: "true"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}},
	}
}

func afterLives(t *testing.T, n *corev1.Node, lives ...Life) *corev1.Node {
	t.Helper()
	for _, life := range lives {
		if err := MarkLife(n, life); err != nil {
			t.Fatal(err)
		}
	}
	return n
}

func TestMarkLifeShowsTheMode(t *testing.T) {
	n := afterLives(t, adminsNode(), protectedLife(lifespan.Enforce))
	want := append(adminsNode().Spec.Taints, corev1.Taint{Key: lifespan.DefaultTaintKey, Value: "6", Effect: corev1.TaintEffectNoSchedule})
	if diff := cmp.Diff(want, n.Spec.Taints); diff != "" {
		t.Error(diff)
	}
	if n.Annotations[departure.DoNotDisruptAnnotation] != "true" || n.Annotations[lifespan.ProtectedUntilAnnotation] != "2031-03-15T00:00:00Z" {
		t.Errorf("not protected: %v", n.Annotations)
	}
	if n = afterLives(t, adminsNode(), protectedLife(lifespan.Label)); n.Labels[lifespan.RemainingLabel] != "6" || len(n.Spec.Taints) != 1 {
		t.Errorf("label mode gives labels %v and taints %v", n.Labels, n.Spec.Taints)
	}
}

func TestMarkLifeLeavesNothingOfTheLastMode(t *testing.T) {
	otherKey, unprotected := protectedLife(lifespan.Enforce), protectedLife(lifespan.Prefer)
	otherKey.State.Policy.TaintKey = "example.com/left"
	unprotected.Protect, unprotected.ProtectedUntil = false, time.Time{}
	lives := []Life{
		protectedLife(lifespan.Prefer), protectedLife(lifespan.Enforce), protectedLife(lifespan.Label),
		protectedLife(lifespan.Report), otherKey, unprotected, {State: protectedLife(lifespan.Off).State},
	}
	for i, first := range lives {
		for j, second := range lives {
			if diff := cmp.Diff(afterLives(t, adminsNode(), second), afterLives(t, adminsNode(), first, second), cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("life %d shows through life %d:\n%s", i, j, diff)
			}
		}
		n := afterLives(t, adminsNode(), first)
		if err := RestoreLife(n, lifespan.DefaultTaintKey, true); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(adminsNode(), n, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("life %d is not fully taken back:\n%s", i, diff)
		}
	}
}

func TestMarkLifeGivesUpAnAnnotationThatWasChanged(t *testing.T) {
	life := protectedLife(lifespan.Prefer)
	n := afterLives(t, adminsNode(), life)
	n.Annotations[departure.DoNotDisruptAnnotation] = "false"
	life.Protect = false
	if got := afterLives(t, n, life).Annotations[departure.DoNotDisruptAnnotation]; got != "false" {
		t.Errorf("the admin's value became %q", got)
	}
}

func TestRestoreLife(t *testing.T) {
	life := protectedLife(lifespan.Enforce)
	life.State.Own.ScaleIn = true
	for name, tc := range map[string]struct {
		spoil        func(*corev1.Node)
		taints       int
		notesScaleIn bool
	}{
		"protection not yet lifted":   {func(*corev1.Node) {}, 1, true},
		"unreadable state":            {func(n *corev1.Node) { n.Annotations[lifespan.StateAnnotation] = "{" }, 1, false},
		"a taint that no agent lists": {func(n *corev1.Node) { delete(n.Annotations, lifespan.StateAnnotation) }, 2, false},
	} {
		n := afterLives(t, adminsNode(), life)
		tc.spoil(n)
		err := RestoreLife(n, lifespan.DefaultTaintKey, false)
		if state, _ := lifespan.Read(n); err != nil || len(n.Spec.Taints) != tc.taints || state.Own.ScaleIn != tc.notesScaleIn {
			t.Errorf("%s: taints %v, state %+v, error %v", name, n.Spec.Taints, state, err)
		}
	}
}
