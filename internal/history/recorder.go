package history

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// API is the part of kube.Client that a Recorder uses.
type API interface {
	Leases(namespace string) kube.Leases
	workload.API
	Events(namespace string) kube.Events
}

// Cache is the watches on the agent's Node and its pods.
type Cache interface {
	Node() *corev1.Node
	Pods() (pods []*corev1.Pod, known bool)
	Changed() <-chan struct{}
}

// Config is all that a Recorder works from.
type Config struct {
	API      API
	Cache    Cache
	NodeName string
	// Self is the agent's own pod. The Leases are in its namespace.
	Self types.NamespacedName
	// TTL is how long a record is kept. With 0 none is stored, but workloads still get their Events.
	TTL time.Duration
	// Instance returns what the metadata says. The Node's labels fill in the rest, and GroupLabel chooses the one for the group.
	Instance   func() departure.Instance
	GroupLabel string
	// ExitCode and Jobs, if set, say how a pod ended and whether that failed its Job.
	ExitCode func(pod types.UID) int32
	Jobs     func(namespace string) kube.Jobs
	OnWrite  func(ok bool)
	Log      *slog.Logger
}

// Recorder keeps the records of one node's departures, and tells the workloads that they affect.
// A drain calls it on its way, so only Run and Flush ever wait for the API server.
type Recorder struct {
	Config
	added wake.Signal
	// clock is the drain's, which a change to the wall clock does not move while a deadline is in force.
	clock atomic.Pointer[clockReading]

	mu sync.Mutex
	// entries holds the departure in force, and earlier ones that still have work. Those in fresh have yet to start.
	entries, fresh []*entry
	// draining is the latest that had a drain.
	draining *entry
}

type clockReading struct{ said, at time.Time }

// NewRecorder returns a Recorder that makes no request until Run.
func NewRecorder(config Config) *Recorder { return &Recorder{Config: config} }

func (r *Recorder) now() time.Time {
	reading := r.clock.Load()
	return stamp(reading.said.Add(time.Since(reading.at)))
}

// Run works until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	wake.OnChange(ctx, r.added.Next, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, e := range r.fresh {
			running.Go(func() {
				e.run(ctx)
				r.remove(e)
			})
		}
		r.fresh = nil
	})
}

func (r *Recorder) remove(e *entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = slices.DeleteFunc(r.entries, func(other *entry) bool { return other == e })
	if r.draining == e {
		r.draining = nil
	}
}

// Decided takes the states before and after each decision of the policy, and the drain's time.
func (r *Recorder) Decided(before, after departure.State, now time.Time) {
	r.clock.Store(&clockReading{now, time.Now()})
	r.mu.Lock()
	defer r.mu.Unlock()
	var closed departure.Summary
	if after.Past.Last != before.Past.Last {
		closed = after.Past.Last
	}
	if closed.Outcome == departure.Refused {
		// The same decision may start a departure, and two records of a node cannot share a start.
		refused := &departure.Record{Plan: departure.Plan{Cause: closed.Cause}, Started: closed.Ended.Add(-time.Millisecond)}
		r.entryOf(refused, true).end(refused, closed, nil, now)
		closed = departure.Summary{}
	}
	old := before.Record
	if old != nil && old.Action > departure.Ignore && (after.Record == nil || !after.Record.Started.Equal(old.Started)) {
		// A machine that stopped in mid-drain and has come back did not cancel it. No agent saw what became of its pods.
		if old.IsLeaving() && old.Progress.Outcome == "" && r.entryOf(old, false) == nil {
			closed = departure.Summary{}
		}
		if e := r.entryOf(old, closed.Outcome != "" || deservesRecord(old)); e != nil {
			e.end(old, closed, after.Record, now)
		}
	}
	if d := after.Record; d != nil && d.Action > departure.Ignore {
		// A restarted agent must not bring back the record of a node that has stood drained since before its TTL.
		expired := !d.Progress.Finished.IsZero() && now.Sub(d.Progress.Finished) > r.TTL
		if e := r.entryOf(d, deservesRecord(d) && !expired); e != nil {
			e.follow(d)
			if d.IsLeaving() {
				r.draining = e
			}
		}
	}
}

// deservesRecord reports whether a departure gets a record yet. A whole fleet may be waiting for a slot or the window.
func deservesRecord(d *departure.Record) bool {
	return d.Action < departure.Drain || d.IsLeaving() ||
		slices.ContainsFunc(d.Notices, func(n departure.Notice) bool { return Notice{Source: n.Source}.IsInterruption() })
}

// entryOf returns the departure's entry. If there is none, it adds one or returns nil. The caller holds the lock.
func (r *Recorder) entryOf(d *departure.Record, add bool) *entry {
	if i := slices.IndexFunc(r.entries, func(e *entry) bool { return e.started.Equal(d.Started) }); i >= 0 {
		return r.entries[i]
	}
	if !add {
		return nil
	}
	e := newEntry(r, d)
	r.entries, r.fresh = append(r.entries, e), append(r.fresh, e)
	r.added.Fire()
	return e
}

// inDrain calls do with the entry of the latest drain, if there is one.
func (r *Recorder) inDrain(do func(*entry)) {
	r.mu.Lock()
	e := r.draining
	r.mu.Unlock()
	if e != nil {
		do(e)
	}
}

// PodSignalled notes an eviction or a deletion.
func (r *Recorder) PodSignalled(signal eviction.Signal) {
	r.inDrain(func(e *entry) { e.podSignalled(signal) })
}

// SurgeEnded notes how the wait for a pod's replacement ended.
func (r *Recorder) SurgeEnded(pod *corev1.Pod, outcome surge.Outcome, why string) {
	r.inDrain(func(e *entry) { e.surgeEnded(pod, outcome, why) })
}

// Disrupted says, for each workload that the departure has disrupted, what it lost.
func (r *Recorder) Disrupted(d *departure.Record) (workloads []string) {
	r.inDrain(func(e *entry) {
		if e.started.Equal(d.Started) {
			workloads = e.disrupted()
		}
	})
	return workloads
}

// Flush returns once it has tried to store all that is known, and to send the Events that are due.
func (r *Recorder) Flush(ctx context.Context) {
	r.inDrain(func(e *entry) { e.flush(ctx) })
}
