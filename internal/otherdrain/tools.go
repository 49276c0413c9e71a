// Package otherdrain knows the drains that other tools run: how each tool marks a node, how long it waits,
// and the stamp by which the webhook tells the agent that it has put an eviction off.
package otherdrain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

// The taints of the tools that are known by name.
const (
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	karpenterTaint  = "karpenter.sh/disrupted"
	eksTaint        = "eks.amazonaws.com/nodegroup"
)

type tool struct{ name, taint string }

// tools has the most telling first. cluster-autoscaler and EKS may cordon the node too.
var tools = []tool{
	{"cluster-autoscaler", autoscalerTaint},
	{"karpenter", karpenterTaint},
	{"eks", eksTaint},
	{departure.CordonTool, corev1.TaintNodeUnschedulable},
}

// rank is a taint's place in tools. Any other comes after them.
func rank(key string) int {
	if i := slices.IndexFunc(tools, func(t tool) bool { return t.taint == key }); i >= 0 {
		return i
	}
	return len(tools)
}

// Tools lists the names that a tool can have.
func Tools() (names []string) {
	for _, t := range tools {
		names = append(names, t.name)
	}
	return append(names, departure.TaintTool)
}

func toolOf(taint string) string { return Tools()[rank(taint)] }

// Taints returns what keeps a pod's replacement off the node, the most telling first.
// A cordon counts from the moment that it is set, before a controller adds its taint, and even if the pod tolerates that.
func Taints(n *corev1.Node, pod *corev1.PodSpec) (taints []corev1.Taint) {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	for _, taint := range n.Spec.Taints {
		if taint.MatchTaint(&cordon) {
			cordon = taint
		} else if KeepsOff(taint, pod) {
			taints = append(taints, taint)
		}
	}
	if n.Spec.Unschedulable {
		taints = append(taints, cordon)
	}
	slices.SortStableFunc(taints, func(a, b corev1.Taint) int { return cmp.Compare(rank(a.Key), rank(b.Key)) })
	return taints
}

// KeepsOff reports whether a taint is a NoSchedule one that the pod does not tolerate.
func KeepsOff(taint corev1.Taint, pod *corev1.PodSpec) bool {
	return taint.Effect == corev1.TaintEffectNoSchedule && !slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(klog.Logger{}, &taint, true)
	})
}

func hasTaint(n *corev1.Node, key string) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// LongestHold is how long a pod may be held before the tool that drains the node would give up, or else the time given.
// The managed pools are known by their labels, because their upgrades may leave only a cordon.
func LongestHold(n *corev1.Node, longest time.Duration) time.Duration {
	switch {
	case hasTaint(n, autoscalerTaint):
		return min(longest, 90*time.Second) // it tries every 10 s, for 2 minutes
	case node.IsInManagedGroup(n):
		return min(longest, 12*time.Minute) // the pods must be gone in 15
	case n.Labels["kubernetes.azure.com/agentpool"] != "":
		return min(longest, 25*time.Minute) // and in 30
	case n.Labels["cloud.google.com/gke-nodepool"] != "":
		return min(longest, 50*time.Minute) // and in 60
	}
	return longest
}

// ClaimReader reads Karpenter's NodeClaims.
type ClaimReader interface {
	NodeClaim(ctx context.Context, name string) (*kube.NodeClaim, error)
}

// NodeClaim returns the name of the node's NodeClaim while Karpenter drains the node, and otherwise "".
func NodeClaim(n *corev1.Node) string {
	i := slices.IndexFunc(n.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "NodeClaim" })
	if i < 0 || !hasTaint(n, karpenterTaint) {
		return ""
	}
	return n.OwnerReferences[i].Name
}

// terminationAnnotation is on a NodeClaim. Karpenter deletes each pod its grace period before that time, past any webhook.
const terminationAnnotation = "karpenter.sh/nodeclaim-termination-timestamp"

// ReadDeadline returns when Karpenter will terminate the machine, or zero if it waits for ever.
func ReadDeadline(ctx context.Context, api ClaimReader, name string, now time.Time) (time.Time, error) {
	claim, err := api.NodeClaim(ctx, name)
	if err != nil {
		return time.Time{}, kube.IgnoreNotFound(err)
	}
	if text, found := claim.Metadata.Annotations[terminationAnnotation]; found {
		deadline, err := time.Parse(time.RFC3339, text)
		if err != nil {
			return time.Time{}, fmt.Errorf("read %s of NodeClaim %s: %w", terminationAnnotation, name, err)
		}
		return deadline, nil
	}
	// The first evictions can come before the annotation, and even before the claim's deletion.
	period := claim.Spec.TerminationGracePeriod
	if period == nil {
		return time.Time{}, nil
	}
	if deleted := claim.Metadata.DeletionTimestamp; deleted != nil {
		now = deleted.Time
	}
	return now.Add(period.Duration), nil
}
