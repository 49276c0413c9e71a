package drain

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// Times that are kept free before a deadline.
const (
	// reportMargin lets even a drain that fails be reported.
	reportMargin = 5 * time.Second
	// lingerMargin is for stopping the kubelet and deleting the Node. It never shrinks, or they might not finish.
	lingerMargin = 15 * time.Second
)

// Times that a step gets.
const (
	// stallTimeout is how long an automatic drain may keep its fleet slot without getting anywhere.
	stallTimeout = 10 * time.Minute
	// lateDrainTimeout is for a drain whose deadline had passed before it began.
	lateDrainTimeout = time.Minute
	// minStepTimeout is what a step after the evictions gets even when the deadline has come.
	minStepTimeout = 5 * time.Second
	// stopKubeletTimeout is systemd's default for stopping a unit, and a little more.
	stopKubeletTimeout = 100 * time.Second
	deleteNodeTimeout  = time.Minute
	// retryTimeout is how long a step repeats a call that the drain cannot do without.
	retryTimeout = 5 * time.Minute
	// minDeregisterTimeout is how long the cloud is tried without a deadline, however short --lb-linger is.
	minDeregisterTimeout = time.Minute
	// maxDeregistrationDelay is the longest that a load balancer can be set to drain a target.
	maxDeregistrationDelay = time.Hour
)

// Times of single calls.
const (
	// shortWait is for a call that the drain can do without.
	shortWait = 2 * time.Second
	// localPoll is for what the agent can check without a request.
	localPoll  = 2 * time.Second
	firstPause = 250 * time.Millisecond
)

var (
	// fastBackoff is for calls under a deadline, and slowBackoff for the others. Many nodes may be throttled at once.
	fastBackoff = retry.Backoff{First: firstPause, Max: 2 * time.Second, Jitter: 0.25}
	slowBackoff = retry.Backoff{First: firstPause, Max: 30 * time.Second, Jitter: 0.5}
	// A volume detaches in seconds, and the next steps wait for it.
	volumePoll = retry.Backoff{First: firstPause, Max: time.Second}
	// A machine boots in minutes, and each look lists the Nodes of a zone.
	nodePoll   = retry.Backoff{First: time.Second, Max: 10 * time.Second, Jitter: 0.25}
	targetPoll = retry.Backoff{First: firstPause, Max: 5 * time.Second, Jitter: 0.5}
)

// startTimeout starts the clock of --drain-timeout, unless an earlier run has.
func (r *run) startTimeout(p *departure.Progress) {
	p.Trying = departure.Earliest(p.Trying, r.now())
	if r.MayGiveUp() {
		p.GiveUpAt = p.Trying.Add(r.policy.DrainTimeout)
		if p.HadJobs {
			p.GiveUpAt = p.GiveUpAt.Add(time.Duration(r.WaitForJobs))
		}
	}
}

// cutoff is when the drain stops waiting for pods and volumes. Zero means never.
func (r *run) cutoff() time.Time {
	p := r.record().Progress
	switch {
	case r.MayGiveUp():
		return p.GiveUpAt
	case r.Deadline.IsZero():
		return time.Time{}
	case !r.Deadline.After(p.Trying):
		return p.Trying.Add(lateDrainTimeout)
	default:
		return r.Deadline.Add(-min(reportMargin, r.Deadline.Sub(p.Trying)/10))
	}
}

// margin returns a margin as it applies to this plan's notice.
func (r *run) margin(full time.Duration) time.Duration {
	return eviction.Margin(full, r.Deadline.Sub(r.Since))
}

// timeForBeforeStop leaves time for the steps that follow. It is 0 if the machine is about to
// lose power, because the unit could not finish and would only keep the outcome from being reported.
func (r *run) timeForBeforeStop() time.Duration {
	if r.Deadline.IsZero() {
		return r.beforeStopTimeout
	}
	left := r.until(r.cutoff())
	if r.Abrupt && left < time.Second && r.until(r.Deadline) > 0 {
		return 0
	}
	return min(r.beforeStopTimeout, max(left-r.margin(minStepTimeout), time.Second))
}

func (r *run) untilCutoff(ctx context.Context) (context.Context, context.CancelFunc) {
	return r.withDeadline(ctx, r.cutoff())
}

// withStepTimeout limits a step after the evictions. A deadline shortens the timeout, down to minStepTimeout.
func (r *run) withStepTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if !r.Deadline.IsZero() {
		timeout = min(timeout, max(r.until(r.cutoff()), minStepTimeout))
	}
	return context.WithTimeout(ctx, timeout)
}
