package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// A workload takes seconds or minutes to start, and each look costs a few requests.
var workloadPoll = retry.Backoff{First: time.Second, Max: 5 * time.Second, Jitter: 0.25}

// confirmSteps stand between a drain, which can be undone, and what cannot be: a replacement, a reboot, or the next node's turn.
type confirmSteps struct {
	*run
	recovery recoveryChecker
	pods     podSteps
	slot     slotSteps
	timeout  time.Duration
}

// noteWorkloads comes before the evictions, because afterwards nothing says whose pods were here.
func (s confirmSteps) noteWorkloads(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	var carried []departure.Workload
	err := s.retry(ctx, "read the node's workloads", func(ctx context.Context) error {
		pods, err := s.pods.node.RefreshPods(ctx)
		if err == nil {
			carried, err = s.recovery.Note(ctx, pods)
		}
		if kube.IsRefusal(err) {
			return retry.Permanent(err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the node's workloads could not be read: %w", err)
	}
	return s.commit(ctx, func(record *departure.Record) {
		record.Progress.Workloads = recovery.Merge(record.Progress.Workloads, carried)
	})
}

// wait looks at the workloads and the node again after a pause, which may have lasted for days.
func (s confirmSteps) wait(ctx context.Context) error {
	if !s.MayGiveUp() || s.Rebooted || s.record().Irreversible() {
		return nil
	}
	defer s.waitFor("", "")
	for {
		if err := s.waitUntilMoved(ctx, func(detail string) { s.waitFor(departure.ForWorkloads, detail) }); err != nil {
			return err
		}
		if err := s.waitForLatePods(ctx); err != nil || !s.paused(ctx) {
			return err
		}
		s.waitFor(departure.ForPause, "")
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
	paused, err := s.slot.slots.Paused(ctx)
	if err != nil && s.record().Progress.Waiting != departure.ForPause && s.cancelled() == nil {
		s.log.Warn("cannot tell whether the fleet is paused; waiting as if it were", "error", err)
	}
	return paused || err != nil
}

// waitUntilMoved waits until the pods that could move have available successors.
func (s confirmSteps) waitUntilMoved(ctx context.Context, onWait func(detail string)) error {
	carried := s.record().Progress.Carried()
	if s.AllowDowntime {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout, created, back := time.AfterFunc(s.timeout, cancel), podsSeen{}, podsSeen{}
	defer timeout.Stop()
	err := retryAndLog(ctx, s.log, workloadPoll, "read the node's workloads", func(ctx context.Context) error {
		err := s.recovery.Moved(ctx, carried, s.Action)
		if isNotYet(err) {
			onWait(err.Error())
		}
		// Another node may be moving the same workload's pods one by one, even those that have just moved.
		// Each that is created or comes back starts the time again. A look may miss the moment in which the workload is whole.
		if short, is := errors.AsType[recovery.Short](err); is {
			if isNew, isBack := created.add(short, short.Successors), back.add(short, short.Back); isNew || isBack {
				timeout.Reset(s.timeout)
			}
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case isNotYet(err):
		err = fmt.Errorf("its workloads are not ready elsewhere after %s: %w", s.timeout, err)
	default:
		err = fmt.Errorf("cannot tell whether its workloads are ready elsewhere: %w", err)
	}
	return eviction.Held{Err: err, WayOut: eviction.AllowDowntime}
}

type podsSeen map[workload.Ref]sets.Set[types.UID]

// add reports whether one of the pods is new, until there have been more than two moves of all would explain.
func (seen podsSeen) add(of recovery.Short, pods []types.UID) bool {
	before := seen[of.Workload]
	all := before.Union(sets.New(pods...))
	seen[of.Workload] = all
	return len(all) > len(before) && len(all) <= 2*of.Wanted
}

// releaseOnceMoved makes the next node wait, and not the person who asked for this one. The node stays up, so there is nothing to halt.
func (s confirmSteps) releaseOnceMoved(ctx context.Context) {
	if !s.record().ToUndo.Slot {
		return
	}
	if err := s.waitUntilMoved(ctx, func(string) {}); err != nil && ctx.Err() == nil {
		s.reporter.Event(corev1.EventTypeWarning, "NotRecovered", "The node is drained, but "+err.Error())
	}
	if ctx.Err() == nil {
		_ = s.slot.release(ctx)
	}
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
