package drain

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

// run brings the node to where one plan wants it.
type run struct {
	*Controller
	assignment
	// dropped returns an error once the plan has changed or the agent is stopping.
	dropped    func() error
	background sync.WaitGroup
}

func (r *run) carryOut(ctx context.Context) {
	defer r.background.Wait()
	if r.Preview != nil {
		r.preview(ctx)
		return
	}
	if r.holdsHook() && r.record().Progress.Steps[departure.StepHook].State != departure.Done {
		r.background.Go(func() { r.sendHeartbeats(ctx) })
	}
	switch {
	case r.Action < departure.Drain:
		r.stayInService(ctx)
	case r.leaving.IsZero():
		r.awaitTurn(ctx)
	default:
		r.leave(ctx)
	}
}

func (r *run) preview(ctx context.Context) {
	if r.Action < departure.Drain {
		return
	}
	var pods []*corev1.Pod
	if r.retry(ctx, "list pods", func(ctx context.Context) (err error) {
		pods, err = r.Pods.Pods(ctx)
		return err
	}) != nil {
		return
	}
	fmt.Fprintf(r.Preview, "Dry run, nothing is changed. %s.\n", describe(r.Plan))
	if err := eviction.NewPreview(ctx, r.Pods, pods, r.Self, r.Since, r.Deadline).Print(r.Preview, r.clock.now()); err != nil {
		r.Log.Warn("cannot print the plan", "error", err)
	}
}

// record returns a copy of the record. It is empty if the departure has ended, and the run with it.
func (r *run) record() *departure.Record {
	if record := r.journal.read().Record; record != nil {
		return record
	}
	return &departure.Record{}
}

// update changes the record, unless the run has been dropped.
func (r *run) update(change func(*departure.Record)) {
	r.journal.edit(func(state *departure.State) bool {
		if r.dropped() == nil {
			change(state.Record)
		}
		return false
	})
}

// commit stores a change before the call that it describes. An API server that is away does not
// hold that call back, so the only error is that the run has been dropped.
func (r *run) commit(ctx context.Context, change func(*departure.Record)) error {
	r.update(change)
	r.briefly(ctx, "store the record", r.journal.flush)
	return r.dropped()
}

func (r *run) retry(ctx context.Context, what string, try func(context.Context) error) error {
	if r.Deadline.IsZero() {
		return r.Controller.retry(ctx, slowRetries, what, try)
	}
	return r.Controller.retry(ctx, fastRetries, what, try)
}

// skip is the error of a step that was left out on purpose.
type skip string

func (s skip) Error() string { return string(s) }

// step does one step, unless it is done already, and notes how it ended.
func (r *run) step(ctx context.Context, step departure.Step, do func(context.Context) error) error {
	if err := r.dropped(); err != nil || r.record().Progress.Steps[step].State == departure.Done {
		return err
	}
	if step != departure.StepMark && step != departure.StepBalancers { // they run beside the others
		r.update(func(record *departure.Record) { record.Progress.Step = step })
	}
	start := time.Now()
	err := do(ctx)
	if dropped := r.dropped(); dropped != nil {
		return dropped
	}

	result := departure.StepResult{State: departure.Done, At: r.clock.now()}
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
		record.Progress.Steps[step] = result
	})
	r.Reporter.StepEnded(step, result, time.Since(start))
	return err
}
