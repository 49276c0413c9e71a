package drain

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	minHeartbeatInterval = 5 * time.Second
	maxHeartbeatInterval = time.Minute
	// defaultHeartbeatInterval is for a hook whose timeout is unknown. It is a third of the shortest there can be.
	defaultHeartbeatInterval = 10 * time.Second
)

// completionPoll is slow, because a whole group may wait for its hooks at once, and no pod waits for it.
var completionPoll = retry.Backoff{First: time.Second, Max: 10 * time.Second, Jitter: 0.5}

// hookSteps hold and complete the group's lifecycle hook.
type hookSteps struct {
	*run
	group cloud.Group
	sent  *heartbeats
}

// heartbeats is how the heartbeats for one notice have gone. It outlasts a run, so that a new plan loses no count.
type heartbeats struct {
	notice departure.Notice
	// lastGood is by the drain's clock, and next by the process's own.
	lastGood, next time.Time
	failures       int // in a row
	pending        bool
}

// holdsHook reports whether the group waits for this agent, or soon will.
func (r *run) holdsHook() bool {
	return r.Terminating && r.policy.ASGHook != "" && !r.record().Hook.Missing
}

// sendHeartbeats keeps the hook from timing out, until it is completed or the deadline comes.
// One that fails is not repeated before its time, because the cloud may be throttling the whole fleet.
func (s hookSteps) sendHeartbeats(ctx context.Context) {
	ctx, cancel := s.withDeadline(ctx, s.Deadline)
	defer cancel()
	notices := s.record().Notices
	i := slices.IndexFunc(notices, func(n departure.Notice) bool { return n.Source == departure.ASG })
	if i < 0 {
		return
	}
	if n := notices[i]; !s.sent.notice.Seen.Equal(n.Seen) {
		// Good heartbeats are not stored. An earlier agent that noted no expiry sent one shortly before it stopped.
		*s.sent = heartbeats{notice: n, lastGood: departure.Later(n.Seen, s.now().Add(-s.interval()))}
	}
	for wake.Sleep(ctx, time.Until(s.sent.next)) && s.record().Progress.Steps[departure.StepHook].State == "" {
		start, at, interval := time.Now(), s.now(), s.interval()
		limited, cancel := context.WithTimeout(ctx, interval)
		state, err := s.group.Heartbeat(limited)
		cancel()
		if ctx.Err() != nil {
			return
		}
		s.sent.next = start.Add(wait.Jitter(interval*4/5, 0.25))
		if err != nil {
			s.heartbeatFailed(err)
		} else {
			s.heartbeatAnswered(at, state)
		}
	}
}

// interval leaves most of the hook's timeout for the pods when two heartbeats have failed.
func (s hookSteps) interval() time.Duration {
	timeout := time.Duration(s.record().Hook.Timeout)
	if timeout == 0 {
		return defaultHeartbeatInterval
	}
	return min(max(timeout/10, minHeartbeatInterval), maxHeartbeatInterval)
}

func (s hookSteps) heartbeatFailed(err error) {
	s.sent.failures++
	if s.sent.failures == 1 {
		s.log.Warn("a lifecycle heartbeat failed", "error", err)
		return
	}
	if s.sent.failures == 2 {
		s.reporter.Event(corev1.EventTypeWarning, "HeartbeatFailed", "The lifecycle hook may time out: "+err.Error())
	}
	if hook := s.record().Hook; hook.Timeout > 0 && !hook.Expiry.Concerns(s.sent.notice) && !s.completing() {
		s.setExpiry(departure.HookExpiry{At: s.sent.lastGood.Add(time.Duration(hook.Timeout)), Since: s.now()})
	}
}

// heartbeatAnswered counts a hook that is not pending as good: its timer has not started.
func (s hookSteps) heartbeatAnswered(at time.Time, state cloud.HookState) {
	endedEarly := s.sent.pending && state != cloud.HookPending
	s.sent.lastGood, s.sent.failures, s.sent.pending = at, 0, state == cloud.HookPending
	if s.completing() {
		return
	}
	if state == cloud.HookReleased {
		if known, now := s.record().Hook.Expiry, s.now(); !known.Concerns(s.sent.notice) || known.At.After(now) {
			s.reporter.Event(corev1.EventTypeWarning, "HeartbeatFailed",
				"The lifecycle hook was abandoned or has timed out, so the machine goes now")
			s.setExpiry(departure.HookExpiry{At: now, Since: now})
		}
		return
	}
	s.setExpiry(departure.HookExpiry{})
	if endedEarly && s.waiting() {
		// Something else holds the machine, for a time that the agent neither knows nor can extend.
		s.update(func(record *departure.Record) { record.Progress.Leave(s.now()) })
	}
}

// completing reports whether the drain has reached its last step, and so has nothing left to hurry.
func (s hookSteps) completing() bool {
	p := s.record().Progress
	return p.Step == departure.StepHook || p.Steps[departure.StepHook].State != ""
}

// setExpiry has the policy move the deadline. The Node is written only if the expiry changes.
func (s hookSteps) setExpiry(expiry departure.HookExpiry) {
	s.update(func(record *departure.Record) { record.Hook.Expiry = expiry })
}

// complete waits until the hook is pending, because the notice can come a whole deregistration delay before that.
func (s hookSteps) complete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxDeregistrationDelay+retryTimeout)
	defer cancel()
	return retryAndLog(ctx, s.log, completionPoll, "complete the lifecycle hook", func(ctx context.Context) error {
		done, err := s.group.Complete(ctx)
		if err == nil && !done {
			return notYet("hook " + s.policy.ASGHook + " never became pending")
		}
		return err
	})
}
