package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// run is one attempt at one plan. It gives every step the plan, the record and the clock.
type run struct {
	runKey
	*clock
	policy            departure.Policy
	beforeStopTimeout time.Duration
	launchFirst       bool
	rules             eviction.Rules
	store             *store
	reporter          reporter
	log               *slog.Logger

	// cancelled returns an error once the plan has changed or the agent is stopping.
	cancelled  func() error
	results    map[departure.Step]func() error
	background sync.WaitGroup
}

func (c *Controller) newRun(ctx context.Context, key runKey) *run {
	return &run{
		runKey: key, clock: &c.clock, policy: c.Policy, beforeStopTimeout: c.BeforeStopTimeout,
		launchFirst: c.LaunchFirst && c.Launcher != nil,
		rules:       eviction.Rules{Plan: key.Plan, Self: c.Self, Promised: c.Promises.Promised},
		store:       &c.store, reporter: c.Reporter, log: c.Log,
		cancelled: ctx.Err, results: map[departure.Step]func() error{},
	}
}

// waiting reports whether the drain has yet to mark the Node.
func (r *run) waiting() bool { return r.leaving.IsZero() }

// begin prepares the record for this run, and reports whether an earlier run has taken every step.
func (r *run) begin() (finished bool) {
	if r.waiting() {
		return false
	}
	r.update(func(record *departure.Record) {
		p := &record.Progress
		r.startTimeout(p)
		finished = !p.Finished.IsZero()
		if !finished {
			p.Changes |= departure.NewRun
			forgetOutdated(p)
		}
	})
	return finished
}

// record returns a copy of the record. It is empty if the departure has ended, and the run with it.
func (r *run) record() *departure.Record {
	if record := r.store.read().Record; record != nil {
		return record
	}
	return &departure.Record{}
}

func (r *run) done(step departure.Step) bool {
	return r.record().Progress.Steps[step].State == departure.Done
}

// update changes the record, unless the run has been cancelled.
func (r *run) update(change func(*departure.Record)) {
	r.store.edit(func(state *departure.State) bool {
		if r.cancelled() != nil {
			return false
		}
		// The first stopped daemon changes the taint, which must land before its DaemonSet makes another pod.
		none := len(state.Record.Progress.StoppedDaemons) == 0
		change(state.Record)
		return none && len(state.Record.Progress.StoppedDaemons) > 0
	})
}

// waitFor shows what the drain waits for, and the detail if there is one. A pause and a halt get an Event, because they may need a person.
func (r *run) waitFor(wait departure.Wait, detail string) {
	r.update(func(record *departure.Record) {
		if wait == departure.ForPause && record.Progress.Waiting != wait {
			r.reporter.Event(corev1.EventTypeNormal, "Paused", "The drain waits until the fleet is resumed")
		}
		if wait == departure.ForHalt && record.Progress.Waiting != wait {
			r.reporter.Event(corev1.EventTypeWarning, "Halted", "The drain does not start: "+detail)
		}
		record.Progress.WaitFor(wait)
		if detail != "" {
			record.Progress.Blockers = []departure.Blocker{{Pod: wholeNode, Reason: fmt.Sprintf("%.600s", detail)}}
		}
	})
}

// commit stores a change before the call that it describes. An API server that is down does not
// hold that call back, so the only error is that the run has been cancelled.
func (r *run) commit(ctx context.Context, change func(*departure.Record)) error {
	r.update(change)
	r.withShortWait(ctx, "store the record", r.store.flush)
	return r.cancelled()
}

// conclude sets the outcome, and reports it once. The policy undoes a drain that gave up.
func (r *run) conclude(outcome departure.Outcome, reason string) {
	var changed *departure.Record
	r.update(func(record *departure.Record) {
		p := &record.Progress
		p.Outcome, p.Reason = outcome, fmt.Sprintf("%.1000s", reason)
		if outcome == departure.GaveUp && r.Action.ReplacesOrReboots() && record.HasBegun() {
			record.ToUndo.Failure = &departure.Failure{Reason: p.Reason, Carried: p.Carried()}
		}
		if outcome == departure.GaveUp && r.InRoll() && record.HasBegun() {
			record.ToUndo.Halt = r.Request
		}
		if p.Reported != outcome {
			p.Reported, changed = outcome, record.Clone()
		}
	})
	if changed != nil {
		r.reporter.Finished(changed)
	}
}

// giveUp ends a voluntary drain. If something holds it on purpose, the reason says how to get past that.
func (r *run) giveUp(err error) {
	var held eviction.Held
	switch {
	case errors.As(err, new(fleet.Halted)):
		r.conclude(departure.Cancelled, err.Error())
	case errors.As(err, &held):
		r.conclude(departure.GaveUp, fmt.Sprintf("%.780s. To go ahead all the same, %s", err, held.WayOut.Advice(r.Plan)))
	default:
		r.conclude(departure.GaveUp, err.Error())
	}
}

// retry repeats a call until it works, with shorter pauses under a deadline.
func (r *run) retry(ctx context.Context, what string, call func(context.Context) error) error {
	if r.Deadline.IsZero() {
		return retryAndLog(ctx, r.log, slowBackoff, what, call)
	}
	return retryAndLog(ctx, r.log, fastBackoff, what, call)
}

// retryUndo repeats a call that undoes something, and then takes it off the record. A call that can
// never work is taken off too, with an Event, so that the record can end.
func (r *run) retryUndo(ctx context.Context, what string, call func(context.Context) error, remove func(*departure.ToUndo)) {
	if err := retryAndLog(ctx, r.log, slowBackoff, what, call); err != nil && ctx.Err() == nil {
		r.reporter.Event(corev1.EventTypeWarning, "UndoFailed", "Cannot "+what+": "+err.Error())
	}
	r.update(func(record *departure.Record) { remove(&record.ToUndo) })
}

// notYet is the error of a call that worked, and found that there is more to wait for.
type notYet string

func (n notYet) Error() string { return string(n) }

func isNotYet(err error) bool {
	return errors.As(err, new(notYet)) || errors.As(err, new(recovery.NotBack)) || errors.Is(err, surge.ErrNotUndone)
}

// retryAndLog gives each try a time limit, and logs the first failure.
func retryAndLog(ctx context.Context, log *slog.Logger, backoff retry.Backoff, what string, call func(context.Context) error) error {
	logged := false
	return backoff.Do(ctx, func(ctx context.Context) error {
		limited, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		err := call(limited)
		if err != nil && !logged && ctx.Err() == nil && !isNotYet(err) && !errors.Is(err, retry.ErrPermanent) {
			log.Warn("a call failed; trying again", "call", what, "error", err)
			logged = true
		}
		return err
	})
}

// withShortWait makes a call that must hold nothing up. If it is slow, it goes on in the background.
func (r *run) withShortWait(ctx context.Context, what string, call func(context.Context) error) {
	done := make(chan struct{})
	r.background.Go(func() {
		defer close(done)
		limited, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		if err := call(limited); err != nil && ctx.Err() == nil {
			r.log.Warn("a call failed; going on without it", "call", what, "error", err)
		}
	})
	select {
	case <-done:
	case <-time.After(shortWait):
	}
}
