package eviction

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// maxReturns is how often a controller's pods are evicted again when they land on the cordoned node.
	maxReturns = 3
	// stuckAfter is how long a pod may outlast its grace before it is named as a blocker.
	stuckAfter = 3 * time.Second
	// protectionPoll is how often a promise is looked at again.
	protectionPoll = 5 * time.Second
)

// API is the calls that an Evictor makes. Client has them.
type API interface {
	ServiceReader
	Evict(ctx context.Context, pod *corev1.Pod, grace time.Duration) error
	EvictUnchanged(ctx context.Context, pod *corev1.Pod, grace time.Duration) error
	MarkDisrupted(ctx context.Context, pod *corev1.Pod) error
	Delete(ctx context.Context, pod *corev1.Pod, grace time.Duration) error
	TryEvict(ctx context.Context, pod *corev1.Pod) error
	TryDelete(ctx context.Context, pod *corev1.Pod) error
}

// Cache is the watch on the node's pods.
type Cache interface {
	Pods() (pods []*corev1.Pod, known bool)
	Changed() <-chan struct{}
	RefreshPods(ctx context.Context) ([]*corev1.Pod, error)
}

// Surger holds pods back until their workloads can spare them. Package surge has one.
type Surger interface {
	// Check never blocks. Latest is the pod's last moment to wait, or zero if there is no deadline.
	// Early is set while pods of an earlier tier are left.
	Check(pod *corev1.Pod, latest time.Time, early bool) SurgeStatus
	Changed() <-chan struct{}
}

// SurgeStatus is what a Surger says about one pod.
type SurgeStatus struct {
	// Waits is set while the pod must stay. Until is when that wait is expected to end, and ends nothing itself.
	Waits bool
	Until time.Time
	// Note says what the pod waits for, or why it does not.
	Note string
	// Kept is set if the drain must give up rather than evict the pod. WayOut says what would get past that.
	Kept   bool
	WayOut WayOut
	// OnlyIfUnready is set if the pod may go because it is not ready.
	OnlyIfUnready bool
	// Delete is set if the pod has been replaced, and its budget cannot judge the eviction.
	Delete bool
	// Workload is zero if it has not been read.
	Workload workload.Ref
}

// Signal is an eviction or a deletion that the API server has accepted.
type Signal struct {
	Pod *corev1.Pod
	// Workload is zero if the drain has not had to read it.
	Workload workload.Ref
	At       time.Time
	// Overridden is set for a deletion. HeldBy is the last thing that kept the pod from being evicted, if anything did.
	Overridden bool
	HeldBy     string

	GraceAsked, GraceGiven time.Duration
	// PromisedUntil is set if the pod was promised its node for longer.
	PromisedUntil time.Time
}

// Config is all that an Evictor works from.
type Config struct {
	Rules
	API    API
	Cache  Cache
	Surger Surger
	// Started is when the drain began. A pod created since then may have replaced an evicted one.
	Started time.Time
	// Delay is the longest, in nanoseconds, that the API server has taken to answer an eviction or deletion.
	// It outlives the Evictor, because a new plan may leave no time to measure it again.
	Delay *atomic.Int64
	// BalancersGone returns when the pods that take load balancer traffic may go.
	BalancersGone func() time.Time
	// UpdateProgress applies a change to the stored progress of the drain.
	UpdateProgress func(func(*departure.Progress))
	// OnSignalled is told of each pod that is evicted or deleted. Warn raises an Event.
	OnSignalled func(Signal)
	Warn        func(reason, message string)
	Now         func() time.Time
	Log         *slog.Logger
}

// Evictor empties a node. One goroutine owns its state. API calls run beside it and send their results back.
type Evictor struct {
	Config
	pods map[types.UID]*trackedPod
	// arrivals counts the pods that have been tracked.
	arrivals int
	// generations counts, for each owner, the generations of its pods that have been asked to leave.
	generations map[string]int
	// traffic is by namespace. An entry is nil while its Services are being read.
	traffic map[string]*Traffic
	// deletionTimed holds the owners for which a deletion has been timed.
	deletionTimed map[string]bool
	// callsTimed is set once an eviction and a deletion have been timed for the pods that wait.
	callsTimed bool
	// finished holds the finished pods whose eviction has been sent, and whether it is still in flight.
	finished map[types.UID]bool

	results        chan func()
	inFlight       callLimit
	ownersInFlight map[string]callLimit
	calls          sync.WaitGroup

	status        atomic.Pointer[Status]
	statusChanged wake.Signal
}

