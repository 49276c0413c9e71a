package request

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/eviction/workloads"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

const (
	// listTimeout is short, because the drain is asked for only after the first list.
	listTimeout  = 5 * time.Second
	countTimeout = 30 * time.Second
	// parallelReads is how many requests a command has under way at once.
	parallelReads = 16
)

// Workload is a workload, and how many of its pods are ready.
type Workload = workloads.Workload

// Workloads remembers the controllers of a node's pods while the node drains.
type Workloads struct {
	pods      eviction.Client
	api       workloads.Client
	owners    map[workloads.Ref]bool
	listAgain sync.Once
	err       error
}

// FindWorkloads lists the node's pods before a request is made.
func FindWorkloads(ctx context.Context, api *kube.Client, client *node.Client) *Workloads {
	w := &Workloads{pods: eviction.Client{API: api, Node: client.Name()}, api: workloads.Client{API: api}, owners: map[workloads.Ref]bool{}}
	w.list(ctx)
	if n := client.Node(); n != nil {
		// Nothing stores whose pods a drain under way has evicted.
		if state, _ := node.Load(n); state.Record.IsLeaving() && state.Record.Progress.Evicted+state.Record.Progress.Overridden > 0 {
			w.err = cmp.Or(w.err, errors.New("some pods had left before this command started"))
		}
	}
	return w
}

// Observe lists once more when the node stops taking pods, for those that came while the drain waited.
func (w *Workloads) Observe(ctx context.Context, record *departure.Record) {
	if record.IsLeaving() {
		w.listAgain.Do(func() { w.list(ctx) })
	}
}

func (w *Workloads) list(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	pods, err := w.pods.Pods(ctx)
	w.err = cmp.Or(w.err, err)
	for _, pod := range pods {
		if !eviction.Exited(pod) {
			w.owners[workloads.OwnerOf(pod)] = true
		}
	}
}

// NotBack returns the workloads with fewer ready pods than they want. With an error, there may be more.
func (w *Workloads) NotBack(ctx context.Context) ([]Workload, error) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	all, err := w.api.Count(ctx, slices.Collect(maps.Keys(w.owners)))
	all, err = slices.DeleteFunc(all, func(w Workload) bool { return w.Ready >= w.Wanted }), cmp.Or(err, w.err)
	if err != nil && len(all) == 0 {
		return nil, err
	}
	return append([]Workload{}, all...), err
}
