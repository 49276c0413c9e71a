package drain

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// reportMargin is kept before a deadline, so that even a drain that fails is reported.
	reportMargin = 5 * time.Second
	// lastChance is the time that a drain gets whose deadline had passed before it began.
	lastChance = time.Minute
)

// leave is the drain, and all that goes on around it.
func (r *run) leave(ctx context.Context) {
	r.update(r.startTrying)
	if r.record().ToUndo.Slot {
		r.background.Go(func() { _ = r.retry(ctx, "renew the fleet slot", r.Slots.Keep) })
	}
	if r.Action < departure.Retire {
		r.background.Go(func() { r.restartKubelet(ctx) })
	}
	// The evictor stays on after the last step, for pods that arrive late.
	evictor := newEvictor(r)
	r.background.Go(func() {
		if r.awaitMark(ctx) {
			evictor.work(ctx)
		}
	})

	if r.record().Progress.Finished.IsZero() {
		if err := r.takeSteps(ctx, evictor); err != nil {
			r.giveUp(err)
			return
		}
	}
	if r.Action == departure.Replace && r.Voluntary &&
		wake.Sleep(ctx, r.clock.until(r.record().Progress.Finished.Add(r.Policy.DrainTimeout))) {
		r.giveUp(errors.New("the Auto Scaling group agreed to replace the instance, but has not terminated it"))
	}
}

// takeSteps is the order of a departure. It returns an error only if the drain is to be given up.
func (r *run) takeSteps(ctx context.Context, evictor *evictor) error {
	timely, cancel := r.clock.by(ctx, r.cutoff())
	defer cancel()

	r.background.Go(func() { _ = r.step(timely, departure.StepMark, r.journal.marked) })
	if !r.awaitMark(timely) && r.mayGiveUp() {
		return r.journal.marked(timely)
	}
	leftBalancers := make(chan struct{})
	r.background.Go(func() {
		defer close(leftBalancers)
		_ = r.step(ctx, departure.StepBalancers, r.leaveBalancers)
	})
	linger := func(ctx context.Context) error {
		_ = r.journal.marked(timely) // the balancers' time starts there; the mark step reports a failure
		return r.linger(ctx, leftBalancers)
	}

	unfinished := r.step(timely, departure.StepEvict, evictor.awaitEmpty)
	if unfinished == nil {
		unfinished = r.step(timely, departure.StepVolumes, r.awaitVolumes)
	}
	if unfinished != nil && r.mayGiveUp() {
		return unfinished
	}
	if r.HostHookTimeout > 0 {
		_ = r.step(ctx, departure.StepHostHook, r.runHostHook)
	}
	if r.Action == departure.Replace {
		_ = r.step(ctx, departure.StepLinger, linger)
		if err := r.step(ctx, departure.StepReplace, r.replace); err != nil && r.mayGiveUp() {
			return err
		}
	}
	r.report(unfinished, evictor.tally().returning)

	_ = r.step(ctx, departure.StepLinger, linger)
	// A node that the agent drained by itself keeps its slot while it is out, or the whole fleet would follow.
	if r.Terminating || r.Request != "" {
		r.briefly(ctx, "release the fleet slot", r.releaseSlot)
	}
	r.briefly(ctx, "deliver the report", func(ctx context.Context) error { r.Reporter.Flush(ctx); return nil })
	deleted := r.Action == departure.Retire && r.retire(ctx, evictor, unfinished)
	if r.holdsHook() {
		_ = r.step(ctx, departure.StepHook, r.completeHook)
	}

	err := r.commit(ctx, func(record *departure.Record) { record.Progress.Step, record.Progress.Finished = "", r.clock.now() })
	if deleted && err == nil {
		r.briefly(ctx, "keep the record in a Lease", r.sayFarewell)
	}
	return nil
}

// mayGiveUp reports whether the drain is one that is undone if it cannot finish.
func (r *run) mayGiveUp() bool { return r.Voluntary && r.Deadline.IsZero() }

// startTrying starts the drain's clock, unless an earlier run has.
func (r *run) startTrying(record *departure.Record) {
	p := &record.Progress
	p.Trying = departure.Earliest(p.Trying, r.clock.now())
	if r.mayGiveUp() {
		p.GiveUpAt = p.Trying.Add(r.Policy.DrainTimeout)
	}
}

// cutoff is when the drain stops waiting for pods and volumes. Zero means never.
func (r *run) cutoff() time.Time {
	p := r.record().Progress
	switch {
	case r.mayGiveUp():
		return p.GiveUpAt
	case r.Deadline.IsZero():
		return time.Time{}
	case !r.Deadline.After(p.Trying):
		return p.Trying.Add(lastChance)
	default:
		return r.Deadline.Add(-min(reportMargin, r.Deadline.Sub(p.Trying)/10))
	}
}

// within returns a context for a late step: until the cutoff, but no less than least and no more than most.
func (r *run) within(ctx context.Context, least, most time.Duration) (context.Context, context.CancelFunc) {
	if r.Deadline.IsZero() {
		return context.WithTimeout(ctx, most)
	}
	return context.WithTimeout(ctx, clamp(r.clock.until(r.cutoff()), least, most))
}

// awaitMark holds evictions until the Node is cordoned, so that the pods do not land on it again.
// If the machine is going anyway, a Node that cannot be written does not cost them their time.
func (r *run) awaitMark(ctx context.Context) bool {
	if r.mayGiveUp() {
		return r.journal.marked(ctx) == nil
	}
	patience := fastRetries
	if !r.Deadline.IsZero() {
		patience = clamp(r.clock.until(r.Deadline)/10, firstPause, patience)
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = r.journal.marked(brief) // the mark step reports it
	return ctx.Err() == nil
}

// report settles the outcome while the agent still has a voice.
func (r *run) report(unfinished error, returning []string) {
	switch {
	case unfinished != nil:
		r.conclude(departure.Incomplete, unfinished.Error())
	case len(returning) > 0:
		r.conclude(departure.Drained, "left running because they keep coming back: "+some(returning))
	default:
		r.conclude(departure.Drained, "")
	}
}

// giveUp hands the drain back to the policy, which undoes it.
func (r *run) giveUp(cause error) { r.conclude(departure.GaveUp, cause.Error()) }

func (r *run) conclude(outcome departure.Outcome, reason string) {
	var news *departure.Record
	r.update(func(record *departure.Record) {
		p := &record.Progress
		p.Outcome, p.Reason = outcome, fmt.Sprintf("%.1000s", reason)
		if p.Reported != outcome {
			p.Reported, news = outcome, record.Clone()
		}
	})
	if news != nil {
		r.Reporter.Finished(news)
	}
}

// some lists the first few items.
func some[T any](items []T) string {
	const most = 3
	var texts []string
	for _, item := range items[:min(len(items), most)] {
		texts = append(texts, fmt.Sprint(item))
	}
	if len(items) > most {
		texts = append(texts, "and more")
	}
	return strings.Join(texts, "; ")
}
