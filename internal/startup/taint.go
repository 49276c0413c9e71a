// Package startup is the start-up gate: it keeps pods off a new node until the node's daemons are ready.
//
// The kubelet registers the Node with the taint, because adding it later would race the scheduler. The agent only removes it.
package startup

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/node"
)

// TaintKey has a prefix that cluster-autoscaler knows without a flag: it counts such a node as one that is still on its way.
const TaintKey = "startup-taint.cluster-autoscaler.kubernetes.io/nodesteward"

// LiftedAnnotation holds the time at which the Node was found ready, in RFC 3339. It is written with the taint's removal.
const LiftedAnnotation = "nodesteward.dev/startup-taint-lifted"

// Taint is the taint as the manual has nodes register it.
var Taint = corev1.Taint{Key: TaintKey, Effect: corev1.TaintEffectNoSchedule}

func isGate(taint corev1.Taint) bool { return taint.Key == TaintKey }

// Gated reports whether the Node has the taint, with any value and effect.
func Gated(n *corev1.Node) bool { return slices.ContainsFunc(n.Spec.Taints, isGate) }

// LiftedAt returns when an agent first lifted this Node's taint, or zero.
func LiftedAt(n *corev1.Node) time.Time {
	at, _ := time.Parse(time.RFC3339, n.Annotations[LiftedAnnotation]) // without a readable time, the gate checks the node again
	return at
}

// Registered reports whether the Node has the taint, or had it until an agent lifted it.
func Registered(n *corev1.Node) bool { return Gated(n) || !LiftedAt(n).IsZero() }

func lift(n *corev1.Node) {
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isGate)
	if LiftedAt(n).IsZero() {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, LiftedAnnotation, time.Now().UTC().Format(time.RFC3339))
	}
}

// Restore removes the taint and the annotation, for when the agent is gone.
func Restore(n *corev1.Node) {
	lift(n)
	delete(n.Annotations, LiftedAnnotation)
}

// registrationTaints mark a Node that is still to get labels, so it is too early to say which DaemonSets select it.
// Karpenter also copies its start-up taints to the Node at that point, and would put a lifted one back.
var registrationTaints = []string{
	"karpenter.sh/unregistered", "node.cloudprovider.kubernetes.io/uninitialized", "node.cluster.x-k8s.io/uninitialized",
}

// statePrefixes start the keys of taints that tell a node's state, and not what the node is for.
var statePrefixes = []string{
	"node.kubernetes.io/", "karpenter.sh/", "nidhogg.uswitch.com/", "nodesteward.dev/", "status-taint.cluster-autoscaler.kubernetes.io/",
}

// temporary reports whether a taint is known to go away.
func temporary(taint *corev1.Taint) bool {
	return node.IsStartupTaint(*taint) ||
		slices.ContainsFunc(statePrefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}
