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
	"github.com/nodesteward/nodesteward/internal/retry"
)

// slotSteps limit how many nodes of the fleet drain at once.
type slotSteps struct {
	*run
	slots      slots
	check      checkStep
	groupLabel string
}

// acquire ends the drain if its roll is halted.
func (s slotSteps) acquire(ctx context.Context) error {
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	s.background.Go(func() {
		defer cancel()
		s.waitForLatestStart(limited)
	})
	// A protected pod may have arrived during the wait.
	halted := s.waitForSlot(limited)
	for ; halted == nil && s.MayGiveUp() && len(s.check.everything(ctx).blockers) > 0; halted = s.waitForSlot(limited) {
		s.giveBack(ctx)
		if err := s.check.waitWhile(ctx, s.check.everything); err != nil {
			return err
		}
	}
	if halted == nil {
		return nil
	}
	s.update(func(record *departure.Record) {
		record.Progress.Outcome, record.Progress.Reason = departure.Cancelled, halted.Error()
	})
	return waitForNewPlan(ctx)
}

// leaveQueue changes the run's key, so a new run takes the steps that follow.
func (s slotSteps) leaveQueue(ctx context.Context) error {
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
	claim := fleet.Claim{Pausable: s.MayGiveUp(), OnWait: s.waitFor}
	// The failure that has made a machine surplus has also halted its group.
	if s.Automatic() && s.Action.ReplacesOrReboots() && s.Cause != departure.Surplus {
		claim.Group = new(s.group())
	}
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

func (s slotSteps) group() fleet.Group {
	if n := s.check.node.Node(); n != nil {
		return fleet.GroupOf(n, cmp.Or(s.GroupLabel, s.groupLabel))
	}
	return fleet.Group{}
}

// handOver keeps the slot taken while the machine is away. Only a drain that has a deadline goes on without one.
func (s slotSteps) handOver(ctx context.Context) error {
	if !s.MayGiveUp() && !s.record().ToUndo.Slot {
		return nil
	}
	err := s.retry(ctx, "hand the fleet slot over", s.tryHandOver)
	if err != nil && s.MayGiveUp() {
		return fmt.Errorf("the machine stays up: %w", err)
	}
	return nil
}

func (s slotSteps) tryHandOver(ctx context.Context) error {
	record := s.record()
	to := fleet.Successor{
		Group: s.group(), Reboot: s.Action == departure.Reboot, BootID: record.BootID,
		Carried: record.Progress.Carried(), Settle: s.Settle, Timeout: s.ReadyTimeout,
	}
	if record.HasLaunched() {
		to.Node, to.Launched = record.ToUndo.Launch.Node, launched(record.ToUndo.Launch)
	}
	if s.Request == "" {
		to.Automatic, to.Timeout = true, departure.Duration(s.policy.ReadyTimeout)
	}
	err := s.slots.HandOver(ctx, to)
	if errors.Is(err, fleet.ErrNoSlot) || errors.As(err, new(fleet.Halted)) {
		return retry.Permanent(err)
	}
	return err
}

// whileAllowed checks the slot and the pause before each try of a call that cannot be undone.
func (s slotSteps) whileAllowed(call func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !s.MayGiveUp() {
			return call(ctx)
		}
		if err := s.tryHandOver(ctx); err != nil {
			return err
		}
		if paused, err := s.slots.Paused(ctx); paused || err != nil {
			return cmp.Or[error](err, notYet("the fleet is paused"))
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
// What would follow a node that failed is halted first, or it would take the slot.
func (s slotSteps) giveBack(ctx context.Context) {
	if toUndo := s.record().ToUndo; toUndo.Halt != "" || toUndo.Failure != nil {
		failure := *cmp.Or(toUndo.Failure, &departure.Failure{Reason: "it gave up its drain"})
		halt := func(ctx context.Context) error { return s.slots.Halt(ctx, toUndo.Halt, s.group(), failure) }
		s.retryUndo(ctx, "halt the roll", halt, func(u *departure.ToUndo) { u.Halt, u.Failure = "", nil })
	}
	if s.record().ToUndo.Slot {
		s.waitUntilRecovered(ctx)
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

// waitUntilRecovered keeps the slot of a node that has rebooted, until all that it carried is back or the time for that is over.
func (s slotSteps) waitUntilRecovered(ctx context.Context) {
	defer s.update(func(record *departure.Record) {
		if record.Progress.Waiting == departure.ForWorkloads {
			record.Progress.WaitFor("")
		}
	})
	_ = retryAndLog(ctx, s.log, workloadPoll, "check what the node carried", func(ctx context.Context) error {
		n := s.check.node.Node()
		if n == nil {
			return nil
		}
		var failed fleet.NotRecovered
		err := s.slots.CheckReboot(ctx, n)
		if errors.As(err, &failed) {
			s.reportNotRecovered(failed.Reason)
			return nil
		}
		if isNotYet(err) {
			s.waitFor(departure.ForWorkloads, err.Error())
		}
		return err
	})
}

// reportNotRecovered adds the reason to the reboot's outcome, where the command that asked for it looks.
func (s slotSteps) reportNotRecovered(reason string) {
	s.store.edit(func(state *departure.State) bool {
		if last := &state.Past.Last; last.Action == departure.Reboot && last.Outcome == departure.Drained && last.Reason == "" {
			last.Reason = reason
			s.reporter.Event(corev1.EventTypeWarning, "NotRecovered", "The node has rebooted, but "+reason)
		}
		return true
	})
}
