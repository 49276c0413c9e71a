package otherdrains

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/nodegroups"
)

// Group is the name of the node group that ScaleDown puts its nodes in.
const Group = "workers"

// ScaleDown runs a service on one node of two, and lets cluster-autoscaler remove that node. It waits until it has.
func ScaleDown(ctx context.Context, c *lab.Cluster, cloud *nodegroups.Cloud, options Options) (Result, error) {
	const keep = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	s := newService(c, options)
	var nodes []*lab.Node
	s.nodes, s.bought = func() []*lab.Node { return nodes }, func() int { return len(cloud.Bought()) }
	add := func() error {
		node, err := s.addNode(ctx, func(n *corev1.Node) {
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, keep, "true")
			cloud.Add(Group, n.Spec.ProviderID)
		})
		nodes = append(nodes, node)
		return err
	}
	for _, step := range []func() error{
		add,
		func() error { return s.start(ctx) },
		add,
		func() error { return nodes[0].Update(ctx, func(n *corev1.Node) { delete(n.Annotations, keep) }) },
		func() error {
			return lab.Wait(ctx, patience, "the scale-down", func() error { return lab.Want(slices.Contains(cloud.Deleted(), nodes[0].Name), "there is none") })
		},
	} {
		if err := step(); err != nil {
			return Result{}, err
		}
	}
	return s.WaitMoved(ctx)
}
