package history

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// followFor is how long the agent looks out for a pod's replacement, and works on a departure that has ended.
	followFor = 10 * time.Minute
	// lookInterval spaces the passes over the node's pods, which change in bursts.
	lookInterval = 100 * time.Millisecond
	// quietFor is how long after the last signal Events and watches wait, so that they compete with no eviction.
	quietFor = time.Second
	// lastWriteTimeout is how long an agent that is told to stop tries to store what it has not yet.
	lastWriteTimeout = time.Second
)

// entry is one departure's record in memory. The loops that run starts keep it current and store it, and none waits for another.
type entry struct {
	*Recorder
	started time.Time
	changed wake.Signal

	mu sync.Mutex
	// record has no pods. They are in pods, by ID.
	record Record
	pods   map[string]*Pod
	// version counts changes. Up to urgent they must not wait for writeInterval, and up to flushed no Event may wait.
	version, urgent, flushed int
	// Up to tried a write has been tried, and up to stored one has worked. Up to told, the Events have been tried.
	tried, stored, told int
	// signalled is when the agent last evicted or deleted a pod.
	signalled time.Time
	// eventsFailing is set while an Event has to be tried again.
	eventsFailing bool
	// untrimmed is the Lease, from when it is added to a shard until that shard has been trimmed.
	untrimmed *coordinationv1.Lease
}

func newEntry(r *Recorder, d *departure.Record) *entry {
	e := &entry{Recorder: r, started: d.Started, record: Record{Node: r.NodeName}, pods: map[string]*Pod{}, version: 1}
	e.record.follow(d)
	return e
}

// run returns when the departure has ended and nothing is left to do for it, or when ctx ends.
func (e *entry) run(ctx context.Context) {
	e.look()
	working, stop := context.WithCancel(ctx)
	var loops sync.WaitGroup
	for _, loop := range []func(context.Context){e.keepLooking, e.keepStored, e.keepTrimmed, e.followReplacements, e.keepEventsWritten} {
		loops.Go(func() { loop(working) })
	}
	// The answer to a last eviction may still be on its way when the departure ends.
	if e.waitFor(ctx, func() bool { return !e.record.Ended.IsZero() }) && wake.Sleep(ctx, writeInterval) {
		e.pause(ctx, followFor, e.settled)
	}
	stop()
	loops.Wait()
}

func (e *entry) settled() bool {
	for _, p := range e.pods {
		if p.onItsWay() || p.awaitsReplacement(e.now()) {
			return false
		}
	}
	return e.stored == e.version && e.told == e.version && !e.eventsFailing && e.untrimmed == nil
}

// waitFor calls done under the lock until it is true. It reports false if ctx ends first.
func (e *entry) waitFor(ctx context.Context, done func() bool) bool {
	for {
		changed, ok := e.changed.Next(), false
		if e.locked(func() { ok = done() }); ok {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		}
	}
}

// pause is waitFor with a time limit.
func (e *entry) pause(ctx context.Context, longest time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	e.waitFor(ctx, done)
}

// evicting reports whether pods are being signalled just now.
func (e *entry) evicting() (busy bool) {
	e.locked(func() { busy = e.now().Sub(e.signalled) < quietFor })
	return busy
}

func (e *entry) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// note changes the loops' own state, and wakes them.
func (e *entry) note(change func()) {
	e.locked(change)
	e.changed.Fire()
}

// edit changes the record, apart from its pods. The caller holds the lock.
func (e *entry) edit(change func(*Record)) {
	before := e.record
	if change(&e.record); reflect.DeepEqual(before, e.record) {
		return
	}
	e.version++
	// Others act on a new notice, and after the last step the machine may stop.
	if len(e.record.Notices) > len(before.Notices) || before.Finished.IsZero() && !e.record.Finished.IsZero() {
		e.urgent = e.version
	}
	e.changed.Fire()
}

// editPod changes one pod's part of the record. The caller holds the lock.
func (e *entry) editPod(p *Pod, change func()) {
	before := *p
	if change(); *p != before {
		e.version++
		e.changed.Fire()
	}
}

func (e *entry) follow(d *departure.Record) {
	e.locked(func() {
		e.edit(func(r *Record) { r.follow(d) })
		e.noteBlockers(d.Progress.Blockers)
	})
}

// end takes the last state of the departure, how it was closed if it had an outcome, and the one in force now.
func (e *entry) end(d *departure.Record, closed departure.Summary, next *departure.Record, now time.Time) {
	e.locked(func() {
		e.edit(func(r *Record) {
			r.follow(d)
			r.Outcome, r.Reason, r.Ended = closed.Outcome, closed.Reason, stamp(now)
			if next != nil {
				r.Next = next.Cause
			}
		})
	})
}

func (e *entry) keepLooking(ctx context.Context) {
	wake.OnChange(ctx, e.Cache.Changed, func() {
		e.look()
		wake.Sleep(ctx, lookInterval)
	})
}

// look takes in what the watches show.
func (e *entry) look() {
	n, instance := e.Cache.Node(), e.Instance()
	e.locked(func() {
		e.edit(func(r *Record) {
			if n == nil && r.NodeDeleted.IsZero() && r.Ended.IsZero() {
				r.NodeDeleted = e.now()
			}
			// The agent of a new machine that has taken over the Node ends the old one's record.
			if r.Instance.ID == "" || r.Instance.ID == instance.ID {
				r.Instance = fillIn(instance, r.Instance)
			}
			if n != nil {
				r.Instance = fillIn(r.Instance, labelled(n, e.GroupLabel))
			}
		})
		// Read under the lock, the list cannot be older than a pod that has just been signalled.
		if pods, known := e.Cache.Pods(); known && !e.record.DrainStarted.IsZero() {
			e.lookAtPods(pods)
		}
	})
}

// snapshot returns a copy of the whole record, and its version.
func (e *entry) snapshot() (record Record, version int) {
	e.locked(func() {
		record, version = e.record, e.version
		for _, p := range e.pods {
			record.Pods = append(record.Pods, *p)
		}
	})
	slices.SortFunc(record.Pods, comparePods)
	record.Counts, record.Updated = record.count(), e.now()
	return record, version
}

func (e *entry) flush(ctx context.Context) {
	e.look()
	var wanted int
	e.note(func() { wanted, e.urgent, e.flushed = e.version, e.version, e.version })
	e.waitFor(ctx, func() bool { return e.tried >= wanted && e.told >= wanted })
}
