package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// trace runs made-up steps through the engine, and notes when each call ends.
type trace struct {
	reporter
	store store
	start time.Time

	mu    sync.Mutex
	lines []string
}

func newTrace() *trace {
	tr := &trace{start: time.Now()}
	tr.store.state.Record = &departure.Record{}
	return tr
}

func (*trace) StepEnded(departure.Step, departure.StepResult, time.Duration) {}
func (*trace) Finished(*departure.Record)                                    {}

func (tr *trace) takes(d time.Duration, name string, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		if !wake.Sleep(ctx, d) {
			return ctx.Err()
		}
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.lines = append(tr.lines, fmt.Sprint(name, " ", time.Since(tr.start)))
		return err
	}
}

func (tr *trace) call(d time.Duration, name string) func(context.Context) {
	return func(ctx context.Context) { _ = tr.takes(d, name, nil)(ctx) }
}

// execute runs the steps for a minute, as a new agent would.
func (tr *trace) execute(t *testing.T, plan departure.Plan, steps []step, want ...string) departure.Progress {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	tr.start, tr.lines = time.Now(), nil
	r := &run{
		runKey: runKey{Plan: plan, leaving: time.Now()}, clock: &clock{wall: time.Now}, store: &tr.store, reporter: tr,
		log: slog.New(slog.DiscardHandler), cancelled: ctx.Err, results: map[departure.Step]func() error{},
	}
	r.execute(ctx, steps)
	if !slices.Equal(tr.lines, want) {
		t.Errorf("got %q, want %q", tr.lines, want)
	}
	return r.record().Progress
}

var (
	errBroken = errors.New("broken")
	urgent    = departure.Plan{Action: departure.Drain}
	voluntary = departure.Plan{Action: departure.Drain, Voluntary: true}
)

func TestStepsRunInOrderUnlessOneNeedNotBeWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTrace()
		tr.execute(t, urgent, []step{
			{name: "a", when: always, run: tr.takes(time.Second, "a", nil)},
			{name: "slow", when: always, run: tr.takes(10*time.Second, "slow", nil), wait: func() time.Duration { return 2 * time.Second }},
			{name: "other", when: retiring, run: tr.takes(0, "other", nil)},
			{name: "b", when: always, run: tr.takes(time.Second, "b", nil)},
		}, "a 1s", "b 4s", "slow 11s")
	})
}

func TestANewRunRepeatsAllButWhatIsRecordedAsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTrace()
		steps := []step{
			{name: "done", when: always, run: tr.takes(time.Second, "done", nil), keep: tr.call(9*time.Second, "keep")},
			{name: "quiet", quiet: true, when: always, run: tr.takes(time.Second, "quiet", nil)},
			{name: "failed", when: always, run: tr.takes(time.Second, "failed", errBroken)},
			{name: "skipped", when: always, run: tr.takes(time.Second, "skipped", skip("no need"))},
			{name: "interrupted", when: always, run: waitForNewPlan},
		}
		p := tr.execute(t, urgent, steps, "done 1s", "quiet 2s", "failed 3s", "skipped 4s", "keep 9s")
		if len(p.Steps) != 3 || p.Steps["failed"].Reason != "broken" || p.Steps["skipped"].State != departure.Skipped || p.Step != "interrupted" {
			t.Errorf("the record has %+v", p)
		}
		tr.execute(t, urgent, steps, "quiet 1s", "failed 2s", "skipped 3s", "keep 9s")

		tr.store.state.Record.Progress.Finished = time.Now()
		tr.execute(t, urgent, steps, "keep 9s")
	})
}

func TestOnlyAVoluntaryDrainGivesUpAtARequiredStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTrace()
		steps := []step{
			{name: "optional", when: always, run: tr.takes(time.Second, "optional", errBroken)},
			{name: "required", when: always, run: tr.takes(time.Second, "required", errBroken), required: true},
			{name: "last", when: always, run: tr.takes(time.Second, "last", nil)},
		}
		if p := tr.execute(t, voluntary, steps, "optional 1s", "required 2s"); p.Outcome != departure.GaveUp || p.Reason != "broken" {
			t.Errorf("the record has %+v", p)
		}
		tr.execute(t, urgent, steps, "optional 1s", "required 2s", "last 3s")
	})
}

func TestAStepThatDoesNotApplyIsUndoneWithoutWaitingForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTrace()
		steps := []step{
			{name: "a", when: always, undo: tr.call(time.Second, "undo a")},
			{name: "b", when: retiring, undo: tr.call(5*time.Second, "undo b")},
		}
		tr.execute(t, urgent, steps, "undo b 5s")
		tr.execute(t, departure.Plan{Action: departure.Mark}, steps, "undo a 1s", "undo b 5s")
	})
}
