package eviction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// maxInFlight is how many calls start together, which is enough for the kubelet's default of 110 pods.
	maxInFlight = 128
	// maxPerOwner is that for the pods of one controller, which often share a budget. Their evictions all update it,
	// and the API server makes each loser of that race sleep for half a second, so more is slower.
	maxPerOwner = 16
	// slowCallsPerSecond go out when none is answered. More would make a busy API server refuse them.
	slowCallsPerSecond = 80
	// maxFinishedInFlight leaves room for the pods that still run.
	maxFinishedInFlight = 4
	// maxConflicts is how often a pod that keeps changing may escape EvictUnchanged.
	maxConflicts = 5
	// minDelay is the least delay of the API server that changes the timetable. Its margins cover less.
	minDelay = 5 * time.Second

	// A refused eviction is tried again after pauses that grow by pauseStep, up to a limit that is
	// shorter under a deadline. Without one, the API server may ask for up to maxRetryAfter.
	pauseStep          = 500 * time.Millisecond
	maxPause           = 5 * time.Second
	maxPauseInDeadline = 2 * time.Second
	maxRetryAfter      = 30 * time.Second
	// failurePause is for a call that failed under a deadline, so that it follows an outage closely.
	failurePause = time.Second
)

// callLimit bounds the calls that are in flight. A slow one stops counting after a while.
type callLimit chan struct{}

// take waits for room, or for the end of ctx.
func (l callLimit) take(ctx context.Context) (free func()) {
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	release := sync.OnceFunc(func() { <-l })
	timer := time.AfterFunc(time.Duration(cap(l))*time.Second/slowCallsPerSecond, release)
	return func() {
		timer.Stop()
		release()
	}
}

// call runs do beside the evictor. The function that do returns then runs in the evictor's goroutine.
// The owner is empty for a call that signals no running pod.
func (e *Evictor) call(ctx context.Context, owner string, do func() (apply func())) {
	if e.ownersInFlight[owner] == nil {
		e.ownersInFlight[owner] = make(callLimit, maxPerOwner)
	}
	own := e.ownersInFlight[owner]
	e.calls.Go(func() {
		freeOwn, free := own.take(ctx), e.inFlight.take(ctx)
		apply := func() {}
		if ctx.Err() == nil {
			apply = do()
		}
		free()
		freeOwn()
		select {
		case e.results <- apply:
		case <-ctx.Done():
		}
	})
}

// trafficIn returns nil until the namespace's Services have been read. After a failure, it reads them again.
func (e *Evictor) trafficIn(ctx context.Context, namespace string) *Traffic {
	traffic, asked := e.traffic[namespace]
	if !asked {
		e.traffic[namespace] = nil
		e.call(ctx, "", func() func() {
			limited, cancel := context.WithTimeout(ctx, kube.CallTimeout)
			defer cancel()
			read := ReadTraffic(limited, e.API, namespace)
			if read.Err != nil && !apierrors.IsForbidden(read.Err) {
				wake.Sleep(ctx, failurePause)
				return func() { delete(e.traffic, namespace) }
			}
			if read.Err != nil {
				e.Log.Warn("cannot tell which pods take balancer traffic, so all of them wait", "error", read.Err)
			}
			return func() { e.traffic[namespace] = &read }
		})
	}
	return traffic
}

// evictFinished clears finished pods away, a few at a time and once each. Nothing waits for it.
func (e *Evictor) evictFinished(ctx context.Context, pods []*corev1.Pod) {
	inFlight := 0
	for _, pod := range e.pods {
		if pod.busy {
			return
		}
	}
	sent := make(map[types.UID]bool, len(e.finished))
	for _, pod := range pods {
		if busy, known := e.finished[pod.UID]; known {
			sent[pod.UID] = busy
			if busy {
				inFlight++
			}
		}
	}
	e.finished = sent
	for _, pod := range pods {
		_, known := sent[pod.UID]
		if inFlight == maxFinishedInFlight || known || !workload.Finished(pod) ||
			pod.DeletionTimestamp != nil || workload.BelongsToNode(pod) {
			continue
		}
		inFlight++
		sent[pod.UID] = true
		e.call(ctx, "", func() func() {
			<-e.send(ctx, func(ctx context.Context) error { return e.API.Evict(ctx, pod, 0) })
			return func() { e.finished[pod.UID] = false }
		})
	}
}

