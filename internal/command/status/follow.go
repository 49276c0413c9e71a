package status

import (
	"cmp"
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// followed answers List from a watch, so that a large fleet is fetched only once.
type followed struct {
	kube.Nodes
	listed chan struct{}

	mu                sync.Mutex
	nodes             []*corev1.Node
	listErr, watchErr error
}

func follow(ctx context.Context, nodes kube.Nodes, query Query) kube.Nodes {
	f := &followed{Nodes: nodes, listed: make(chan struct{})}
	listed := sync.OnceFunc(func() { close(f.listed) })
	slim := func(n *corev1.Node) { n.Status.Images, n.ManagedFields = nil, nil }
	go kube.Follow(ctx, kube.Nodes(watchErrors{nodes, f}), query.options(), slim, func(nodes []*corev1.Node, err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.nodes, f.listErr = nodes, err
		listed()
	})
	return f
}

func (f *followed) List(ctx context.Context, _ metav1.ListOptions) (*corev1.NodeList, error) {
	select {
	case <-f.listed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	list := &corev1.NodeList{}
	for _, n := range f.nodes {
		list.Items = append(list.Items, *n)
	}
	return list, cmp.Or(f.listErr, f.watchErr)
}

// watchErrors notes a watch that cannot be opened. client-go retries a refused connection in silence, and old rows would pass for current.
type watchErrors struct {
	kube.Nodes
	into *followed
}

func (w watchErrors) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	events, err := w.Nodes.Watch(ctx, opts)
	w.into.mu.Lock()
	defer w.into.mu.Unlock()
	w.into.watchErr = err
	return events, err
}
