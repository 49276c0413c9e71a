package history

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// writeInterval is the least time between two writes of a record, and so the most that a sudden end of the machine loses.
const writeInterval = 3 * time.Second

// lastWriteTimeout is how long an agent that is told to stop tries to store what it has not yet.
const lastWriteTimeout = time.Second

var backoff = retry.Backoff{First: writeInterval, Max: 4 * writeInterval}

// keepStored writes the record at once, and again whenever it has changed.
func (e *entry) keepStored(ctx context.Context) {
	w := writer{entry: e, leases: e.API.Leases(e.Self.Namespace)}
	pause, failing := backoff.Pauses(), false
	for e.waitFor(ctx, func() bool { return e.lease.stored < e.version }) && ctx.Err() == nil {
		version, err := w.write(ctx)
		if ctx.Err() != nil {
			break
		}
		if err != nil && !failing {
			e.Log.Warn("cannot write the history; the drain goes on without it", "error", err)
		}
		failing = err != nil
		if !failing {
			pause = backoff.Pauses()
		}
		e.note(func() {
			// A write that was refused is tried again only with the next change.
			e.lease.tried = version
			if err == nil || isFinal(err) {
				e.lease.stored = version
			}
		})
		e.waitAtMost(ctx, pause(), func() bool { return e.lease.tried < e.lease.urgent })
	}

	var unstored bool
	e.locked(func() { unstored = e.lease.stored < e.version })
	if unstored && !failing {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTimeout)
		defer cancel()
		_, _ = w.write(ctx) // the record then says that it is unfinished
	}
}

func isFinal(err error) bool {
	return errors.Is(err, retry.ErrPermanent) || kube.IsFinal(err)
}

// writer stores one entry.
type writer struct {
	*entry
	leases kube.Leases
	// last is the Lease as it was last read or written, or nil.
	last *coordinationv1.Lease
	// trimmedAs is the class in which the Lease has been counted against the limits.
	trimmedAs string
}

// write returns the version that it tried to store. It takes one request, unless someone else has written or deleted the Lease.
func (w *writer) write(ctx context.Context) (version int, err error) {
	if w.TTL == 0 {
		w.locked(func() { version = w.version })
		return version, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	for range 3 {
		var record Record
		record, version = w.snapshot()
		var again bool
		again, err = w.put(ctx, record)
		if !again {
			break
		}
	}
	w.OnWrite(err == nil)
	return version, err
}

func (w *writer) put(ctx context.Context, record Record) (again bool, err error) {
	lease, err := record.Lease(w.TTL)
	if err != nil {
		return false, retry.Permanent(err)
	}
	var written *coordinationv1.Lease
	if w.last == nil {
		written, err = w.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease.ResourceVersion = w.last.ResourceVersion
		written, err = w.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	switch {
	case err == nil:
		if class := record.class(); w.trimmedAs != class || w.last != nil && w.last.UID != written.UID {
			w.trimmedAs = class
			w.note(func() { w.lease.untrimmed = written })
		}
		w.last = written
	case apierrors.IsNotFound(err) && w.last != nil:
		w.last, w.trimmedAs = nil, ""
		return true, err
	case apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err):
		if failure := w.resume(ctx, lease.Name); failure != nil {
			return false, failure
		}
		return true, err
	}
	return false, err
}

// resume takes in the record that an earlier agent stored. One that this release cannot read is left as it is.
func (w *writer) resume(ctx context.Context, name string) error {
	lease, err := w.leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		w.last, w.trimmedAs = nil, ""
		return nil
	}
	if err != nil {
		return err
	}
	stored, err := Read(lease)
	if err != nil {
		return retry.Permanent(err)
	}
	w.last = lease
	w.note(func() {
		w.version++
		w.record.resume(stored)
		for _, pod := range stored.Pods {
			if p := w.pods[pod.ID]; p != nil {
				p.resume(pod)
			} else {
				w.pods[pod.ID] = &pod
			}
		}
	})
	w.look()
	return nil
}

// keepTrimmed holds the history to its limits. It waits first, to stay out of the way of the first evictions.
func (e *entry) keepTrimmed(ctx context.Context) {
	var added *coordinationv1.Lease
	for e.waitFor(ctx, func() bool { added = e.lease.untrimmed; return added != nil }) && ctx.Err() == nil {
		e.waitAtMost(ctx, writeInterval, func() bool { return e.flushed > 0 })
		err := backoff.Do(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
			defer cancel()
			err := trim(ctx, e.API.Leases(e.Self.Namespace), added)
			if isFinal(err) {
				return retry.Permanent(err)
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			e.Log.Warn("cannot delete old records from the history", "error", err)
		}
		e.note(func() {
			if e.lease.untrimmed == added {
				e.lease.untrimmed = nil
			}
		})
	}
}
