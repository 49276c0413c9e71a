package node

import (
	"slices"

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
