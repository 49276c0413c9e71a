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
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	s.background.Go(func() {
		defer cancel()
		s.waitForLatestStart(limited)
	})
	// A protected pod may have arrived during the wait.
	for s.waitForSlot(limited); s.MayGiveUp() && len(s.check.blockers()) > 0; s.waitForSlot(limited) {
		s.giveBack(ctx)
		if err := s.check.waitUntilUnprotected(ctx); err != nil {
			return err
		}
	}
	s.update(func(record *departure.Record) { record.Progress.Leave(s.now()) })
	return waitForNewPlan(ctx)
}

// waitForLatestStart returns when more waiting would make the drain cut a long grace period or override
// a budget. The pods may change, or not be known yet. The policy itself ends the wait once the deadline is near.
func (s slotSteps) waitForLatestStart(ctx context.Context) {
	for ctx.Err() == nil {
		changed := s.check.node.Changed()
		pods, _ := s.check.node.Pods()
		_, leaving := s.rules.Leaving(pods)
		timetable := eviction.NewTimetable(s.Since, s.Deadline, leaving)
		var latest time.Time
		for _, needs := range leaving {
			latest = departure.Earliest(latest, timetable.Times(needs).ForceAt)
		}
		var due <-chan time.Time
		if !latest.IsZero() {
			due = time.After(s.until(latest) - departure.SlotlessWithin/3)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-due:
			return
		}
	}
}

// waitForSlot returns without a slot if ctx ends first.
func (s slotSteps) waitForSlot(ctx context.Context) {
	s.update(func(record *departure.Record) {
		record.ToUndo.Slot = true
		record.Progress.WaitFor(departure.ForSlot)
	})
	slow := time.AfterFunc(shortWait, func() {
		s.reporter.Event(corev1.EventTypeNormal, "WaitingForSlot", "The drain waits for a fleet slot (--max-concurrent)")
	})
	defer slow.Stop()
	_ = fastBackoff.Do(ctx, s.slots.Acquire)
}

func (s slotSteps) renew(ctx context.Context) {
	if !s.waiting() && s.record().ToUndo.Slot {
		_ = s.retry(ctx, "renew the fleet slot", s.slots.Resume)
	}
}

// release frees the slot, unless it was handed over to a replacement.
func (s slotSteps) release(ctx context.Context) error {
	if s.record().ToUndo.Slot {
		s.withShortWait(ctx, "release the fleet slot", func(ctx context.Context) error {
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
