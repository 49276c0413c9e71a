package history

import (
	"context"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// followFor is how long the agent looks out for a pod's replacement, and works on a departure that has ended.
	followFor = 10 * time.Minute
	// quietFor is how long after the last signal Events and watches wait, so that they compete with no eviction.
	quietFor = time.Second
)

// entry is one departure's record in memory. The loops that run starts keep it current and store it, and none waits for another.
// entry_edit.go has what changes the record, and entry_wait.go how the loops wait.
type entry struct {
	*Recorder
	started time.Time
	changed wake.Signal

	mu sync.Mutex
	// record has no pods. They are in pods, by ID.
	record Record
	pods   map[string]*Pod
	uids   map[string]types.UID
	// signalled is when the agent last evicted or deleted a pod.
	signalled time.Time
	// version counts the changes of record and pods. lease and events say up to which version each loop has come.
	version int
	// flushed is the version at the last flush. Up to it, no Event may wait.
	flushed int
	lease   leaseProgress
	events  eventProgress
}

// leaseProgress is how far keepStored and keepTrimmed have come.
type leaseProgress struct {
	// urgent is the last version that must not wait for writeInterval.
	urgent int
	// tried is the last version whose write has returned, and stored the last that needs no other try.
	tried, stored int
	// untrimmed is the Lease, from when it is added to a shard until that shard has been trimmed.
	untrimmed *coordinationv1.Lease
}

// eventProgress is how far keepEventsWritten has come.
type eventProgress struct {
	// tried is the last version whose Events have all been tried.
	tried int
	// failing is set while one has to be tried again.
	failing bool
}

func newEntry(r *Recorder, d *departure.Record) *entry {
	e := &entry{
		Recorder: r, started: d.Started, record: Record{Node: r.NodeName}, version: 1,
		pods: map[string]*Pod{}, uids: map[string]types.UID{},
	}
	e.record.follow(d)
	return e
}

// run returns when the departure has ended and nothing is left to do for it, or when ctx ends.
func (e *entry) run(ctx context.Context) {
	e.look()
	working, stop := context.WithCancel(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { e.keepLooking(working) })
	loops.Go(func() { e.keepStored(working) })
	loops.Go(func() { e.keepTrimmed(working) })
	loops.Go(func() { e.followReplacements(working) })
	loops.Go(func() { e.keepEventsWritten(working) })

	// The answer to a last eviction may still be on its way when the departure ends.
	if e.waitFor(ctx, e.ended) && wake.Sleep(ctx, writeInterval) {
		e.waitAtMost(ctx, followFor, e.settled)
	}
	stop()
	loops.Wait()
}

// ended reports whether the departure is over. The caller holds the lock.
func (e *entry) ended() bool { return !e.record.Ended.IsZero() }

// settled reports whether no loop has work left. The caller holds the lock.
func (e *entry) settled() bool {
	for _, p := range e.pods {
		if p.onItsWay() || p.awaitsReplacement(e.now()) {
			return false
		}
	}
	leaseDone := e.lease.stored == e.version && e.lease.untrimmed == nil
	eventsDone := e.events.tried == e.version && !e.events.failing
	return leaseDone && eventsDone
}

// evicting reports whether pods are being signalled just now.
func (e *entry) evicting() (busy bool) {
	e.locked(func() { busy = e.now().Sub(e.signalled) < quietFor })
	return busy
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
	record.Counts, record.Harm, record.Updated = record.count(), HarmOf(DamageOf(record.Pods)), e.now()
	return record, version
}

// flush returns once the Lease and the Events have been tried for all that has happened so far.
func (e *entry) flush(ctx context.Context) {
	e.look()
	var wanted int
	e.note(func() {
		wanted = e.version
		e.lease.urgent, e.flushed = wanted, wanted
	})
	e.waitFor(ctx, func() bool { return e.lease.tried >= wanted && e.events.tried >= wanted })
}
