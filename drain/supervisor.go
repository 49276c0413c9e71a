package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// supervisor keeps one run going, for the plan in force.
type supervisor struct {
	*Controller
	// current is what the run was started for. It is nil before the first decision.
	current *runKey
	cancel  context.CancelFunc
	done    chan struct{}
}

// runKey is all that a run takes as fixed. When it changes, a new run starts.
type runKey struct {
	departure.Plan
	nodeUID string
	leaving time.Time
	started time.Time
}

func keyOf(r *departure.Record) runKey {
	if r == nil {
		return runKey{}
	}
	return runKey{r.Plan, r.NodeUID, r.Progress.Leaving, r.Started}
}

// decide applies the policy, and returns how long its answer holds.
func (s *supervisor) decide(ctx context.Context, facts departure.Facts) time.Duration {
	var before, after departure.State
	var again time.Time
	var changed, announce bool
	s.store.edit(func(state *departure.State) bool {
		before = *state
		*state, again = s.Policy.Decide(before, facts)
		if r := state.Record; r != nil {
			forgetOutdated(&r.Progress)
		}
		if r := state.Record; r != nil && !r.Progress.Announced && (r.IsLeaving() || r.Action == departure.Cordon) {
			r.Progress.Announced, announce = true, true
		}
		after = state.Clone()
		// Cancelled under the store's lock, the old run cannot write into the new plan's record.
		changed = s.current == nil || *s.current != keyOf(after.Record)
		if changed && s.cancel != nil {
			s.cancel()
		}
		return changed
	})
	s.Node.SetUrgent(after.Record != nil && after.Record.Action >= departure.Cordon)
	s.clock.pin(after.Record != nil && !after.Record.Deadline.IsZero())

	s.Reporter.Decided(before, after, s.clock.now())
	s.report(before, after)
	if announce {
		s.Reporter.Started(after.Record)
	}
	if changed {
		s.start(ctx, after.Record)
	}
	s.surges.Recheck()
	s.releaseShutdown(after.Record)
	return s.clock.until(again)
}

func (s *supervisor) start(ctx context.Context, record *departure.Record) {
	s.stop()
	s.current = new(keyOf(record))
	if record == nil {
		return
	}
	ctx, s.cancel = context.WithCancel(ctx)
	done := make(chan struct{})
	s.done = done
	r := s.newRun(ctx, *s.current)
	go func() {
		defer close(done)
		if s.Preview != nil {
			s.preview(ctx, r)
		} else {
			r.execute(ctx, table(s.newSteps(r)))
		}
	}()
}

func (s *supervisor) stop() {
	if s.cancel != nil {
		s.cancel()
		<-s.done
		s.cancel = nil
	}
}

// report announces what a decision changed.
func (s *supervisor) report(before, after departure.State) {
	if last := after.Past.Last; last != before.Past.Last && (last.Outcome == departure.Cancelled || last.Outcome == departure.Refused) {
		ended := &departure.Record{Plan: departure.Plan{Action: last.Action, Cause: last.Cause, Request: last.Request}}
		if last.Outcome == departure.Cancelled && before.Record != nil {
			ended = before.Record
		}
		ended.Progress.Outcome, ended.Progress.Reason = last.Outcome, last.Reason
		s.Reporter.Finished(ended)
	}
	switch plan := keyOf(after.Record).Plan; {
	case after.Record == nil && before.Record != nil:
		s.Reporter.Event(corev1.EventTypeNormal, "BackInService", "The node is back in service")
	case plan.Action > departure.Ignore && plan != keyOf(before.Record).Plan:
		s.Reporter.Event(corev1.EventTypeNormal, "DeparturePlanned", describe(plan))
	}
}

func describe(plan departure.Plan) string {
	text := fmt.Sprintf("Action %s, caused by %s", plan.Action, plan.Cause)
	if !plan.Deadline.IsZero() {
		text += ", with a deadline of " + plan.Deadline.Format(time.RFC3339)
	}
	if plan.WindowClosed {
		text += ", once the window opens"
	}
	if plan.Limited != "" {
		text += "; it goes no further because " + plan.Limited
	}
	return text
}

// releaseShutdown lets the host go down once there is nothing left to use the time for.
func (s *supervisor) releaseShutdown(r *departure.Record) {
	if s.Inhibitor == nil || r == nil || s.store.isWriting() {
		return
	}
	shuttingDown := slices.ContainsFunc(r.Notices, func(n departure.Notice) bool { return n.Source == departure.Shutdown })
	asked := r.Progress.Rebooting != "" && !r.Rebooted
	if shuttingDown && (r.Action < departure.Drain || !r.Progress.Finished.IsZero() || asked) {
		s.Inhibitor.Release()
	}
}
