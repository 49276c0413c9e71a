package drain

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// stayInService undoes what the record owes, now and whenever more is inherited.
// The marks on the Node need no step: they follow the record.
func (r *run) stayInService(ctx context.Context) {
	for ctx.Err() == nil {
		changed := r.journal.changed.Next()
		if !r.record().ToUndo.Nothing() {
			r.undo(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

// undo takes back what was done away from the Node. No part waits for another.
func (r *run) undo(ctx context.Context) {
	var parts sync.WaitGroup
	parts.Go(func() { r.restartKubelet(ctx) })
	parts.Go(func() { r.rejoinBalancers(ctx) })
	parts.Go(func() { r.returnSlot(ctx) })
	parts.Wait()
}

// repay retries a call that undoes something, then strikes it from the record. A call that can
// never work is struck too, with an Event, so that the record ends.
func (r *run) repay(ctx context.Context, what string, call func(context.Context) error, strike func(*departure.ToUndo)) {
	if err := r.Controller.retry(ctx, slowRetries, what, call); ctx.Err() != nil {
		return
	} else if err != nil {
		r.Reporter.Event(corev1.EventTypeWarning, "UndoFailed", "Cannot "+what+": "+err.Error())
	}
	r.update(func(record *departure.Record) { strike(&record.ToUndo) })
}

func (r *run) restartKubelet(ctx context.Context) {
	if r.record().ToUndo.Kubelet {
		r.repay(ctx, "start the kubelet", r.Host.StartKubelet, func(owes *departure.ToUndo) { owes.Kubelet = false })
	}
}

func (r *run) rejoinBalancers(ctx context.Context) {
	targets := r.record().ToUndo.Targets
	if len(targets) == 0 {
		return
	}
	register := func(ctx context.Context) error {
		if r.Balancers == nil {
			return errNoBalancerFlags
		}
		return r.Balancers.Register(ctx, targets)
	}
	r.repay(ctx, "register with the load balancers again", register, func(owes *departure.ToUndo) {
		owes.Targets = slices.DeleteFunc(owes.Targets, func(t departure.Target) bool { return slices.Contains(targets, t) })
	})
}

func (r *run) returnSlot(ctx context.Context) {
	if !r.record().ToUndo.Slot {
		return
	}
	release := func(ctx context.Context) error {
		if err := r.Slots.TakeBack(ctx); err != nil {
			return err
		}
		return r.Slots.Release(ctx)
	}
	r.repay(ctx, "release the fleet slot", release, func(owes *departure.ToUndo) { owes.Slot = false })
}

// releaseSlot frees the slot of a node that is not going back into service. One that was handed over stays taken.
func (r *run) releaseSlot(ctx context.Context) error {
	if !r.record().ToUndo.Slot {
		return nil
	}
	if err := r.Slots.Release(ctx); err != nil {
		return err
	}
	r.update(func(record *departure.Record) { record.ToUndo.Slot = false })
	return nil
}
