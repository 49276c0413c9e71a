//go:build node

package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

// awaitLifespanTaint expects the 10 whole days that machineAge leaves of 14.
func (r *rig) awaitLifespanTaint(t *testing.T, effect corev1.TaintEffect) {
	t.Helper()
	want := corev1.Taint{Key: lifespan.DefaultTaintKey, Value: "10", Effect: effect}
	r.awaitNode(t, "the taint "+want.ToString(), func(node *corev1.Node) error {
		return lab.Want(slices.Contains(node.Spec.Taints, want), "the taints are %v", node.Spec.Taints)
	})
	t.Log("the node has", want.ToString())
}

func lifespanTaintAppears(t *testing.T, r *rig) {
	r.awaitLifespanTaint(t, corev1.TaintEffectPreferNoSchedule)
}

func uninstallLeavesNothing(t *testing.T, r *rig) {
	r.awaitLifespanTaint(t, corev1.TaintEffectNoSchedule)
	r.runPod(t, "long-job", lab.Label(lifespan.DefaultRequestLabel, "5"))
	r.awaitNode(t, "the node to be protected", func(node *corev1.Node) error {
		return lab.Want(node.Annotations[lifespan.ProtectedUntilAnnotation] != "", "its annotations are %v", node.Annotations)
	})

	r.helm(t, "uninstall", "nodesteward")
	node := r.node(t)
	marks := fmt.Sprint(node.Spec.Taints, node.Labels, node.Annotations)
	for _, ours := range []string{"nodesteward", "cluster-autoscaler", "karpenter"} {
		if strings.Contains(marks, ours) {
			t.Fatalf("after the uninstall the Node has %s", marks)
		}
	}
	left, err := r.client.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=nodesteward"})
	check(t, err)
	if len(left.Items) > 0 {
		t.Errorf("the ClusterRole %s is left", left.Items[0].Name)
	}
	r.runPod(t, "ordinary")
	t.Log("the cleanup Job left no mark, and a pod with no toleration runs")
}
