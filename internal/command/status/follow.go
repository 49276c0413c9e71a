package status

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// followed answers List from a watch, so that a large fleet is fetched only once.
type followed struct {
	kube.Nodes
	cache *kube.Cache[corev1.Node, *corev1.Node]
}

func follow(ctx context.Context, nodes kube.Nodes, query Query) kube.Nodes {
	cache := &kube.Cache[corev1.Node, *corev1.Node]{
		Source: kube.From(nodes), Selected: query.options(), Keep: node.Slim, Changed: new(wake.Signal),
	}
	go cache.Run(ctx)
	return followed{nodes, cache}
}

func (f followed) List(ctx context.Context, _ metav1.ListOptions) (*corev1.NodeList, error) {
	for {
		changed := f.cache.Changed.Next()
		if nodes, err := f.cache.Read(); !errors.Is(err, kube.ErrNotRead) {
			list := &corev1.NodeList{}
			for _, n := range nodes {
				list.Items = append(list.Items, *n)
			}
			return list, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
