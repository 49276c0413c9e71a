package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// A workload takes seconds or minutes to start, and each look costs two requests for it.
var workloadPoll = retry.Backoff{First: time.Second, Max: 10 * time.Second, Jitter: 0.25}

// confirmSteps stand between a drain, which can be undone, and a replacement or reboot, which cannot.
type confirmSteps struct {
	*run
	workloads movedWorkloads
	pods      podSteps
	slots     slots
	timeout   time.Duration
}

// noteWorkloads comes before the evictions, because afterwards nothing says whose pods were here.
func (s confirmSteps) noteWorkloads(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, departure.Survival)
	defer cancel()
	var movable []departure.Workload
	err := s.retry(ctx, "read the node's workloads", func(ctx context.Context) error {
		pods, err := s.pods.node.RefreshPods(ctx)
		if err == nil {
			leaving, _ := s.rules.Leaving(pods)
			movable, err = s.workloads.Movable(ctx, leaving)
		}
		if refused(err) {
			return retry.Permanent(err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the node's workloads could not be read: %w", err)
	}
	return s.commit(ctx, func(record *departure.Record) {
		// An earlier run may have noted them, and evicted some since.
		if len(record.Progress.Workloads) == 0 {
			record.Progress.Workloads = movable
		}
	})
}

// wait looks at the workloads and the node again after a pause, which may have lasted for days.
func (s confirmSteps) wait(ctx context.Context) error {
	if !s.MayGiveUp() || s.Rebooted || s.record().Irreversible() {
		return nil
	}
	defer s.waitFor("")
	for {
		if err := s.waitForWorkloads(ctx); err != nil {
			return err
		}
		if err := s.waitForLatePods(ctx); err != nil || !s.paused(ctx) {
			return err
		}
		s.waitFor(departure.ForPause)
		for pause := slowBackoff.Pauses(); wake.Sleep(ctx, pause()) && s.paused(ctx); {
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// waitForLatePods gives a pod that has come past the cordon since the evictions the time that the others had.
func (s confirmSteps) waitForLatePods(ctx context.Context) error {
	s.update(func(record *departure.Record) {
		record.Progress.WaitFor("")
		s.startTimeout(&record.Progress)
	})
	return s.pods.waitUntilGone(ctx)
}

// paused is also true if the pause cannot be read.
func (s confirmSteps) paused(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	paused, err := s.slots.Paused(ctx)
	if err != nil && s.record().Progress.Waiting != departure.ForPause && s.cancelled() == nil {
		s.log.Warn("cannot tell whether the fleet is paused; waiting as if it were", "error", err)
	}
	return paused || err != nil
}

func (s confirmSteps) waitForWorkloads(ctx context.Context) error {
	left := s.record().Progress.Workloads
	if !s.ChecksWorkloads() || len(left) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := retryAndLog(ctx, s.log, workloadPoll, "read the node's workloads", func(ctx context.Context) error {
		short, detail, err := s.workloads.NotBack(ctx, left)
		if err != nil || len(short) == 0 {
			return err
		}
		left = short
		s.waitFor(departure.ForWorkloads)
		return notYet(eviction.FirstFew(detail))
	})
	if errors.As(err, new(notYet)) {
		return fmt.Errorf("its workloads are not ready elsewhere after %s (%w)", s.timeout, err)
	} else if err != nil {
		return fmt.Errorf("cannot tell whether its workloads are ready elsewhere: %w", err)
	}
	return nil
}

// giveUpIfStillUp ends with the run, when the group's termination arrives as a notice or the host goes down.
func (s confirmSteps) giveUpIfStillUp(ctx context.Context) {
	finished := departure.Earliest(s.record().Progress.Finished, s.now())
	if !s.Action.ReplacesOrReboots() || !s.Voluntary || s.Rebooted || !wake.Sleep(ctx, s.until(finished.Add(s.policy.DrainTimeout))) {
		return
	}
	if s.Action == departure.Replace {
		s.conclude(departure.GaveUp, "the group agreed to replace the instance, but has not terminated it")
	} else {
		s.conclude(departure.GaveUp, "the host agreed to reboot, but the Node shows no new boot")
	}
}
