package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// step is one row of the table.
type step struct {
	name departure.Step
	// quiet steps leave no result in the record, and so are taken again by each run.
	quiet bool
	when  condition
	// queued steps run before the node is marked. The last of them changes the record, so that a new run takes the others.
	queued bool
	// run does the step. After a restart or a change of plan it is called again, unless the record has it as done.
	run func(context.Context) error
	// wait, if set, limits how long the next step waits for run. They then go on side by side.
	wait func() time.Duration
	// required steps make a voluntary drain give up if they fail. Every other drain goes on.
	required bool
	// keep starts when the drain reaches the step, and runs for as long as the plan is in force.
	keep func(context.Context)
	// undo takes back what the record lists under ToUndo. It runs whenever the step does not apply.
	undo func(context.Context)
	// redo is the changes after which the step is taken again, although the record has it as done.
	redo departure.Change
	// rechecks names the earlier steps whose checks run repeats, because time has passed since.
	rechecks []departure.Step
	// does describes the step in the manual.
	does string
}

func noWait() time.Duration { return 0 }

// waitForNewPlan is a wait that ends with the run, when the policy changes the plan.
func waitForNewPlan(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// execute takes the steps that apply, in order, and undoes the others.
func (r *run) execute(ctx context.Context, steps []step) {
	defer r.background.Wait()
	if r.Action < departure.Drain {
		// The record of an earlier Node may add to the list later.
		wake.OnChange(ctx, r.store.changed.Next, func() { undo(ctx, steps) })
		return
	}
	if r.waiting() && r.MayGiveUp() && !r.record().HasLaunched() {
		undo(ctx, steps) // the wait may be long, so an earlier drain must leave nothing behind
	}
	skipped := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return s.when.holds(r) })
	r.background.Go(func() { undo(ctx, skipped) })

	finished := r.begin()
	for _, s := range steps {
		if ctx.Err() != nil || !s.when.holds(r) {
			continue
		}
		if s.keep != nil {
			r.background.Go(func() { s.keep(ctx) })
		}
		if s.run == nil || finished || s.queued && !r.waiting() {
			continue
		}
		if err := r.start(ctx, s); err != nil && s.required && r.MayGiveUp() && !(s.queued && errors.As(err, new(skip))) {
			r.giveUp(err)
			return
		}
	}
}

// forgetOutdated removes the results that the progress's changes outdate. A new run alone keeps one that the next step has built on.
func forgetOutdated(p *departure.Progress) {
	if p.Changes == 0 {
		return
	}
	rows := table(steps{})
	for i, s := range rows {
		outdated := s.redo & p.Changes
		if outdated == departure.NewRun && p.Steps[rows[i+1].name].State == departure.Done {
			continue
		}
		if outdated != 0 {
			delete(p.Steps, s.name)
		}
	}
	p.Changes = 0
}

// applicable returns the names of the steps that execute would take.
func (r *run) applicable() (names []departure.Step) {
	for _, s := range table(steps{}) {
		if s.when.holds(r) {
			names = append(names, s.name)
		}
	}
	return names
}

// start runs a step, and returns when the next one may start.
func (r *run) start(ctx context.Context, s step) error {
	var err error
	ended := make(chan struct{})
	r.results[s.name] = func() error { <-ended; return err }
	r.background.Go(func() {
		defer close(ended)
		err = r.runAndRecord(ctx, s)
	})
	var moveOn <-chan time.Time
	if s.wait != nil {
		moveOn = time.After(s.wait())
	}
	select {
	case <-ended:
		return err
	case <-moveOn:
		return nil
	}
}

// result waits for an earlier step of this run, and returns its error. A step that did not run has none.
func (r *run) result(name departure.Step) error {
	if result := r.results[name]; result != nil {
		return result()
	}
	return nil
}

// skip is the error of a step that was left out on purpose.
type skip string

func (s skip) Error() string { return string(s) }

func (r *run) runAndRecord(ctx context.Context, s step) error {
	if s.quiet {
		return s.run(ctx)
	}
	if r.done(s.name) {
		return nil
	}
	if s.wait == nil {
		r.update(func(record *departure.Record) { record.Progress.Step = s.name })
	}
	start := time.Now()
	err := s.run(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	result := departure.StepResult{State: departure.Done, At: r.now()}
	if err != nil {
		result.State, result.Reason = departure.Failed, fmt.Sprintf("%.500s", err)
		if errors.As(err, new(skip)) {
			result.State = departure.Skipped
		}
	}
	r.update(func(record *departure.Record) {
		if record.Progress.Steps == nil {
			record.Progress.Steps = map[departure.Step]departure.StepResult{}
		}
		record.Progress.Steps[s.name] = result
	})
	r.reporter.StepEnded(s.name, result, time.Since(start))
	return err
}

// undo starts at the last step, but none waits for another: a cloud API that is down must not keep
// the kubelet stopped. The marks on the Node need no undo, because they follow the record.
func undo(ctx context.Context, steps []step) {
	var undoing sync.WaitGroup
	for _, s := range slices.Backward(steps) {
		if s.undo != nil {
			undoing.Go(func() { s.undo(ctx) })
		}
	}
	undoing.Wait()
}
