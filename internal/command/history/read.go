package history

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	// pageSize keeps a page of the largest records within 32 MiB.
	pageSize = 1000
	// maxTimelines is how many departures the text shows in full, and maxRows how many it lists unless --since is set.
	maxTimelines = 5
	maxRows      = 20
	maxSimilar   = 5
)

// Result is the answer to a Query.
type Result struct {
	Time time.Time `json:"time"`
	// Departures has the latest first. It has their pods only if the query names something, and then only those that match.
	Departures []Departure `json:"departures"`
	Totals     Totals      `json:"totals"`
	Coverage   Coverage    `json:"coverage"`
	// Unreadable says which Leases could not be read.
	Unreadable []string `json:"unreadable,omitempty"`

	// Replaces names the pod whose place the one of --pod took, if that is all that is recorded of it.
	Replaces string `json:"replaces,omitempty"`

	query Query
	// similar holds flags that would have found something.
	similar []string
}

// Departure is a record, and what the reader can add.
type Departure struct {
	*history.Record
	// Unfinished is set if the record stops in the middle of a drain.
	Unfinished bool `json:"unfinished"`
	// Damage is what the workloads of its Pods suffered, the worst first.
	Damage []history.Damage `json:"damage,omitempty"`
	// nodeGone is set if the Node is known to have been deleted.
	nodeGone bool
}

// Coverage is about the whole history, whatever the query.
type Coverage struct {
	Records int       `json:"records"`
	Oldest  time.Time `json:"oldest,omitzero"`
	// Before these times, records of drains, and of departures without one, may have been deleted to make room.
	DrainsWholeSince time.Time `json:"drainsWholeSince,omitzero"`
	OthersWholeSince time.Time `json:"othersWholeSince,omitzero"`
	// OmittingPods counts the records that do not name all of their pods.
	OmittingPods int `json:"omittingPods,omitempty"`
}

// Read goes through the history a page at a time, and keeps only what matches.
func Read(ctx context.Context, leases kube.Leases, nodes kube.Nodes, query Query, now time.Time) (*Result, error) {
	r := reader{Result: &Result{Time: now.UTC(), Departures: []Departure{}, query: query}, seen: map[string]bool{}}
	// A deleted Node has a Lease of each kind, unless an older release deleted it. The first kind says more.
	for _, label := range []string{history.Label, departure.KeepUntilLabel} {
		if err := r.addAll(ctx, leases, label); err != nil {
			return nil, fmt.Errorf("list leases: %w", err)
		}
	}
	if len(r.Departures) > 0 {
		r.Replaces = ""
	}
	r.Coverage.DrainsWholeSince, r.Coverage.OthersWholeSince = r.fullness.WholeSince()
	slices.SortFunc(r.Departures, func(a, b Departure) int { return cmp.Or(b.began().Compare(a.began()), cmp.Compare(a.Node, b.Node)) })
	r.Totals = totalsOf(r.Departures)
	if query.Named() {
		findDeletedNodes(ctx, nodes, r.Departures[:min(len(r.Departures), maxTimelines)])
	}
	return r.Result, nil
}

// began is when the drain started, which may be long after its notice.
func (d Departure) began() time.Time { return cmp.Or(d.DrainStarted, d.Started) }

type reader struct {
	*Result
	seen     map[string]bool
	fullness history.Fullness
}

// opened is a Lease's record, with its pods if the query may want them. If they are damaged, it has an error too.
type opened struct {
	lease  *coordinationv1.Lease
	record *history.Record
	err    error
}

// addAll opens Leases side by side, since that is most of the work, and adds them in their order.
func (r *reader) addAll(ctx context.Context, leases kube.Leases, label string) error {
	var batch []opened
	flush := func() {
		workqueue.ParallelizeUntil(ctx, runtime.GOMAXPROCS(0), len(batch), func(i int) { batch[i].open(label, r.query) })
		for _, o := range batch {
			r.add(o, label)
		}
		batch = batch[:0]
	}
	selected := metav1.ListOptions{LabelSelector: label, Limit: pageSize}
	err := kube.Each(ctx, leases.List, selected, func(lease *coordinationv1.Lease) {
		if !history.Expired(lease, r.Time) {
			batch = append(batch, opened{lease: lease})
		}
		if len(batch) == pageSize {
			flush()
		}
	})
	flush()
	return cmp.Or(err, ctx.Err())
}