// trackedPod is a pod that has to leave.
type trackedPod struct {
	*corev1.Pod
	Needs
	// owner is the one at first sight, because a surge changes it.
	owner string
	surge SurgeStatus
	// waitedUnder is the timetable by which the pod last waited for its replacement, if it did.
	waitedUnder *Timetable
	// generation is 0 for a pod that was here first, 1 for its replacement, and so on.
	generation int
	// counted keeps a pod from counting twice when two calls for it succeed.
	counted, disrupted sync.Once

	busy, signalled bool
	// stopsBy is when the pod should be gone, if it is stopping or waits only for the load balancers.
	stopsBy         time.Time
	tries           int
	conflicts       int
	retryAt         time.Time
	overdueSince    time.Time
	blocker         string
	blockerReported bool
}

// returning pods tolerate the cordon. Evicting them again would never end, so they hold nothing up.
func (p *trackedPod) returning() bool { return p.generation > maxReturns }

func (p *trackedPod) terminating() bool { return p.signalled || p.DeletionTimestamp != nil }

// NewEvictor returns an Evictor that does nothing until Run.
func NewEvictor(config Config) *Evictor {
	e := &Evictor{
		Config:         config,
		generations:    map[string]int{},
		traffic:        map[string]*Traffic{},
		deletionTimed:  map[string]bool{},
		finished:       map[types.UID]bool{},
		results:        make(chan func(), maxInFlight),
		inFlight:       make(callLimit, maxInFlight),
		ownersInFlight: map[string]callLimit{},
	}
	e.status.Store(&Status{})
	return e
}

// Run evicts pods, those that arrive later included, until ctx ends.
func (e *Evictor) Run(ctx context.Context) {
	defer e.calls.Wait()
	e.calls.Go(func() { e.checkCache(ctx) })
	for {
		changed, surged, start := e.Cache.Changed(), e.Surger.Changed(), time.Now()
		var due <-chan time.Time
		if pods, known := e.Cache.Pods(); known {
			if next := e.reconcile(ctx, pods); !next.IsZero() {
				due = time.After(next.Sub(e.Now()))
			}
		}
		wake.Throttle(ctx, start)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-surged:
		case <-due:
		case apply := <-e.results:
			apply()
		}
		for range len(e.results) {
			(<-e.results)()
		}
	}
}

// checkCache lists the pods now and then, because a watch that has stalled would hide one.
func (e *Evictor) checkCache(ctx context.Context) {
	const shortest, longest = 5 * time.Second, time.Minute
	for {
		interval, left := longest, e.Plan.Deadline.Sub(e.Now())
		nearDeadline := !e.Plan.Deadline.IsZero() && left > -departure.MachineStaysAfter
		if nearDeadline {
			interval = min(max(left.Abs()/12, shortest), longest)
		}
		if !wake.Sleep(ctx, interval) {
			return
		}
		if nearDeadline || e.Status().err() != nil {
			_, _ = e.Cache.RefreshPods(ctx) // the evictions report an API server that is down
		}
	}
}

// pass is what holds for all pods during one reconcile.
type pass struct {
	now, balancersGone time.Time
	// tier is the first that still has a running pod.
	tier               Tier
	timetable, waiting Timetable
}

// reconcile does what is due for every pod, and returns when the next thing will be.
func (e *Evictor) reconcile(ctx context.Context, pods []*corev1.Pod) (next time.Time) {
	restartedDaemons := e.track(pods)
	p := pass{now: e.Now(), balancersGone: e.BalancersGone(), tier: Daemon}
	needs := make([]Needs, 0, len(e.pods))
	for _, pod := range e.pods {
		needs = append(needs, pod.Needs)
		if !workload.Exited(pod.Pod) && !pod.returning() {
			p.tier = min(p.tier, pod.Tier)
		}
	}
	p.timetable = NewTimetable(e.Plan.Since, e.Plan.Deadline, needs)
	p.timetable.Delay = time.Duration(e.Delay.Load())
	p.waiting = p.timetable.forWaiting(e.Plan, needs)
	for _, pod := range e.pods {
		if !pod.busy {
			next = departure.Earliest(next, e.reconcilePod(ctx, p, pod))
		}
	}
	e.evictFinished(ctx, pods)
	e.publish(restartedDaemons)
	return next
}

// track brings the tracked pods in line with the cache. It returns the pods that have taken
// the place of a stopped DaemonSet pod, because each DaemonSet is stopped only once.
func (e *Evictor) track(pods []*corev1.Pod) (restartedDaemons []types.UID) {
	var stopped []string
	e.UpdateProgress(func(p *departure.Progress) { stopped = p.StoppedDaemons })
	leaving, needs := e.Leaving(pods)
	present := make(map[types.UID]*trackedPod, len(leaving))
	for i, pod := range leaving {
		tracked := e.pods[pod.UID]
		if tracked == nil {
			owner := Owner(pod)
			if needs[i].Tier == Daemon && pod.DeletionTimestamp == nil && (e.generations[owner] > 0 || slices.Contains(stopped, owner)) {
				restartedDaemons = append(restartedDaemons, pod.UID)
				continue
			}
			tracked = &trackedPod{owner: owner}
			e.arrivals++
			// An older pod was on its way here when the node was cordoned. Timestamps are whole seconds.
			if !pod.CreationTimestamp.Time.Before(e.Started.Truncate(time.Second)) {
				tracked.generation = e.generations[owner]
			}
		}
		tracked.Pod, tracked.Needs = pod, needs[i]
		present[pod.UID] = tracked
	}
	for uid := range e.pods {
		if present[uid] == nil {
			e.UpdateProgress(func(p *departure.Progress) { p.Advanced = e.Now() })
			break
		}
	}
	e.pods = present
	return restartedDaemons
}

