package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// lingerMargin is kept before a deadline for stopping the kubelet and deleting the Node.
	lingerMargin = 15 * time.Second
	// leastDeregistering is how long AWS is tried without a deadline, however short --lb-linger is.
	leastDeregistering = time.Minute
	// longestDraining is the most that a target group's deregistration delay can be.
	longestDraining = time.Hour
	drainingPoll    = 5 * time.Second
)

var errNoBalancerFlags = fmt.Errorf("the agent now runs without load balancer flags (%w)", retry.ErrPermanent)

// markedAt is when the balancers could first learn that the node is leaving.
func (r *run) markedAt() time.Time {
	if marked := r.record().Progress.Marked; !marked.IsZero() {
		return marked
	}
	return r.leaving
}

// afterMark returns the end of a wait that runs from the mark, cut to fit the deadline.
func (r *run) afterMark(wait time.Duration) time.Time {
	end := r.markedAt().Add(wait)
	if r.Deadline.IsZero() {
		return end
	}
	return departure.Earliest(end, r.Deadline.Add(-lingerMargin))
}

// sleepAfterMark looks again when it wakes, because a mark that was late moves the end.
func (r *run) sleepAfterMark(ctx context.Context, wait time.Duration) error {
	for {
		left := r.clock.until(r.afterMark(wait))
		if left <= 0 || !wake.Sleep(ctx, left) {
			return ctx.Err()
		}
	}
}

// leaveBalancers is the part of step 2 that the label and /lb-health do not do by themselves.
func (r *run) leaveBalancers(ctx context.Context) (err error) {
	if r.Balancers != nil {
		err = r.deregister(ctx)
		if !r.Abrupt {
			err = errors.Join(err, r.awaitDrained(ctx))
		}
	}
	return errors.Join(err, r.sleepAfterMark(ctx, r.BalancerWait))
}

func (r *run) deregister(ctx context.Context) error {
	patience := r.Deadline.Sub(r.leaving)
	if r.Deadline.IsZero() {
		patience = max(r.Linger, leastDeregistering)
	}
	ctx, cancel := context.WithTimeout(ctx, max(r.clock.until(r.afterMark(patience)), leastStep))
	defer cancel()
	// Find leaves out the targets that are draining, so each try takes up only what the last one missed.
	return r.retry(ctx, "leave the load balancers", func(ctx context.Context) error {
		targets, findErr := r.Balancers.Find(ctx)
		if len(targets) == 0 {
			return findErr
		}
		if err := r.commit(ctx, func(record *departure.Record) { owe(&record.ToUndo, targets) }); err != nil {
			return err
		}
		err := r.Balancers.Deregister(ctx, targets)
		if err == nil || findErr != nil && errors.Is(err, retry.ErrPermanent) {
			return findErr
		}
		return err
	})
}

func (r *run) awaitDrained(ctx context.Context) error {
	targets := r.record().ToUndo.Targets
	if len(targets) == 0 {
		return nil
	}
	ctx, cancel := r.clock.by(ctx, r.afterMark(longestDraining))
	defer cancel()
	return r.Controller.retry(ctx, drainingPoll, "read the targets' health", func(ctx context.Context) error {
		draining, err := r.Balancers.Draining(ctx, targets)
		if draining {
			return notYet("a load balancer was still draining when the time ran out")
		}
		return err
	})
}

// linger keeps the node forwarding for a balancer that is slow to notice.
func (r *run) linger(ctx context.Context, leftBalancers <-chan struct{}) error {
	select {
	case <-leftBalancers:
	case <-ctx.Done():
	}
	return r.sleepAfterMark(ctx, r.Linger)
}
