package eviction

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	// maxInFlight is how many calls start together. Evictions under one budget all update it, and the
	// API server makes each loser of that race sleep for half a second, so more is slower.
	maxInFlight = 16
	// slowCall is how long a call counts towards maxInFlight.
	slowCall    = 200 * time.Millisecond
	callTimeout = 10 * time.Second

	// A refused eviction is tried again after pauses that grow by pauseStep, up to a limit that is
	// shorter under a deadline. Without one, the API server may ask for up to maxRetryAfter.
	pauseStep          = 500 * time.Millisecond
	maxPause           = 5 * time.Second
	maxPauseInDeadline = 2 * time.Second
	maxRetryAfter      = 30 * time.Second
)

// call runs do beside the evictor. The function that do returns then runs in the evictor's goroutine.
func (e *Evictor) call(ctx context.Context, do func() (apply func())) {
	e.calls.Go(func() {
		select {
		case e.inFlight <- struct{}{}:
		case <-ctx.Done():
			return
		}
		free := sync.OnceFunc(func() { <-e.inFlight })
		timer := time.AfterFunc(slowCall, free)
		apply := do()
		timer.Stop()
		free()
		select {
		case e.results <- apply:
		case <-ctx.Done():
		}
	})
}

// trafficIn returns nil until the namespace's Services have been read, or have failed to be.
func (e *Evictor) trafficIn(ctx context.Context, namespace string) *Traffic {
	traffic, asked := e.traffic[namespace]
	if !asked {
		e.traffic[namespace] = nil
		e.call(ctx, func() func() {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			read := ReadTraffic(ctx, e.API, namespace)
			if read.Err != nil {
				e.Log.Warn("cannot tell which pods take balancer traffic, so all of them wait", "error", read.Err)
			}
			return func() { e.traffic[namespace] = &read }
		})
	}
	return traffic
}

// signal evicts a pod. If it is overdue and that fails, it deletes the pod.
func (e *Evictor) signal(ctx context.Context, timetable Timetable, tracked *trackedPod, overdue bool) {
	pod, needs, owner := tracked.Pod, tracked.Needs, Owner(tracked.Pod)
	forceAt := timetable.Times(needs).ForceAt
	grace := func() time.Duration { return timetable.Grace(needs, e.Now()) }
	e.generations[owner] = max(e.generations[owner], tracked.generation+1)
	tracked.busy = true

	e.call(ctx, func() func() {
		err := e.before(ctx, forceAt, func(ctx context.Context) error { return e.API.Evict(ctx, pod, grace()) })
		overridden := err != nil && overdue && !Explain(err).Gone && ctx.Err() == nil
		if overridden {
			if err := e.before(ctx, forceAt, func(ctx context.Context) error { return e.API.MarkDisrupted(ctx, pod) }); err != nil {
				e.Log.Debug("cannot set DisruptionTarget", "pod", Name(pod), "error", err)
			}
			err = e.delete(ctx, pod, grace())
		}
		if err == nil {
			e.count(pod, needs, overridden)
		}
		return func() {
			tracked.busy, tracked.signalled, tracked.blocker = false, err == nil, ""
			if err != nil {
				e.refused(tracked, Explain(err), forceAt)
			}
		}
	})
}

// shorten ends a grace period that would outlast the machine.
func (e *Evictor) shorten(ctx context.Context, tracked *trackedPod) {
	pod := tracked.Pod
	tracked.busy = true
	e.call(ctx, func() func() {
		err := e.delete(ctx, pod, time.Second)
		return func() {
			tracked.busy, tracked.shortened, tracked.retryAt = false, err == nil, e.Now().Add(maxPauseInDeadline)
		}
	})
}

// before makes a call that must not hang much past the pod's last safe moment.
func (e *Evictor) before(ctx context.Context, forceAt time.Time, call func(context.Context) error) error {
	limit := callTimeout
	if now := e.Now(); now.Before(e.Plan.Deadline) {
		least := min(max(e.Plan.Deadline.Sub(now)/8, pauseStep/2), maxPauseInDeadline)
		limit = min(max(forceAt.Sub(now), least), callTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

func (e *Evictor) delete(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	limit := callTimeout
	if left := e.Plan.Deadline.Sub(e.Now()); left > 0 {
		limit = min(max(left/4, time.Second), callTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return e.API.Delete(ctx, pod, grace)
}

func (e *Evictor) count(pod *corev1.Pod, needs Needs, overridden bool) {
	e.OnSignalled(pod, overridden)
	e.UpdateProgress(func(p *departure.Progress) {
		if overridden {
			p.Overridden++
		} else {
			p.Evicted++
		}
		if owner := Owner(pod); needs.Tier == Daemon && !slices.Contains(p.StoppedDaemons, owner) {
			p.StoppedDaemons = append(p.StoppedDaemons, owner)
		}
	})
}

// refused sets the time of the next try, which is never after the last safe moment.
func (e *Evictor) refused(pod *trackedPod, refusal Refusal, forceAt time.Time) {
	pod.tries++
	pause := time.Duration(pod.tries) * pauseStep
	switch {
	case refusal.Gone || refusal.Futile:
		pause = maxPause
	case e.Plan.Deadline.IsZero():
		pause = max(min(pause, maxPause), min(refusal.RetryAfter, maxRetryAfter))
	}
	if !e.Plan.Deadline.IsZero() {
		pause = min(pause, maxPauseInDeadline)
	}
	now := e.Now()
	if pod.retryAt = now.Add(pause); now.Before(forceAt) {
		pod.retryAt = departure.Earliest(pod.retryAt, forceAt)
	}
	if !refusal.Gone {
		pod.blocker = refusal.Reason
	}
}
