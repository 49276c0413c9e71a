package surge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// MinNotice is the least time to a deadline in which a surge is started.
	MinNotice = time.Minute
	// headStart is how long before a pod's last moment its wait ends, so that it can go back to its ReplicaSet first.
	headStart = 2 * time.Second
	// retryFor is how long a call of a surge is tried, before the pod is evicted without one. An outage does not count.
	retryFor = 20 * time.Second
	// poll is for what changes with time alone, such as minReadySeconds.
	poll = time.Second
)

var backoff = retry.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}

// Outcome is how a pod's surge ended.
type Outcome string

// The outcomes.
const (
	Replaced Outcome = "replaced"  // its replacement was available in time
	TimedOut Outcome = "timed-out" // its last moment or --surge-timeout came first
	Blocked  Outcome = "blocked"   // the old pod itself kept its replacement from starting
	Refused  Outcome = "refused"   // a call that the surge needs was refused, or kept failing
	Undone   Outcome = "undone"    // the drain ended, or the Deployment took the pod back
)

// Outcomes lists every outcome.
func Outcomes() []Outcome { return []Outcome{Replaced, TimedOut, Blocked, Refused, Undone} }

// Config is all that a Surger works from.
type Config struct {
	API  API
	Plan departure.Plan
	// Enabled is false if no new surge may start. Those that an earlier run started are still seen to their end.
	Enabled bool
	// Started is when the drain began. Without a deadline, a pod waits for Timeout from then.
	Started time.Time
	Timeout time.Duration
	Node    func() *corev1.Node
	// OnlyHere reports whether no other node fits a pod.
	OnlyHere func(ctx context.Context, pod *corev1.Pod, template *corev1.PodSpec) (bool, error)
	// BeforePatch writes down that pods may have to be given back.
	BeforePatch func(context.Context) error
	OnEnded     func(pod *corev1.Pod, outcome Outcome, took time.Duration, why string)
	Now         func() time.Time
}

// Surger holds each pod back until it can go without its workload running short.
type Surger struct {
	Config
	changed     wake.Signal
	running     sync.WaitGroup
	beforePatch sync.Once
	recorded    chan struct{}

	mu        sync.Mutex
	pods      map[types.UID]*podState
	workloads map[workloadKey]*workload
}

// podState is guarded by the Surger.
type podState struct {
	eviction.SurgeStatus
	waiting bool
	// since is when this Surger was first asked about the pod, which after a restart may be past the time-out.
	since time.Time
	// latest is when more waiting would cost a pod grace. Zero means never.
	latest time.Time
}

// New returns a Surger that does nothing until Check.
func New(config Config) *Surger {
	return &Surger{Config: config, recorded: make(chan struct{}), pods: map[types.UID]*podState{}, workloads: map[workloadKey]*workload{}}
}

// Applies reports whether a plan leaves time for a surge. A machine with no known deadline may die at any moment.
func Applies(plan departure.Plan) bool {
	return !plan.NoSurge && (plan.Voluntary || !plan.Deadline.IsZero())
}

// TimeLeft returns an Unfit if a surge that started now could not be waited for. Latest is the pod's last moment, if it has one.
func TimeLeft(plan departure.Plan, latest, now time.Time) error {
	switch {
	case plan.Deadline.IsZero():
		return nil
	case plan.Deadline.Sub(now) < MinNotice:
		return Unfit("the deadline is under a minute away")
	case latest.Sub(now) <= headStart:
		return Unfit("it needs all the time there is for its grace period")
	}
	return nil
}

// Check starts on a pod the first time that it is asked about it, and again if it has become ready since.
// It never blocks. The work ends with the pod or with ctx.
func (s *Surger) Check(ctx context.Context, pod *corev1.Pod, latest time.Time) eviction.SurgeStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.pods[pod.UID]
	if state == nil || state.SurgesIfReady && eviction.IsReady(pod) {
		state = &podState{since: s.Now(), latest: latest}
		s.pods[pod.UID] = state
		s.start(ctx, pod, state)
	}
	state.latest = latest
	status := state.SurgeStatus
	if state.waiting {
		status.Until = s.limit(state)
	}
	return status
}