func (o *opened) open(label string, query Query) {
	if label != history.Label {
		o.record, o.err = history.ReadDeparted(o.lease)
		return
	}
	o.record, o.err = history.ReadSummary(o.lease)
	if o.err != nil || !query.Named() || !query.matchesRecord(o.record) {
		return
	}
	o.record.Pods, o.err = history.ReadPods(o.lease, cmp.Or(query.Pod.Name, query.Workload.Name, query.Namespace))
	if len(o.record.Pods) > 0 && !query.Pod.IsZero() {
		o.record.Pods, o.err = history.ReadPods(o.lease, "") // the damage depends on its siblings too
	}
}

func (r *reader) add(o opened, label string) {
	if label == history.Label {
		r.fullness.Add(o.lease)
	}
	if o.err != nil {
		r.Unreadable = append(r.Unreadable, o.err.Error())
	}
	if o.record != nil && (label == history.Label || !r.seen[o.record.ID()]) && r.count(o.record) {
		r.keep(o.record)
	}
}

// count adds a record to the coverage, and reports whether the query may want it.
func (r *reader) count(record *history.Record) bool {
	r.seen[record.ID()] = true
	c := &r.Coverage
	c.Records, c.Oldest = c.Records+1, departure.Earliest(c.Oldest, Departure{Record: record}.began())
	if record.Counts.Omitted > 0 {
		c.OmittingPods++
	}
	if r.query.Node != "" && strings.HasPrefix(record.Node, r.query.Node) && !cli.NodeIs(r.query.Node, record.Node, "") {
		r.suggest("--node " + record.Node)
	}
	return r.query.matchesRecord(record)
}

func (r *reader) keep(record *history.Record) {
	all := record.Pods
	if r.query.aboutPods() {
		record.Pods = nil
		for _, p := range all {
			switch q := r.query; {
			case q.matchesWorkload(&p) && q.matchesPod(p.Namespace, p.Name):
				record.Pods = append(record.Pods, p)
			case q.matchesWorkload(&p) && q.matchesPod(p.Namespace, p.Replacement.Name):
				r.Replaces = p.Namespace + "/" + p.Name
			case q.Pod.Name+q.Workload.Name != "":
				r.suggestPod(&p)
			}
		}
		if len(record.Pods) == 0 {
			return
		}
	}
	r.Departures = append(r.Departures, Departure{
		Record: record, Unfinished: record.Unfinished(), nodeGone: !record.NodeDeleted.IsZero(),
		Damage: damageTo(record.Pods, history.DamageOf(all)),
	})
}

func (r *reader) suggestPod(p *history.Pod) {
	switch name := cmp.Or(r.query.Pod.Name, r.query.Workload.Name); {
	case strings.HasPrefix(p.Workload.Name, name):
		r.suggest("--workload " + p.Namespace + "/" + p.Workload.Name)
	case strings.HasPrefix(p.Name, name):
		r.suggest("--pod " + p.Namespace + "/" + p.Name)
	}
}

func (r *reader) suggest(flag string) {
	if len(r.similar) < maxSimilar && !slices.Contains(r.similar, flag) {
		r.similar = append(r.similar, flag)
	}
}

// findDeletedNodes tells a drain that was cut short from one that may be under way. Without the right to read Nodes, it cannot.
func findDeletedNodes(ctx context.Context, nodes kube.Nodes, departures []Departure) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for i, d := range departures {
		if !d.nodeGone && d.Ended.IsZero() {
			_, err := nodes.Get(ctx, d.Node, metav1.GetOptions{})
			departures[i].nodeGone = apierrors.IsNotFound(err)
		}
	}
}
