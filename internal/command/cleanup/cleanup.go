// Package cleanup removes what the agents have left in a cluster, once they are gone.
package cleanup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/kube/node"
	"github.com/nodesteward/nodesteward/internal/retry"
)

const (
	concurrency = 16
	callTimeout = 30 * time.Second
	keyPrefix   = "nodesteward.dev/"
)

// API is what the cleanup reads and changes.
type API interface {
	node.API
	Leases(namespace string) kube.Leases
}

// Cleaner is one run of the cleanup.
type Cleaner struct {
	API API
	// Namespace holds the agents' pods and Leases.
	Namespace string
	// Nodes selects the Nodes to clean. Leases go only if it selects all.
	Nodes labels.Selector
	// Agents selects pods to wait for, for up to Wait. If it is empty, there is no wait.
	Agents labels.Selector
	Wait   time.Duration
	// TaintKey is removed from a Node whose list of the agent's marks is unreadable.
	TaintKey string
	AWS      *AWS
	DryRun   bool
}

// Run cleans all that it can. It records a failure in the report, and continues.
func (c *Cleaner) Run(ctx context.Context) Report {
	report := Report{DryRun: c.DryRun, Entries: []Entry{}}
	if !c.DryRun && !c.Agents.Empty() {
		report.add(c.waitForAgents(ctx))
	}
	report.add(c.cleanNodes(ctx)...)
	if c.Nodes.Empty() {
		report.add(c.cleanLeases(ctx)...)
	}
	return report
}

// waitForAgents gives up after Wait, because a pod on a dead node never finishes terminating.
func (c *Cleaner) waitForAgents(ctx context.Context) Entry {
	waiting, cancel := context.WithTimeout(ctx, c.Wait)
	defer cancel()
	// The list uses ctx, so that it is made once even if Wait is 0.
	err := retry.Every(time.Second).Do(waiting, func(context.Context) error {
		phases, err := kube.Collect(ctx, c.API.Pods(c.Namespace).List, metav1.ListOptions{LabelSelector: c.Agents.String()},
			func(pod *corev1.Pod) corev1.PodPhase { return pod.Status.Phase })
		if err != nil {
			return fmt.Errorf("cannot tell whether the agents have gone: %w", err)
		}
		live := slices.DeleteFunc(phases, func(phase corev1.PodPhase) bool {
			return phase == corev1.PodSucceeded || phase == corev1.PodFailed
		})
		if len(live) > 0 {
			return fmt.Errorf("%d of the agents' pods are still there, and one that runs puts its marks back", len(live))
		}
		return nil
	})
	if err != nil {
		return Entry{Object: "pods", Notes: []string{err.Error()}}
	}
	return Entry{}
}

func (c *Cleaner) cleanNodes(ctx context.Context) []Entry {
	nodes, err := kube.Collect(ctx, c.API.Nodes().List, metav1.ListOptions{LabelSelector: c.Nodes.String()},
		func(n *corev1.Node) *corev1.Node { return &corev1.Node{ObjectMeta: n.ObjectMeta, Spec: n.Spec} })
	if err != nil {
		return []Entry{{Object: "nodes", Errors: []string{err.Error()}}}
	}
	entries := make([]Entry, len(nodes))
	var group errgroup.Group
	group.SetLimit(concurrency)
	// Unmark every Node before the first call to AWS, which may be slow to fail.
	for _, step := range []func(context.Context, *corev1.Node, *Entry) error{c.unmark, c.unprotect} {
		for i, n := range nodes {
			entries[i].Object = "node/" + n.Name
			group.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, callTimeout)
				defer cancel()
				entries[i].fail(step(ctx, n, &entries[i]))
				return nil
			})
		}
		_ = group.Wait() // failures are in the entries
	}
	return entries
}

func (c *Cleaner) cleanLeases(ctx context.Context) []Entry {
	api := c.API.Leases(c.Namespace)
	leases, err := kube.Collect(ctx, api.List, metav1.ListOptions{}, func(l *coordinationv1.Lease) metav1.ObjectMeta { return l.ObjectMeta })
	if err != nil {
		return []Entry{{Object: "leases", Errors: []string{err.Error()}}}
	}
	var entries []Entry
	for _, lease := range leases {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(lease.Labels)), func(key string) bool { return strings.HasPrefix(key, keyPrefix) }) {
			continue
		}
		entry := Entry{Object: "lease/" + lease.Name}
		if !c.DryRun {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			entry.fail(api.Delete(ctx, lease.Name, *metav1.NewPreconditionDeleteOptions(string(lease.UID))))
			cancel()
		}
		if len(entry.Errors) == 0 {
			entry.Removed = []string{"the Lease"}
		}
		entries = append(entries, entry)
	}
	return entries
}
