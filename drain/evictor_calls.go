package drain

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

const (
	// lanes is how many calls start together. Evictions under one budget all update it, and the
	// API server makes each loser of that race sleep for half a second, so more is slower.
	lanes = 16
	// laneHold is how long a slow call keeps the next one from starting.
	laneHold = 200 * time.Millisecond
	// slowEvictions is the longest pause between evictions of one pod without a deadline.
	slowEvictions = 5 * time.Second
)

// call runs do beside the evictor. The function that do returns then runs in the evictor's goroutine.
func (e *evictor) call(ctx context.Context, do func() (apply func())) {
	e.calls.Go(func() {
		select {
		case e.lanes <- struct{}{}:
		case <-ctx.Done():
			return
		}
		free := sync.OnceFunc(func() { <-e.lanes })
		timer := time.AfterFunc(laneHold, free)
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
func (e *evictor) trafficIn(ctx context.Context, namespace string) *eviction.Traffic {
	traffic, asked := e.traffic[namespace]
	if !asked {
		e.traffic[namespace] = nil
		e.call(ctx, func() func() {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			read := eviction.ReadTraffic(ctx, e.Pods, namespace)
			if read.Err != nil {
				e.Log.Warn("cannot tell which pods take balancer traffic, so all of them wait", "error", read.Err)
			}
			return func() { e.traffic[namespace] = &read }
		})
	}
	return traffic
}

// signal evicts a pod. If it is overdue and that fails, it deletes the pod.
func (e *evictor) signal(ctx context.Context, timetable eviction.Timetable, resident *resident, overdue bool) {
	pod, needs, owner := resident.Pod, resident.Needs, eviction.Owner(resident.Pod)
	forceAt := timetable.Slot(needs).ForceAt
	grace := func() time.Duration { return timetable.Grace(needs, e.clock.now()) }
	e.rounds[owner] = max(e.rounds[owner], resident.round+1)
	resident.busy = true

	e.call(ctx, func() func() {
		err := e.bounded(ctx, forceAt, func(ctx context.Context) error { return e.Pods.Evict(ctx, pod, grace()) })
		overridden := err != nil && overdue && !eviction.Explain(err).Gone && ctx.Err() == nil
		if overridden {
			if err := e.bounded(ctx, forceAt, func(ctx context.Context) error { return e.Pods.MarkDisrupted(ctx, pod) }); err != nil {
				e.Log.Debug("cannot set DisruptionTarget", "pod", eviction.Name(pod), "error", err)
			}
			err = e.delete(ctx, pod, grace())
		}
		if err == nil {
			e.count(pod, needs, overridden)
		}
		return func() {
			resident.busy, resident.signalled, resident.blocker = false, err == nil, ""
			if err != nil {
				e.refused(resident, eviction.Explain(err), forceAt)
			}
		}
	})
}

// shorten ends a grace period that would outlast the machine.
func (e *evictor) shorten(ctx context.Context, resident *resident) {
	pod := resident.Pod
	resident.busy = true
	e.call(ctx, func() func() {
		err := e.delete(ctx, pod, time.Second)
		return func() {
			resident.busy, resident.shortened, resident.retryAt = false, err == nil, e.clock.now().Add(fastRetries)
		}
	})
}

// bounded makes a call that must not hang past the pod's last safe moment by much.
func (e *evictor) bounded(ctx context.Context, forceAt time.Time, call func(context.Context) error) error {
	limit := callTimeout
	if left := e.clock.until(e.Deadline); left > 0 {
		limit = clamp(e.clock.until(forceAt), clamp(left/8, firstPause, fastRetries), callTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

func (e *evictor) delete(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	limit := callTimeout
	if left := e.clock.until(e.Deadline); left > 0 {
		limit = clamp(left/4, time.Second, callTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return e.Pods.Delete(ctx, pod, grace)
}

func (e *evictor) count(pod *corev1.Pod, needs eviction.Needs, overridden bool) {
	e.Reporter.PodSignalled(pod, overridden)
	e.update(func(record *departure.Record) {
		p := &record.Progress
		if overridden {
			p.Overridden++
		} else {
			p.Evicted++
		}
		if owner := eviction.Owner(pod); needs.Tier == eviction.Daemon && !slices.Contains(p.StoppedDaemons, owner) {
			p.StoppedDaemons = append(p.StoppedDaemons, owner)
		}
	})
}

// refused sets the time of the next try, which is never after the last safe moment.
func (e *evictor) refused(pod *resident, refusal eviction.Refusal, forceAt time.Time) {
	pod.tries++
	pause := time.Duration(pod.tries) * 2 * firstPause
	switch {
	case refusal.Gone || refusal.Futile:
		pause = slowEvictions
	case e.Deadline.IsZero():
		pause = max(min(pause, slowEvictions), min(refusal.RetryAfter, slowRetries))
	}
	if !e.Deadline.IsZero() {
		pause = min(pause, fastRetries)
	}
	now := e.clock.now()
	if pod.retryAt = now.Add(pause); now.Before(forceAt) {
		pod.retryAt = departure.Earliest(pod.retryAt, forceAt)
	}
	if !refusal.Gone {
		pod.blocker = refusal.Reason
	}
}
