// Package cleanup removes what the agents have left in a cluster, once they are gone.
package cleanup

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	concurrency = 16
	callTimeout = 30 * time.Second
	keyPrefix   = "nodesteward.dev/"
)

// API is what the cleanup reads and changes.
type API interface {
	workload.TrackerAPI
	Nodes() kube.Nodes
	Leases(namespace string) kube.Leases
}

// Cleaner is one run of the cleanup.
type Cleaner struct {
	API API
	// Namespace holds the agents' pods and Leases.
	Namespace string
	// Nodes selects the Nodes to clean, with their pods. Leases go only if it selects all.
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
	nodes, nodesErr := c.listNodes(ctx)
	if nodesErr != nil {
		report.add(Entry{Object: "nodes", Errors: []string{nodesErr.Error()}})
	}
	// Every Node takes pods again before the first call to AWS, which may be slow to fail.
	forEach(ctx, nodes, c.unmark)
	forEach(ctx, nodes, c.removeConditions)
	report.add(c.endSurges(ctx, nodes)...)
	leases, err := c.listLeases(ctx, nodes, nodesErr == nil)
	forEach(ctx, nodes, c.register)
	forEach(ctx, nodes, c.unprotect)
	forEach(ctx, nodes, func(ctx context.Context, work *nodeCleanup) error {
		return c.removeLaunched(ctx, work, nodes, nodesErr == nil && c.Nodes.Empty())
	})
	for _, n := range nodes {
		report.add(n.entry)
	}
	report.add(startupTaintWarning(nodes))
	switch {
	case err != nil && c.Nodes.Empty():
		report.add(Entry{Object: "leases", Errors: []string{err.Error()}})
	case err != nil:
		report.add(Entry{Object: "leases", Notes: []string{"targets that only a Lease lists stay deregistered: " + err.Error()}})
	case c.Nodes.Empty():
		for _, l := range leases {
			report.add(c.deleteLease(ctx, l))
		}
		report.add(c.deleteHistory(ctx))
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

// nodeCleanup is the work on one Node.
type nodeCleanup struct {
	listed *corev1.Node
	entry  Entry
	// inService is set once the Node is rid of its departure's marks. Only then are targets registered.
	inService bool
	// toUndo is what its record lists in AWS, and earlier is the Lease of the machine's deleted Node, if that lists any targets.
	toUndo  departure.ToUndo
	earlier *lease
}

func (c *Cleaner) listNodes(ctx context.Context) ([]*nodeCleanup, error) {
	return kube.Collect(ctx, c.API.Nodes().List, metav1.ListOptions{LabelSelector: c.Nodes.String()}, func(n *corev1.Node) *nodeCleanup {
		return &nodeCleanup{
			listed: &corev1.Node{ObjectMeta: n.ObjectMeta, Spec: n.Spec, Status: corev1.NodeStatus{Conditions: n.Status.Conditions}},
			entry:  Entry{Object: "node/" + n.Name},
		}
	})
}

func forEach(ctx context.Context, nodes []*nodeCleanup, step func(context.Context, *nodeCleanup) error) {
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, n := range nodes {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			n.entry.fail(step(ctx, n))
			return nil
		})
	}
	_ = group.Wait() // failures are in the entries
}