// send makes a call in the background, and never hangs up on it early. It notes how long the answer took.
func (e *Evictor) send(ctx context.Context, call func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	e.calls.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		start := time.Now()
		err := call(ctx)
		answered := err == nil || apierrors.IsTooManyRequests(err) || Explain(err).Gone
		if took := time.Since(start); answered && took >= max(minDelay, time.Duration(e.Delay.Load())) {
			e.Delay.Store(int64(took))
		}
		result <- err
	})
	return result
}

// timeCalls makes dry runs until the API server has answered, once in a drain. It is for a pod that may wait
// until its last safe moment, because nothing else would show a slow webhook before then.
func (e *Evictor) timeCalls(ctx context.Context, pod *corev1.Pod) {
	if e.callsTimed || e.Plan.Deadline.IsZero() {
		return
	}
	e.callsTimed = true
	for _, try := range []func(context.Context, *corev1.Pod) error{e.API.TryEvict, e.API.TryDelete} {
		e.call(ctx, "", func() func() {
			send := func() error { return <-e.send(ctx, func(ctx context.Context) error { return try(ctx, pod) }) }
			for kube.IsOutage(send()) && wake.Sleep(ctx, maxPauseInDeadline) {
			}
			return func() {} // the next pass plans with the delay
		})
	}
}

// signal evicts a pod, and deletes it if its last safe moment comes with the eviction refused or unanswered.
func (e *Evictor) signal(ctx context.Context, timetable Timetable, tracked *trackedPod) {
	pod, needs, owner, heldBy := tracked.Pod, tracked.Needs, tracked.owner, tracked.blocker
	knownWorkload := tracked.surge.Workload
	e.generations[owner] = max(e.generations[owner], tracked.generation+1)
	tracked.busy = true

	delayed := func(t Timetable) Timetable {
		t.Delay = time.Duration(e.Delay.Load())
		return t
	}
	// A later tier's pod that has arrived meanwhile takes no grace from a pod that would have gone by then without a surge.
	earlier := *cmp.Or(tracked.waitedUnder, &timetable)
	grace := func() time.Duration {
		return max(delayed(timetable).Grace(needs, e.Now()), delayed(earlier).Grace(needs, e.Now()))
	}
	overdue := func() bool {
		return !e.Plan.Deadline.IsZero() && !e.Now().Before(delayed(timetable).Times(needs).ForceAt)
	}
	remove := func(call func(context.Context, *corev1.Pod, time.Duration) error, signal Signal) <-chan error {
		return e.send(ctx, func(ctx context.Context) error {
			signal.Pod, signal.Workload = pod, knownWorkload
			signal.GraceAsked, signal.GraceGiven = needs.Grace, grace()
			err := call(ctx, pod, signal.GraceGiven)
			if err == nil {
				tracked.counted.Do(func() { e.count(signal, needs) })
			}
			return err
		})
	}

	// The pod may become ready while the call is on its way, and another node's agent would then count on it.
	evict, onlyUnchanged := e.API.Evict, tracked.surge.OnlyIfUnready && tracked.conflicts < maxConflicts && !overdue()
	if onlyUnchanged {
		evict = e.API.EvictUnchanged
	} else if tracked.surge.Delete {
		evict = e.API.Delete
	}

	e.call(ctx, owner, func() func() {
		evicted := remove(evict, Signal{HeldBy: heldBy})
		err := errUnanswered
		for waiting := true; waiting; waiting = errors.Is(err, errUnanswered) && !overdue() {
			err = e.waitBriefly(evicted)
		}
		if err != nil && overdue() && !Explain(err).Gone && ctx.Err() == nil {
			// A change to the pod sends a deletion that is under way through the webhooks again, so this is done once.
			tracked.disrupted.Do(func() {
				if err := e.waitBriefly(e.send(ctx, func(ctx context.Context) error { return e.API.MarkDisrupted(ctx, pod) })); err != nil {
					e.Log.Debug("cannot set DisruptionTarget", "pod", workload.Name(pod), "error", err)
				}
			})
			if heldBy == "" || !errors.Is(err, errUnanswered) {
				heldBy = Explain(err).Reason
			}
			err = e.waitBriefly(remove(e.API.Delete, Signal{Overridden: true, HeldBy: heldBy}))
		}
		return func() {
			tracked.busy, tracked.signalled, tracked.blocker = false, err == nil, ""
			if err != nil {
				e.refused(ctx, tracked, err, delayed(timetable).Times(needs).ForceAt)
			}
			if onlyUnchanged && apierrors.IsConflict(err) {
				tracked.conflicts++
				tracked.blocker = ""
			}
		}
	})
}

