package node

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// exclusionValue is the agent's value for the exclusion label. Controllers act on any value but "false".
const exclusionValue = "nodesteward"

// Load reads the state that Mark wrote. What is readable is returned beside an error.
func Load(n *corev1.Node) (departure.State, error) {
	record, err := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	state := departure.State{Record: record}
	// A lost history costs one repeated notice or an early retry, which is no reason to stop.
	if past, _ := departure.Decode[departure.Past](n.Annotations, departure.PastAnnotation); past != nil {
		state.Past = *past
	}
	return state, err
}

// Mark gives a Node the marks that state calls for, and stores state beside them.
//
// Which marks are the agent's own is read from the Node and written with them, so no crash
// can separate the two. Mark notes them in state's record too, in case the stored one is lost.
// An unreadable record is moved aside.
func Mark(n *corev1.Node, state departure.State) error {
	var owns departure.OwnMarks
	if state.Record != nil && state.Record.NodeUID == string(n.UID) {
		owns = state.Record.OwnMarks
	}
	stored, err := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	if err != nil {
		n.Annotations[departure.UnreadableAnnotation] = n.Annotations[departure.RecordAnnotation]
	} else if stored != nil {
		owns = stored.OwnMarks
	}

	shown := shownAction(state.Record)
	setTaint(n, corev1.Taint{Key: departure.AtRiskTaint, Effect: corev1.TaintEffectPreferNoSchedule}, shown == departure.Mark)
	// Under NoSchedule, a DaemonSet counts its pod here as misscheduled and does not replace it.
	// That is wanted only once the drain has stopped a DaemonSet's pod. The cordon keeps other pods away.
	strict := shown >= departure.Drain && len(state.Record.Progress.StoppedDaemons) > 0
	setTaint(n, corev1.Taint{Key: departure.DrainingTaint, Effect: corev1.TaintEffectPreferNoSchedule}, shown >= departure.Drain && !strict)
	setTaint(n, corev1.Taint{Key: departure.DrainingTaint, Effect: corev1.TaintEffectNoSchedule}, strict)
	Unmark(n, owns)
	owns = departure.OwnMarks{Cordon: shown >= departure.Cordon && !n.Spec.Unschedulable}
	n.Spec.Unschedulable = n.Spec.Unschedulable || owns.Cordon
	if shown >= departure.Drain {
		owns.Exclusion, owns.ExclusionWas = exclude(n)
	}

	if state.Record != nil {
		state.Record.OwnMarks = owns
	}
	var past *departure.Past
	if !state.Past.IsZero() {
		past = &state.Past
	}
	return errors.Join(departure.Store(&n.Annotations, departure.RecordAnnotation, state.Record),
		departure.Store(&n.Annotations, departure.PastAnnotation, past))
}

// Unmark takes back the cordon and the exclusion label, as far as they are the agent's own.
func Unmark(n *corev1.Node, owns departure.OwnMarks) {
	n.Spec.Unschedulable = n.Spec.Unschedulable && !owns.Cordon
	switch value := n.Labels[corev1.LabelNodeExcludeBalancers]; {
	case value == exclusionValue:
		delete(n.Labels, corev1.LabelNodeExcludeBalancers)
	case value == "true" && owns.ExclusionWas != "":
		n.Labels[corev1.LabelNodeExcludeBalancers] = owns.ExclusionWas
	}
}

// Restore takes back every mark and annotation of a departure, for when the agent is gone.
func Restore(n *corev1.Node) error {
	delete(n.Annotations, departure.RequestAnnotation)
	delete(n.Annotations, departure.ReportAnnotation)
	return Mark(n, departure.State{})
}

// shownAction is the action whose marks the Node carries. A drain that waits its turn stays in its balancers.
func shownAction(r *departure.Record) departure.Action {
	switch {
	case r == nil:
		return departure.Ignore
	case r.Action < departure.Drain || r.IsLeaving():
		return r.Action
	case r.Cordon:
		return departure.Cordon
	default:
		return departure.Mark
	}
}

// setTaint adds a taint, or updates its value in place, or with on false removes it. Key and effect identify it.
func setTaint(n *corev1.Node, taint corev1.Taint, on bool) {
	i := slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	switch {
	case on && i < 0:
		n.Spec.Taints = append(n.Spec.Taints, taint)
	case on:
		n.Spec.Taints[i].Value = taint.Value
	case i >= 0:
		n.Spec.Taints = slices.Delete(n.Spec.Taints, i, i+1)
	}
}

// exclude sets the exclusion label, unless someone else's value excludes the node already.
func exclude(n *corev1.Node) (owns bool, was string) {
	was, exists := n.Labels[corev1.LabelNodeExcludeBalancers]
	switch {
	case !exists:
		metav1.SetMetaDataLabel(&n.ObjectMeta, corev1.LabelNodeExcludeBalancers, exclusionValue)
	case strings.EqualFold(was, "false"):
		n.Labels[corev1.LabelNodeExcludeBalancers] = "true"
	default:
		return false, ""
	}
	return true, was
}
