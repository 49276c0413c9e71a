package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// heartbeatEvery is a third of the shortest heartbeat timeout that a hook can have.
const heartbeatEvery = 10 * time.Second

// holdsHook reports whether the group waits, or soon will, for this agent's word.
func (r *run) holdsHook() bool {
	return r.Terminating && r.Policy.ASGHook != "" && !r.record().Hook.Missing
}

// sendHeartbeats keeps the lifecycle hook from timing out, until it is completed or the deadline comes.
// A heartbeat sent before the hook is pending is refused, and does no harm.
func (r *run) sendHeartbeats(ctx context.Context) {
	ctx, cancel := r.clock.by(ctx, r.Deadline)
	defer cancel()
	for r.record().Progress.Steps[departure.StepHook].State == "" {
		err := r.retry(ctx, "send a lifecycle heartbeat", func(ctx context.Context) error {
			_, err := r.Group.Heartbeat(ctx)
			return err
		})
		if errors.Is(err, retry.ErrPermanent) {
			r.Reporter.Event(corev1.EventTypeWarning, "HeartbeatFailed", "The lifecycle hook may time out: "+err.Error())
			r.Describe(func(m *departure.Machine) { m.Hook.Failing = true })
			return
		}
		if !wake.Sleep(ctx, heartbeatEvery) {
			return
		}
	}
}

// completeHook waits until the hook is pending: the metadata can run a whole deregistration delay ahead of it.
func (r *run) completeHook(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, longestDraining+departure.Survival)
	defer cancel()
	return r.retry(ctx, "complete the lifecycle hook", func(ctx context.Context) error {
		done, err := r.Group.Complete(ctx)
		if err == nil && !done {
			return notYet("hook " + r.Policy.ASGHook + " never became pending")
		}
		return err
	})
}

// replace asks the group for a new instance. The fleet slot then stays taken until that one is Ready.
func (r *run) replace(ctx context.Context) error {
	bounded, cancel := r.within(ctx, leastStep, departure.Survival)
	defer cancel()
	holdsSlot := r.record().ToUndo.Slot
	if holdsSlot {
		if err := r.retry(bounded, "hand the fleet slot over", r.Slots.HandOver); err != nil && r.mayGiveUp() {
			return fmt.Errorf("keep the fleet slot for the replacement: %w", err)
		}
	}
	if err := r.retry(bounded, "ask for a replacement", r.Group.Replace); err != nil {
		if holdsSlot {
			r.briefly(ctx, "take the fleet slot back", r.Slots.TakeBack)
		}
		return fmt.Errorf("the Auto Scaling group did not replace the instance: %w", err)
	}
	return nil
}
