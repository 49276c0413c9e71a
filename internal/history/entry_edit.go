package history

import (
	"context"
	"reflect"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// lookInterval spaces the passes over the node's pods, which change in bursts.
const lookInterval = 100 * time.Millisecond

// edit changes the record, apart from its pods. The caller holds the lock.
func (e *entry) edit(change func(*Record)) {
	before := e.record
	change(&e.record)
	if reflect.DeepEqual(before, e.record) {
		return
	}
	e.version++
	// Others act on a new notice, and after the last step the machine may stop.
	newNotice := len(e.record.Notices) > len(before.Notices)
	justFinished := before.Finished.IsZero() && !e.record.Finished.IsZero()
	if newNotice || justFinished {
		e.lease.urgent = e.version
	}
	e.changed.Fire()
}

// editPod changes one pod's part of the record. The caller holds the lock.
func (e *entry) editPod(p *Pod, change func()) {
	before := *p
	change()
	if *p != before {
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
