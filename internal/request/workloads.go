package request

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// listTimeout is short, because the drain is asked for only after the first list.
	listTimeout  = 5 * time.Second
	countTimeout = 30 * time.Second
)

// Workload is a workload, and how many of its pods are ready.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Ready     int    `json:"ready"`
	Wanted    int    `json:"wanted"`
}

func (w Workload) String() string {
	return fmt.Sprintf("%s %s/%s: %d of %d pods ready", w.Kind, w.Namespace, w.Name, w.Ready, w.Wanted)
}

// Workloads remembers the controllers of a node's pods while the node drains.
type Workloads struct {
	pods        eviction.Client
	controllers map[workload.Ref]bool
	listAgain   sync.Once
	err         error
}

// FindWorkloads lists the node's pods before a request is made.
func FindWorkloads(ctx context.Context, api *kube.Client, client *node.Client) *Workloads {
	w := &Workloads{pods: eviction.Client{API: api, Node: client.Name()}, controllers: map[workload.Ref]bool{}}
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
		if workload.IsReplica(pod) {
			w.controllers[workload.ControllerOf(pod)] = true
		}
	}
}

// NotBack returns the workloads with fewer ready pods than they want. With an error, there may be more.
func (w *Workloads) NotBack(ctx context.Context) ([]Workload, error) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	reader, controllers := workload.NewReader(w.pods.API), slices.Collect(maps.Keys(w.controllers))
	failure := cmp.Or(reader.ReadAhead(ctx, controllers), w.err)
	short := []Workload{}
	for _, controller := range controllers {
		state, err := reader.Read(ctx, controller)
		if err != nil {
			continue
		}
		found := Workload{state.Kind, state.Namespace, state.Name, state.Count((*workload.Pod).Ready), state.Wanted(0)}
		if found.Ready < found.Wanted && !slices.Contains(short, found) {
			short = append(short, found)
		}
	}
	if failure != nil && len(short) == 0 {
		return nil, failure
	}
	slices.SortFunc(short, func(a, b Workload) int { return cmp.Compare(a.String(), b.String()) })
	return short, failure
}
