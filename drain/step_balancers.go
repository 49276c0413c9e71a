package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// balancerSteps do what the exclusion label and /lb-health do not do by themselves.
type balancerSteps struct {
	*run
	balancers        cloud.Balancers // nil if none is left directly
	lbWait, lbLinger time.Duration
}

func (s balancerSteps) leave(ctx context.Context) (err error) {
	if s.balancers != nil {
		err = s.deregister(ctx)
		if !s.Abrupt {
			err = errors.Join(err, s.waitUntilDrained(ctx))
		}
	}
	return errors.Join(err, s.sleepAfterMark(ctx, s.lbWait))
}

// linger keeps the node forwarding for a load balancer that is slow to notice.
func (s balancerSteps) linger(ctx context.Context) error {
	_, _ = s.result(departure.StepMark), s.result(departure.StepBalancers) // they report their own failures
	return s.sleepAfterMark(ctx, s.lbLinger)
}

func (s balancerSteps) rejoin(ctx context.Context) {
	targets := s.record().ToUndo.Targets
	if len(targets) == 0 {
		return
	}
	register := func(ctx context.Context) error {
		if s.balancers == nil {
			return retry.Permanent(errors.New("the agent now runs without load balancer flags"))
		}
		return s.balancers.Register(ctx, targets)
	}
	s.retryUndo(ctx, "register with the load balancers again", register, func(u *departure.ToUndo) {
		u.Targets = slices.DeleteFunc(u.Targets, func(t departure.Target) bool { return slices.Contains(targets, t) })
	})
}

func (s balancerSteps) deregister(ctx context.Context) error {
	timeout := s.Deadline.Sub(s.leaving)
	if s.Deadline.IsZero() {
		timeout = max(s.lbLinger, minDeregisterTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, max(s.until(s.afterMark(timeout)), minStepTimeout))
	defer cancel()
	// Find leaves out the targets that are draining, so each try takes up only what the last one missed.
	return s.retry(ctx, "leave the load balancers", func(ctx context.Context) error {
		targets, findErr := s.balancers.Find(ctx)
		if len(targets) == 0 {
			return findErr
		}
		if err := s.commit(ctx, func(record *departure.Record) { record.ToUndo.AddTargets(targets) }); err != nil {
			return err
		}
		err := s.balancers.Deregister(ctx, targets)
		if err == nil || findErr != nil && errors.Is(err, retry.ErrPermanent) {
			return findErr
		}
		return err
	})
}

func (s balancerSteps) waitUntilDrained(ctx context.Context) error {
	targets := s.record().ToUndo.Targets
	if len(targets) == 0 {
		return nil
	}
	ctx, cancel := s.withDeadline(ctx, s.afterMark(maxDeregistrationDelay))
	defer cancel()
	return retryAndLog(ctx, s.log, targetPoll, "read the targets' health", func(ctx context.Context) error {
		draining, err := s.balancers.Draining(ctx, targets)
		if draining {
			return notYet("a load balancer was still draining when the time ran out")
		}
		return err
	})
}

// afterMark returns the end of a wait that runs from the mark, cut to fit the deadline.
func (s balancerSteps) afterMark(wait time.Duration) time.Time {
	end := s.markedAt().Add(wait)
	if s.Deadline.IsZero() {
		return end
	}
	return departure.Earliest(end, s.Deadline.Add(-lingerMargin))
}

// sleepAfterMark checks again when it wakes, because a late mark moves the end.
func (s balancerSteps) sleepAfterMark(ctx context.Context, wait time.Duration) error {
	for {
		left := s.until(s.afterMark(wait))
		if left <= 0 || !wake.Sleep(ctx, left) {
			return ctx.Err()
		}
	}
}
