package node

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// scaleDownDisabled exempts a Node from cluster-autoscaler's scale-down.
const scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// Life is what a Node should show of its lifespan.
type Life struct {
	// State is stored as it is, except for the marks that MarkLife itself sets.
	// Those count only if the Node's own list has been removed or damaged.
	State     lifespan.State
	Remaining lifespan.Days
	// ProtectedUntil is the end of the latest promise, or zero.
	ProtectedUntil time.Time
	// Protect asks the autoscalers to leave the node alone.
	Protect bool
}

// MarkLife gives a Node the marks of life, and removes those of an earlier mode or key.
//
// As in Mark, which marks are the agent's own is read from the Node and written with them.
// A taint with the configured key becomes the agent's even if the node registered with it.
// Under Off only the state stays, which tells a node without promises from one without an agent.
func MarkLife(n *corev1.Node, life Life) error {
	stored, err := lifespan.Read(n)
	if err != nil {
		stored = life.State
	}
	state, days := life.State, life.Remaining.Value()
	state.Own = lifespan.Marks{ScaleIn: state.Own.ScaleIn}

	taint := corev1.Taint{Key: state.Policy.TaintKey, Value: days, Effect: state.Effect(life.Remaining)}
	if taint.Effect != "" {
		state.Own.Taint = taint.Key
		setTaint(n, taint, true)
	}
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool {
		own := t.Effect != corev1.TaintEffectNoExecute && (t.Key == stored.Own.Taint || t.Key == state.Own.Taint)
		return own && !t.MatchTaint(&taint)
	})

	delete(n.Labels, lifespan.RemainingLabel)
	if state.Mode == lifespan.Label {
		metav1.SetMetaDataLabel(&n.ObjectMeta, lifespan.RemainingLabel, days)
	}

	for _, key := range []string{scaleDownDisabled, departure.DoNotDisruptAnnotation} {
		if setProtection(n, key, life.Protect, slices.Contains(stored.Own.Annotations, key)) {
			state.Own.Annotations = append(state.Own.Annotations, key)
		}
	}
	delete(n.Annotations, lifespan.ProtectedUntilAnnotation)
	if !life.ProtectedUntil.IsZero() {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, lifespan.ProtectedUntilAnnotation, life.ProtectedUntil.UTC().Format(time.RFC3339))
	}

	text, err := json.Marshal(state)
	if err == nil {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, lifespan.StateAnnotation,
			departure.KeepUnknown[lifespan.State](n.Annotations[lifespan.StateAnnotation], string(text)))
	}
	return err
}

// setProtection leaves alone an annotation that someone else has set, or has changed since.
func setProtection(n *corev1.Node, key string, wanted, owned bool) (owns bool) {
	if value, exists := n.Annotations[key]; exists && (!owned || value != "true") {
		return false
	}
	if wanted {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, "true")
	} else {
		delete(n.Annotations, key)
	}
	return wanted
}

// RestoreLife takes back every lifespan mark, for when the agent is gone. The state
// stays only as a note that scale-in protection is still to be lifted.
//
// If the state is unreadable, a taint with taintKey goes all the same: left
// behind, it could keep every pod off the node.
func RestoreLife(n *corev1.Node, taintKey string, scaleInLifted bool) error {
	state, err := lifespan.Read(n)
	if err != nil && !errors.Is(err, lifespan.ErrUnpublished) {
		state.Own.Taint = taintKey
	}
	state.Mode, state.HeldBackBy = lifespan.Off, nil
	state.Own.ScaleIn = state.Own.ScaleIn && !scaleInLifted
	err = MarkLife(n, Life{State: state})
	if !state.Own.ScaleIn {
		delete(n.Annotations, lifespan.StateAnnotation)
	}
	return err
}
