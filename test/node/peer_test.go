//go:build node

package node_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// peerName is a simulated node that takes the replacements of the real node's pods.
const peerName = "peer"

// startPeer leaves the peer's kubelet running without a Node. Only the process that started the
// control plane can simulate a kubelet, and a scenario may run in another that has attached to it.
func startPeer(t *testing.T, cluster *lab.Cluster) {
	_, err := cluster.AddNode(t.Context(), peerName)
	check(t, err)
	check(t, cluster.Client.CoreV1().Nodes().Delete(t.Context(), peerName, metav1.DeleteOptions{}))
}

// addPeer gives the peer a Node for the rest of the scenario. It has no label for its system, so it gets none of the chart's pods.
func (r *rig) addPeer(t *testing.T, options ...lab.NodeOption) {
	t.Helper()
	nodes, plenty := r.client.CoreV1().Nodes(), resource.MustParse("1G")
	peer := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: peerName, Labels: map[string]string{corev1.LabelHostname: peerName}},
		Status: corev1.NodeStatus{
			Capacity:   corev1.ResourceList{corev1.ResourcePods: resource.MustParse("10"), corev1.ResourceCPU: plenty, corev1.ResourceMemory: plenty},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
		},
	}
	for _, option := range options {
		option(peer)
	}
	_, err := nodes.Create(t.Context(), peer, metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() { check(t, nodes.Delete(context.Background(), peerName, metav1.DeleteOptions{})) })
}
