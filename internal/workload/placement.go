package workload

import (
	"path"
	"slices"
	"strings"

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
	return spec.NodeSelector[corev1.LabelHostname] != "" || namesOneHost(RequiredAffinity(spec), isHostKey)
}

// isHostKey reports whether a label or field holds a Node's name.
func isHostKey(key string) bool { return key == corev1.LabelHostname || key == metav1.ObjectNameField }

// namesOneHost reports whether every term of a selector names the same single host.
func namesOneHost(selector *corev1.NodeSelector, isHostKey func(string) bool) bool {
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

// IsLocal reports whether a volume exists on one node only.
func IsLocal(v *corev1.PersistentVolume) bool {
	onHost := v.Spec.Local != nil || v.Spec.HostPath != nil
	return v.Spec.NodeAffinity != nil && namesOneHost(v.Spec.NodeAffinity.Required, func(key string) bool {
		name := strings.ToLower(strings.ReplaceAll(path.Base(key), "-", ""))
		// A directory of the host may be tied to it by any label, but one that many nodes have means a shared mount.
		if onHost {
			return !slices.Contains([]string{"zone", "region", "os", "arch"}, name)
		}
		// Local CSI drivers have keys of their own, such as topology.topolvm.io/node and openebs.io/nodeid.
		return isHostKey(key) || slices.Contains([]string{"node", "nodename", "nodeid", "host", "hostname", "hostid"}, name)
	})
}