func (s *Surger) start(ctx context.Context, pod *corev1.Pod, state *podState) {
	mark := ReadMark(pod)
	// A pod that came after the drain began may be a replacement that tolerates the cordon. Surging it would never end.
	fresh := s.Enabled && Applies(s.Plan) && !pod.CreationTimestamp.After(s.Started)
	var work func(context.Context, *corev1.Pod, *podState)
	switch {
	case controller(pod, "StatefulSet") != nil:
		if fresh && s.Plan.Voluntary && !optedOut(pod) && eviction.IsReady(pod) {
			work, state.Note = s.takeTurn, "it waits for the other pods of its StatefulSet"
		}
	case mark != nil && mark.Deployment.UID != "":
		work, state.Note = s.surge, "it waits for its replacement"
	case fresh && controller(pod, "ReplicaSet") != nil:
		if err := cmp.Or(CheckPod(pod), TimeLeft(s.Plan, state.latest, s.Now())); err != nil {
			state.Note, state.SurgesIfReady = noSurge(err), errors.Is(err, errNotReady)
		} else {
			work, state.Note = s.surge, "it waits for its replacement"
		}
	}
	if state.waiting = work != nil; state.waiting {
		s.running.Go(func() { work(ctx, pod, state) })
	}
}

func noSurge(err error) string { return fmt.Sprintf("it does not surge: %.400s", err) }

// limit is when a pod stops waiting. The caller holds the lock.
func (s *Surger) limit(state *podState) time.Time {
	timeout := s.Started.Add(s.Timeout)
	switch {
	case !Applies(s.Plan):
		return s.Started
	case s.Plan.Deadline.IsZero():
		// The surge itself ends this wait, so that it can keep a last ready pod.
		return departure.Later(timeout, state.since).Add(kube.CallTimeout)
	}
	return state.latest
}

// overdue reports whether the time to wait for a pod's replacement is over.
func (s *Surger) overdue(state *podState) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !Applies(s.Plan):
		return true
	case s.Plan.Deadline.IsZero():
		return s.timedOut()
	}
	return !s.Now().Before(state.latest.Add(-headStart))
}

func (s *Surger) timedOut() bool { return !s.Now().Before(s.Started.Add(s.Timeout)) }

func (s *Surger) set(state *podState, waiting bool, note string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state.waiting != waiting || state.Note != note {
		state.waiting, state.Note = waiting, note
		s.changed.Fire()
	}
}

// Changed returns a channel that is closed when Check may have something new to say.
func (s *Surger) Changed() <-chan struct{} { return s.changed.Next() }

// Wait returns when the work has ended, after the end of its context.
func (s *Surger) Wait() { s.running.Wait() }

// try repeats a call through a short outage. It does not hang up on one that is slow.
func try(ctx context.Context, call func(context.Context) error) (err error) {
	retrying, cancel := context.WithTimeout(ctx, retryFor)
	defer cancel()
	_ = backoff.Do(retrying, func(context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		if err = call(ctx); isFinal(err) {
			return nil
		}
		return err
	})
	return err
}

// isFinal reports whether another try would give the same answer.
func isFinal(err error) bool {
	return errors.As(err, new(Unfit)) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// isOutage reports whether the API server did not answer, or took no requests.
func isOutage(err error) bool {
	answered := errors.As(err, new(apierrors.APIStatus))
	return err != nil && !isFinal(err) && (!answered || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err))
}

func (s *Surger) patch(ctx context.Context, pod *corev1.Pod, change Change) (version string, err error) {
	s.beforePatch.Do(func() {
		s.running.Go(func() {
			defer close(s.recorded)
			_ = s.BeforePatch(ctx) // its only error is the end of ctx
		})
	})
	<-s.recorded
	err = try(ctx, func(ctx context.Context) (err error) {
		version, err = s.API.Patch(ctx, pod, change)
		return err
	})
	return version, err
}

// each calls look with every state of a workload, and once a second, until it returns true or ctx ends.
func each(ctx context.Context, w *workload, look func(view) (done bool)) {
	for ctx.Err() == nil {
		changed := w.changed.Next()
		if look(w.read()) {
			return
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(poll):
		}
	}
}
