package drain

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// hookSteps hold and complete the group's lifecycle hook.
type hookSteps struct {
	*run
	group    cloud.Group
	describe func(func(*departure.Machine))
}

// holdsHook reports whether the group waits for this agent, or soon will.
func (r *run) holdsHook() bool {
	return r.Terminating && r.policy.ASGHook != "" && !r.record().Hook.Missing
}

// sendHeartbeats keeps the hook from timing out, until it is completed or the deadline comes.
// A heartbeat sent before the hook is pending is refused, and does no harm.
func (s hookSteps) sendHeartbeats(ctx context.Context) {
	ctx, cancel := s.withDeadline(ctx, s.Deadline)
	defer cancel()
	for s.record().Progress.Steps[departure.StepHook].State == "" {
		err := s.retry(ctx, "send a lifecycle heartbeat", func(ctx context.Context) error {
			_, err := s.group.Heartbeat(ctx)
			return err
		})
		if errors.Is(err, retry.ErrPermanent) {
			s.reporter.Event(corev1.EventTypeWarning, "HeartbeatFailed", "The lifecycle hook may time out: "+err.Error())
			s.describe(func(m *departure.Machine) { m.Hook.Failing = true })
			return
		}
		if !wake.Sleep(ctx, heartbeatInterval) {
			return
		}
	}
}

// complete waits until the hook is pending, because the notice can come a whole deregistration delay before that.
func (s hookSteps) complete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxDeregistrationDelay+departure.Survival)
	defer cancel()
	return s.retry(ctx, "complete the lifecycle hook", func(ctx context.Context) error {
		done, err := s.group.Complete(ctx)
		if err == nil && !done {
			return notYet("hook " + s.policy.ASGHook + " never became pending")
		}
		return err
	})
}
