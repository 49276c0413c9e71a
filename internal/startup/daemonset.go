package startup

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// ParseDaemonSet reads NAMESPACE/NAME.
func ParseDaemonSet(text string) (types.NamespacedName, error) {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return types.NamespacedName{}, fmt.Errorf("%q is not NAMESPACE/NAME, such as kube-system/ebs-csi-node", text)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// Selects reports whether a DaemonSet with this pod template is meant to run on the Node.
// A taint that it does not tolerate, such as a GPU pool's, means no, unless the taint is a temporary one.
func Selects(spec *corev1.PodSpec, n *corev1.Node) bool {
	// The DaemonSet controller too takes an affinity that does not parse as no match.
	matches, _ := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity).Match(n)
	return matches && (spec.NodeName == "" || spec.NodeName == n.Name) &&
		tolerates(spec, n, func(t *corev1.Taint) bool { return !temporary(t) })
}

// Tolerates reports whether the start-up taint lets a pod onto the Node.
func Tolerates(spec *corev1.PodSpec, n *corev1.Node) bool {
	return tolerates(spec, n, func(t *corev1.Taint) bool { return isGate(*t) })
}

func tolerates(spec *corev1.PodSpec, n *corev1.Node, counts func(*corev1.Taint) bool) bool {
	_, repelled := schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, n.Spec.Taints, spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule && counts(t) }, true)
	return !repelled
}

// podOf returns the DaemonSet's pod among those of a node, or nil. During a rollout there can be two, and a ready one wins.
func podOf(set types.NamespacedName, pods []*corev1.Pod) (found *corev1.Pod) {
	for _, pod := range pods {
		owner := workload.ControllerOf(pod)
		owned := owner.Kind == workload.DaemonSet && owner.Name == set.Name && pod.Namespace == set.Namespace
		if owned && pod.DeletionTimestamp == nil && (found == nil || workload.IsReady(pod)) {
			found = pod
		}
	}
	return found
}
