package lifespan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Effect is the strongest effect of the mode's taint, or empty if it has no taint.
func (m Mode) Effect() corev1.TaintEffect {
	switch m {
	case Auto, Prefer:
		return corev1.TaintEffectPreferNoSchedule
	case Enforce:
		return corev1.TaintEffectNoSchedule
	default:
		return ""
	}
}

// Effect is the effect of the taint on a node with so many days left. A node that satisfies every
// request has no pod to keep off, so it stays open to pods that the webhook has missed.
func (s State) Effect(remaining Days) corev1.TaintEffect {
	if s.Mode == Enforce && remaining >= s.Policy.MaxRequest {
		return corev1.TaintEffectPreferNoSchedule
	}
	return s.Mode.Effect()
}

// AnyValue is the toleration of a pod that can run on a node of any age.
// Like those of AtLeast it names no effect, so that it still matches when the node's age or mode changes the effect.
func (p Policy) AnyValue() corev1.Toleration {
	return corev1.Toleration{Key: p.TaintKey, Operator: corev1.TolerationOpExists}
}

// AtLeast gives the tolerations of a pod that needs so many days. There is one
// for each value because the operator Gt is an alpha feature, off by default.
func (p Policy) AtLeast(days Days) []corev1.Toleration {
	var tolerations []corev1.Toleration
	for left := days; left <= p.Max; left++ {
		tolerations = append(tolerations, corev1.Toleration{
			Key: p.TaintKey, Operator: corev1.TolerationOpEqual, Value: left.Value(),
		})
	}
	return tolerations
}

// Affinity prefers the nodes in Label mode that have at least so many days left.
func Affinity(days Days) corev1.PreferredSchedulingTerm {
	return corev1.PreferredSchedulingTerm{
		Weight: 100,
		Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{
			Key: RemainingLabel, Operator: corev1.NodeSelectorOpGt, Values: []string{(days - 1).Value()},
		}}},
	}
}

// ToleratesAny reports whether a pod can be placed on an enforcing node of any age.
func (p Policy) ToleratesAny(spec *corev1.PodSpec) bool {
	return p.ToleratesAnyInMode(spec, Enforce)
}

// ToleratesAnyInMode reports whether the pod tolerates every value of the mode's taint,
// so that a request makes no difference to where it lands.
func (p Policy) ToleratesAnyInMode(spec *corev1.PodSpec, mode Mode) bool {
	effect := mode.Effect()
	return effect != "" && slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Operator == corev1.TolerationOpExists &&
			(t.Key == "" || t.Key == p.TaintKey) &&
			(t.Effect == "" || t.Effect == effect)
	})
}
