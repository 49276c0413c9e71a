package eviction

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RequiredAffinity returns the pod's required node affinity, or nil.
func RequiredAffinity(spec *corev1.PodSpec) *corev1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// SelectsOneHost reports whether a pod's node selector or affinity names a single node.
func SelectsOneHost(spec *corev1.PodSpec) bool {
	return spec.NodeSelector[corev1.LabelHostname] != "" || NamesOneHost(RequiredAffinity(spec), IsHostKey)
}

// IsHostKey reports whether a label or field holds a Node's name.
func IsHostKey(key string) bool { return key == corev1.LabelHostname || key == metav1.ObjectNameField }

// NamesOneHost reports whether every term of a selector names the same single host.
func NamesOneHost(selector *corev1.NodeSelector, isHostKey func(string) bool) bool {
	if selector == nil {
		return false
	}
	hosts := map[string]bool{}
	for _, term := range selector.NodeSelectorTerms {
		requirements := slices.Concat(term.MatchExpressions, term.MatchFields)
		at := slices.IndexFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return isHostKey(r.Key) && r.Operator == corev1.NodeSelectorOpIn
		})
		if at < 0 {
			return false
		}
		for _, host := range requirements[at].Values {
			hosts[host] = true
		}
	}
	return len(hosts) == 1
}