// reconcilePod does what is due for one pod, and returns when to look at it again. Zero means at the next change.
func (e *Evictor) reconcilePod(ctx context.Context, p pass, pod *trackedPod) time.Time {
	times := p.timetable.Times(pod.Needs)
	if pod.terminating() {
		return e.reconcileTerminating(p, pod)
	}
	if pod.returning() {
		pod.blocker = "it keeps coming back to the node"
		if pod.generation > maxReturns+1 {
			return time.Time{} // the deadline signals one such pod, and not its replacement too
		}
	}
	overdue := !times.ForceAt.IsZero() && !p.now.Before(times.ForceAt)
	if !overdue {
		if until, held := e.hold(ctx, p, pod, times); held {
			return departure.Earliest(until, times.ForceAt)
		}
	}
	if p.now.Before(pod.retryAt) {
		return pod.retryAt
	}
	e.signal(ctx, p.timetable, pod)
	return time.Time{}
}

// hold reports whether a pod that is not yet overdue waits, and until when if that is known.
func (e *Evictor) hold(ctx context.Context, p pass, pod *trackedPod, times Times) (until time.Time, held bool) {
	if pod.returning() {
		return time.Time{}, true
	}
	protection := e.Protection(pod.Pod, p.now)
	if reason := protection.String(); reason != "" && !(protection.NoController && e.Plan.MayGiveUp()) {
		pod.blocker = reason
		e.timeCalls(ctx, pod.Pod)
		return p.now.Add(protectionPoll), true
	}
	// All tiers surge at once.
	pod.surge = e.check(p, pod, protection)
	if pod.surge.Kept {
		return time.Time{}, true
	}
	if pod.surge.Waits {
		pod.blocker, pod.stopsBy, pod.waitedUnder = "", pod.surge.Until, new(p.timetable)
		if pod.Tier > p.tier {
			pod.stopsBy = time.Time{} // it waits for the earlier tiers too, so it must not hide that they are stuck
		}
		e.timeCalls(ctx, pod.Pod)
		return pod.surge.Until, true
	}
	pod.stopsBy = time.Time{}
	if pod.Tier > p.tier {
		e.timeCalls(ctx, pod.Pod)
		return time.Time{}, true
	}
	until = departure.Earliest(p.balancersGone, times.HoldUntil)
	if !p.now.Before(until) || workload.Exited(pod.Pod) {
		return time.Time{}, false
	}
	traffic := e.trafficIn(ctx, pod.Namespace)
	held = traffic == nil || traffic.Reaches(pod.Pod)
	if held {
		pod.stopsBy = until
	}
	return until, held
}

// check says whether the pod waits for its own end, or for its workload.
func (e *Evictor) check(p pass, pod *trackedPod, protection Protection) SurgeStatus {
	latest := p.waiting.FullGraceUntil(pod.Needs)
	var status SurgeStatus
	if e.WaitsForJob(pod.Pod) {
		status = e.waitForJob(p.now, latest)
	} else {
		status = e.Surger.Check(pod.Pod, latest, pod.Tier > p.tier)
	}
	if protection.NoController && !status.Waits {
		return SurgeStatus{Kept: true, Note: protection.String(), WayOut: Force}
	}
	return status
}

// reconcileTerminating only watches. Once the kubelet is stopping a pod, a second, shorter deletion does not hurry it.
func (e *Evictor) reconcileTerminating(p pass, pod *trackedPod) time.Time {
	if pod.DeletionTimestamp == nil {
		return time.Time{} // the watch has yet to show it
	}
	pod.stopsBy = pod.DeletionTimestamp.Time
	if p.now.Before(pod.stopsBy) {
		pod.blocker = ""
		if !pod.signalled && !e.Plan.Deadline.IsZero() && pod.stopsBy.After(e.Plan.Deadline) {
			pod.blocker = "it was already stopping, with a grace period that ends after the deadline"
		}
		return pod.stopsBy
	}
	pod.overdueSince = departure.Earliest(pod.overdueSince, p.now)
	if stuckAt := pod.overdueSince.Add(stuckAfter); p.now.Before(stuckAt) {
		return stuckAt
	}
	pod.blocker = "the kubelet has not finished stopping it"
	return time.Time{}
}
