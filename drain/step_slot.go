package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

// slotSteps limit how many nodes of the fleet drain at once.
type slotSteps struct {
	*run
	slots slots
	check checkStep
}

// acquire ends the wait. That changes the run's key, so a new run takes the steps that follow.
func (s slotSteps) acquire(ctx context.Context) error {
	if !s.waiting() {
		return nil
	}
	limited, cancel := s.withDeadline(ctx, s.latestStart())
	defer cancel()
	// After a long wait for the slot, the check that came before it is out of date.
	for s.waitForSlot(limited) && s.mayGiveUp() && len(s.check.blockers(ctx, nil)) > 0 {
		_ = s.release(ctx)
		if err := s.check.waitUntilUnblocked(ctx); err != nil {
			return err
		}
	}
	s.update(func(record *departure.Record) { record.Progress.Leave(s.now()) })
	return waitForNewPlan(ctx)
}

// latestStart is when more waiting would make the drain override the budget of a pod with a long
// grace period. Zero means never. The policy itself ends the wait once the deadline is near.
func (s slotSteps) latestStart() (latest time.Time) {
	if s.Deadline.IsZero() {
		return latest
	}
	pods, _ := s.check.node.Pods()
	_, leaving := s.rules.Leaving(pods)
	timetable := eviction.NewTimetable(s.Since, s.Deadline, leaving)
	for _, needs := range leaving {
		latest = departure.Earliest(latest, timetable.Times(needs).ForceAt.Add(-departure.SlotlessWithin/3))
	}
	return latest
}

// waitForSlot reports whether it had to wait. If ctx ends first, the drain goes on without a slot.
func (s slotSteps) waitForSlot(ctx context.Context) (waited bool) {
	s.update(func(record *departure.Record) {
		record.ToUndo.Slot = true
		record.Progress.WaitFor(departure.ForSlot)
	})
	slow := time.AfterFunc(shortTimeout, func() {
		s.reporter.Event(corev1.EventTypeNormal, "WaitingForSlot", "The drain waits for a fleet slot (--max-concurrent)")
	})
	_ = fastBackoff.Do(ctx, s.slots.Acquire)
	return !slow.Stop()
}

func (s slotSteps) renew(ctx context.Context) {
	if !s.waiting() && s.record().ToUndo.Slot {
		_ = s.retry(ctx, "renew the fleet slot", s.slots.Resume)
	}
}

// release frees the slot, unless it was handed over to a replacement.
func (s slotSteps) release(ctx context.Context) error {
	if s.record().ToUndo.Slot {
		s.withShortTimeout(ctx, "release the fleet slot", func(ctx context.Context) error {
			err := s.slots.Release(ctx)
			s.update(func(record *departure.Record) { record.ToUndo.Slot = err != nil })
			return err
		})
	}
	return nil
}

// giveBack frees the slot of a node that returns to service, even if it was handed over.
func (s slotSteps) giveBack(ctx context.Context) {
	if !s.record().ToUndo.Slot {
		return
	}
	release := func(ctx context.Context) error {
		if err := s.slots.UndoHandOver(ctx); err != nil {
			return err
		}
		return s.slots.Release(ctx)
	}
	s.retryUndo(ctx, "release the fleet slot", release, func(u *departure.ToUndo) { u.Slot = false })
}
