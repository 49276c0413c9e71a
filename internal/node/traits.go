package node

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// IsControlPlane reports whether the Node runs part of the control plane.
func IsControlPlane(n *corev1.Node) bool {
	return slices.ContainsFunc([]string{"control-plane", "master", "etcd"}, func(role string) bool {
		_, has := n.Labels["node-role.kubernetes.io/"+role]
		return has
	})
}

// IsKarpenters reports whether Karpenter owns the Node.
func IsKarpenters(n *corev1.Node) bool {
	_, labelled := n.Labels["karpenter.sh/nodepool"]
	return labelled || slices.Contains(n.Finalizers, "karpenter.sh/termination")
}

// ManagedGroupLabel names an EKS managed node group.
const ManagedGroupLabel = "eks.amazonaws.com/nodegroup"

// IsInManagedGroup reports whether EKS manages the Node's group.
func IsInManagedGroup(n *corev1.Node) bool { return n.Labels[ManagedGroupLabel] != "" }

// AgentStartTime is how long a new node may take to pull the agent's image, start it and pass its checks.
const AgentStartTime = 5 * time.Minute

// ComputeTypeLabel says what kind of EKS node a Node is.
const ComputeTypeLabel = "eks.amazonaws.com/compute-type"

// NeedsNoAgent is true of the EKS nodes that the chart gives no agent. Fargate runs no DaemonSets,
// hybrid nodes have no instance metadata, and Auto Mode drains its own.
func NeedsNoAgent(n *corev1.Node) bool {
	return slices.Contains([]string{"fargate", "hybrid", "auto"}, n.Labels[ComputeTypeLabel])
}

// groupLabels are those of EKS, Karpenter, eksctl, kOps, AKS and GKE.
var groupLabels = []string{
	ManagedGroupLabel, "karpenter.sh/nodepool", "alpha.eksctl.io/nodegroup-name",
	"kops.k8s.io/instancegroup", "kubernetes.azure.com/agentpool", "cloud.google.com/gke-nodepool",
}

// GroupLabel returns the key of the label that names the Node's group: the chosen one if that is set,
// else the first of the usual ones that the Node has, else "".
func GroupLabel(n *corev1.Node, chosen string) string {
	if i := slices.IndexFunc(groupLabels, func(key string) bool { return n.Labels[key] != "" }); i >= 0 && chosen == "" {
		return groupLabels[i]
	}
	return chosen
}

// Group returns the value of the Node's GroupLabel.
func Group(n *corev1.Node, chosenLabel string) string { return n.Labels[GroupLabel(n, chosenLabel)] }

// IsReady reports whether the Node's Ready condition is true.
func IsReady(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// TakesPods reports whether the Node is Ready, schedulable and free of start-up taints.
func TakesPods(n *corev1.Node) bool {
	return IsReady(n) && !n.Spec.Unschedulable && !slices.ContainsFunc(n.Spec.Taints, IsStartupTaint)
}

var (
	startupNames    = []string{"not-ready", "agent-not-ready", "uninitialized", "unregistered", "network-unavailable"}
	startupPrefixes = []string{
		"startup-taint.cluster-autoscaler.kubernetes.io", "ignore-taint.cluster-autoscaler.kubernetes.io", "readiness.k8s.io",
	}
)

// IsStartupTaint knows those of Kubernetes, the autoscalers, Cilium, Istio and AWS's CSI drivers.
func IsStartupTaint(t corev1.Taint) bool {
	prefix, name, _ := strings.Cut(t.Key, "/")
	return t.Effect != corev1.TaintEffectPreferNoSchedule && name != "lifespan-remaining" &&
		(slices.Contains(startupNames, name) || slices.Contains(startupPrefixes, prefix))
}

// ReadySince is when the Node's Ready condition last changed.
func ReadySince(n *corev1.Node) time.Time {
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}