var errUnanswered = errors.New("the API server has not answered yet")

// waitBriefly returns errUnanswered if the call takes more than a small share of the time left. The call goes on.
func (e *Evictor) waitBriefly(result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-time.After(min(max(e.Plan.Deadline.Sub(e.Now()).Abs()/8, pauseStep/2), maxPauseInDeadline)):
		return errUnanswered
	}
}

func (e *Evictor) count(signal Signal, needs Needs) {
	pod, grace := signal.Pod, signal.GraceGiven
	signal.At = e.Now()
	if until := e.Promised(pod); until.After(signal.At) {
		signal.PromisedUntil = until
	}
	e.OnSignalled(signal)
	if grace < needs.Grace && grace <= needs.PreStop {
		e.Warn("PreStopCut", fmt.Sprintf("%s: its preStop hook sleeps for %s, but only %s fit before the deadline",
			workload.Name(pod), needs.PreStop, grace))
	}
	e.UpdateProgress(func(p *departure.Progress) {
		p.Advanced = e.Now()
		if signal.Overridden {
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
func (e *Evictor) refused(ctx context.Context, pod *trackedPod, err error, forceAt time.Time) {
	refusal := Explain(err)
	pod.tries++
	pause := time.Duration(pod.tries) * pauseStep
	switch {
	case errors.Is(err, errUnanswered):
		// The deletion is still on its way, and another is sent beside it only if it seems lost.
		pause = min(max(kube.HedgeAfter, time.Duration(e.Delay.Load())), max(e.Plan.Deadline.Sub(e.Now()).Abs()/4, failurePause))
	case e.Plan.Deadline.IsZero() && (refusal.Gone || refusal.Futile):
		pause = maxPause
	case e.Plan.Deadline.IsZero():
		pause = max(min(pause, maxPause), min(refusal.RetryAfter, maxRetryAfter))
	case refusal.Gone || refusal.Futile:
		pause = maxPauseInDeadline
	case apierrors.IsTooManyRequests(err):
		pause = min(pause, maxPauseInDeadline)
	default:
		pause = min(pause, failurePause)
	}
	// This pod may have to be deleted, and a webhook may slow deletions down without slowing evictions.
	if target, owner := pod.Pod, pod.owner; e.Now().Before(forceAt) && apierrors.IsTooManyRequests(err) && !e.deletionTimed[owner] {
		e.deletionTimed[owner] = true
		e.send(ctx, func(ctx context.Context) error { return e.API.TryDelete(ctx, target) })
	}
	now := e.Now()
	pod.retryAt = now.Add(pause)
	if now.Before(forceAt) {
		pod.retryAt = departure.Earliest(pod.retryAt, forceAt)
	}
	if !refusal.Gone {
		pod.blocker = refusal.Reason
	}
}
