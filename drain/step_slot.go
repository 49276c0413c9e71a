package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/node"
)

// slotSteps limit how many nodes of the fleet drain at once.
type slotSteps struct {
	*run
	slots      slots
	check      checkStep
	groupLabel string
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
	halted := s.waitForSlot(limited)
	for ; halted == nil && s.MayGiveUp() && len(s.check.blockers()) > 0; halted = s.waitForSlot(limited) {
		s.giveBack(ctx)
		if err := s.check.waitUntilUnprotected(ctx); err != nil {
			return err
		}
	}
	s.update(func(record *departure.Record) {
		if p := &record.Progress; halted != nil {
			p.Outcome, p.Reason = departure.Cancelled, halted.Error()
		} else {
			p.Leave(s.now())
		}
	})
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

// waitForSlot returns without a slot if ctx ends first, and with an error if the drain's roll is halted.
func (s slotSteps) waitForSlot(ctx context.Context) (halted error) {
	s.update(func(record *departure.Record) {
		record.ToUndo.Slot = true
		record.Progress.WaitFor(departure.ForSlot)
	})
	slow := time.AfterFunc(shortWait, func() {
		if s.record().Progress.Waiting == departure.ForSlot {
			s.reporter.Event(corev1.EventTypeNormal, "WaitingForSlot", "The drain waits for a fleet slot (--max-concurrent)")
		}
	})
	defer slow.Stop()
	claim := fleet.Claim{Pausable: s.MayGiveUp(), OnWait: func(paused bool) {
		if paused {
			s.waitFor(departure.ForPause)
		} else {
			s.waitFor(departure.ForSlot)
		}
	}}
	if s.InRoll() && s.MayGiveUp() {
		claim.Roll, claim.RollLimit = s.Request, s.RollLimit
	}
	_ = fastBackoff.Do(ctx, func(ctx context.Context) error {
		err := s.slots.Acquire(ctx, claim)
		if errors.As(err, new(fleet.Halted)) {
			halted, err = err, nil
		}
		return err
	})
	return halted
}

// handOver keeps the slot taken while the machine is away. A drain that cannot give up goes on without.
func (s slotSteps) handOver(ctx context.Context) error {
	if !s.record().ToUndo.Slot {
		return nil
	}
	to := fleet.Successor{Reboot: s.Action == departure.Reboot, Timeout: s.ReadyTimeout}
	if n := s.check.node.Node(); n != nil {
		to.GroupLabel = node.GroupLabel(n, cmp.Or(s.GroupLabel, s.groupLabel))
		to.Group = n.Labels[to.GroupLabel]
	}
	err := s.retry(ctx, "hand the fleet slot over", func(ctx context.Context) error { return s.slots.HandOver(ctx, to) })
	if err != nil && s.MayGiveUp() {
		return fmt.Errorf("keep the fleet slot while the machine is away: %w", err)
	}
	return nil
}

// unlessPaused reads the pause before each try of a call that cannot be undone.
func (s slotSteps) unlessPaused(call func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if s.MayGiveUp() {
			if paused, err := s.slots.Paused(ctx); paused || err != nil {
				return cmp.Or[error](err, notYet("the fleet is paused"))
			}
		}
		return call(ctx)
	}
}

func (s slotSteps) undoHandOver(ctx context.Context) {
	if s.record().ToUndo.Slot {
		s.withShortWait(ctx, "take the fleet slot back", s.slots.UndoHandOver)
	}
}

func (s slotSteps) renew(ctx context.Context) {
	if !s.waiting() && s.record().ToUndo.Slot {
		_ = s.retry(ctx, "renew the fleet slot", s.slots.Resume)
	}
}

// release frees the slot, unless it was handed over. The note of that one stays, for a node that returns to service.
func (s slotSteps) release(ctx context.Context) error {
	if s.record().ToUndo.Slot {
		s.withShortWait(ctx, "release the fleet slot", func(ctx context.Context) error {
			err := s.slots.Release(ctx)
			s.update(func(record *departure.Record) { record.ToUndo.Slot = err != nil })
			if errors.Is(err, fleet.ErrHandedOver) {
				return nil
			}
			return err
		})
	}
	return nil
}

// giveBack frees the slot of a node that returns to service, even if it was handed over.
// A roll that failed here is halted first, or its next node would take the slot.
func (s slotSteps) giveBack(ctx context.Context) {
	if roll := s.record().ToUndo.Halt; roll != "" {
		halt := func(ctx context.Context) error { return s.slots.Halt(ctx, roll) }
		s.retryUndo(ctx, "halt the roll", halt, func(u *departure.ToUndo) { u.Halt = "" })
	}
	if !s.record().ToUndo.Slot || ctx.Err() != nil {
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
