// Package node watches one Node and its pods, and is the only writer of that Node.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// API is what a Client needs of the cluster.
type API interface {
	Nodes() kube.Nodes
	Pods(namespace string) kube.Pods
}

// Client is one Node, and the pods bound to it.
type Client struct {
	name    string
	api     API
	nodes   *kube.Cache[corev1.Node, *corev1.Node]
	pods    *kube.Cache[corev1.Pod, *corev1.Pod]
	changed wake.Signal
	exits   exits
	// existed is set once the Node has been seen.
	existed atomic.Bool

	urgent         atomic.Bool
	urgencyChanged wake.Signal

	dryRun *slog.Logger
	// unsure is set after a write that failed, and so may or may not have landed.
	unsure  atomic.Bool
	reverts reverts
}

// New returns a client for the named Node. Writes work without Watch.
func New(api API, name string) *Client {
	c := &Client{name: name, api: api, reverts: reverts{written: nodeFields{}, reverted: map[string]*revertedByOthers{}}}
	c.nodes = &kube.Cache[corev1.Node, *corev1.Node]{
		Source: kube.From(api.Nodes()), Selected: kube.Named(name), Keep: Slim,
		Changed: &c.changed, WatchOptions: c.watchOptions(),
	}
	c.pods = &kube.Cache[corev1.Pod, *corev1.Pod]{
		Source: kube.From(api.Pods(metav1.NamespaceAll)), Selected: PodsOn(name),
		Keep: func(pod *corev1.Pod) *corev1.Pod {
			c.exits.note(pod)
			return slimPod(pod)
		},
		Changed: &c.changed, WatchOptions: c.watchOptions(),
	}
	return c
}

// PodsOn selects the pods bound to a node.
func PodsOn(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
}

// DryRun makes every write a log line instead.
func (c *Client) DryRun(log *slog.Logger) { c.dryRun = log }

// Name returns the Node's name.
func (c *Client) Name() string { return c.name }

// Watch keeps Node and Pods current until ctx ends.
func (c *Client) Watch(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { c.WatchNode(ctx) })
	c.pods.Run(ctx)
	group.Wait()
}

// WatchNode is Watch without the pods.
func (c *Client) WatchNode(ctx context.Context) { c.nodes.Run(ctx) }

// Node returns the Node, which the caller must not change. It is nil before the first list and once deleted.
func (c *Client) Node() *corev1.Node {
	if nodes, _ := c.nodes.Items(); len(nodes) > 0 {
		c.existed.Store(true)
		return nodes[0]
	}
	return nil
}

// WaitForNode waits for the first answer of the Node's watch, and returns an error unless that shows the Node.
func (c *Client) WaitForNode(ctx context.Context) error {
	for {
		changed := c.Changed()
		if err := c.nodes.Err(); err == nil && c.Node() == nil {
			return fmt.Errorf("there is no Node %q", c.name)
		} else if !errors.Is(err, kube.ErrNotRead) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("watch Node %s: %w", c.name, ctx.Err())
		case <-changed:
		}
	}
}

// LastSeen returns the Node, or its last state if it has been deleted. It waits until there has been one.
func (c *Client) LastSeen(ctx context.Context) (*corev1.Node, error) {
	for {
		changed := c.Changed()
		if n := c.nodes.Last(); n != nil {
			return n, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for Node %s: %w", c.name, ctx.Err())
		case <-changed:
		}
	}
}

// Pods returns the node's pods, which the caller must not change. They lack what slimPod drops.
// Until known is true, an empty list says nothing.
func (c *Client) Pods() (pods []*corev1.Pod, known bool) { return c.pods.Items() }

// RefreshPods lists the node's pods from the API server, and corrects Pods. A watch can stall without any sign.
func (c *Client) RefreshPods(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := c.pods.Refresh(ctx)
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	return pods, nil
}

// Changed returns a channel that is closed at the next change of the Node, a pod or Err.
// Take it before reading.
func (c *Client) Changed() <-chan struct{} { return c.changed.Next() }

// Err says why Node and Pods may be out of date, or that there is no such Node.
func (c *Client) Err() error {
	if err := c.nodes.Err(); err != nil {
		return fmt.Errorf("watch Node %s: %w", c.name, err)
	}
	if err := c.pods.Err(); err != nil {
		return fmt.Errorf("watch pods: %w", err)
	}
	switch {
	case c.Node() != nil:
		return nil
	case c.existed.Load():
		return fmt.Errorf("there is no Node %q any more: it has been deleted", c.name)
	}
	return fmt.Errorf("there is no Node %q: --node-name must be the pod's spec.nodeName", c.name)
}
