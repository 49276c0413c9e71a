package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	// pageSize keeps a page of the largest records under 10 MiB.
	pageSize = 250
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

	query Query
	// similar holds flags that would have found something.
	similar []string
}

// Departure is a record, and what the reader can add.
type Departure struct {
	*history.Record
	// Unfinished is set if the record stops in the middle of a drain.
	Unfinished bool `json:"unfinished"`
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
	for _, kind := range []struct {
		label string
		add   func(*coordinationv1.Lease) error
	}{{history.Label, r.addRecord}, {departure.KeepUntilLabel, r.addDeparted}} {
		selected := metav1.ListOptions{LabelSelector: kind.label, Limit: pageSize}
		_, err := kube.Collect(ctx, leases.List, selected, func(lease *coordinationv1.Lease) (none struct{}) {
			if history.Expired(lease, now) {
				return none
			}
			if err := kind.add(lease); err != nil {
				r.Unreadable = append(r.Unreadable, err.Error())
			}
			return none
		})
		if err != nil {
			return nil, fmt.Errorf("list leases: %w", err)
		}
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

func (r *reader) addRecord(lease *coordinationv1.Lease) error {
	r.fullness.Add(lease)
	record, err := history.ReadSummary(lease)
	if err != nil || !r.count(record) {
		return err
	}
	if r.query.Named() {
		// A record whose pods are damaged still says what happened to the node.
		record.Pods, err = history.ReadPods(lease, cmp.Or(r.query.Pod.Name, r.query.Workload.Name))
	}
	r.keep(record)
	return err
}

func (r *reader) addDeparted(lease *coordinationv1.Lease) error {
	record, err := history.ReadDeparted(lease)
	if err == nil && !r.seen[record.ID()] && r.count(record) {
		r.keep(record)
	}
	return err
}

// count adds a record to the coverage, and reports whether the query may want it.
func (r *reader) count(record *history.Record) bool {
	r.seen[record.ID()] = true
	c := &r.Coverage
	c.Records, c.Oldest = c.Records+1, departure.Earliest(c.Oldest, Departure{Record: record}.began())
	if record.Counts.Omitted > 0 {
		c.OmittingPods++
	}
	if r.query.Node != "" && strings.HasPrefix(record.Node, strings.ToLower(r.query.Node)) &&
		!strings.EqualFold(record.Node, r.query.Node) {
		r.suggest("--node " + record.Node)
	}
	return r.query.matchesRecord(record)
}

func (r *reader) keep(record *history.Record) {
	if r.query.aboutPods() {
		all := record.Pods
		record.Pods = nil
		for _, p := range all {
			if r.query.matchesPod(&p) && r.query.matchesWorkload(&p) {
				record.Pods = append(record.Pods, p)
			} else {
				r.suggestPod(&p)
			}
		}
		if len(record.Pods) == 0 {
			return
		}
	}
	r.Departures = append(r.Departures, Departure{Record: record, Unfinished: record.Unfinished(), nodeGone: !record.NodeDeleted.IsZero()})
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
