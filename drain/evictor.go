package drain

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// maxReturns is how often a controller's pods are evicted again when they land on the cordoned node.
	maxReturns = 3
	// stuckAfter is how long a pod may outlast its grace before it is named as a blocker.
	stuckAfter = 3 * time.Second
	// protectionPoll is how often a promise is looked at again.
	protectionPoll = 5 * time.Second
)

// evictor empties the node. One goroutine owns its state; calls run beside it and send their results back.
type evictor struct {
	*run
	residents map[types.UID]*resident
	// arrivals counts the residents that there have been.
	arrivals int
	// rounds counts, for each owner, the generations of its pods that have been asked to leave.
	rounds map[string]int
	// traffic is by namespace. An entry is nil while its Services are being read.
	traffic map[string]*eviction.Traffic

	results chan func()
	lanes   chan struct{}
	calls   sync.WaitGroup

	latest  atomic.Pointer[tally]
	tallied wake.Signal
}

// resident is a pod that has to leave.
type resident struct {
	*corev1.Pod
	eviction.Needs
	// round is 0 for a pod that was here first, 1 for its replacement, and so on.
	round int

	busy, signalled, shortened bool
	tries                      int
	retryAt                    time.Time
	overdueSince               time.Time
	blocker                    string
	named                      bool
}

// returning pods tolerate the cordon. Evicting them again would never end, so they hold nothing up.
func (p *resident) returning() bool { return p.round > maxReturns }

func (p *resident) terminating() bool { return p.signalled || p.DeletionTimestamp != nil }

func newEvictor(r *run) *evictor {
	return &evictor{
		run:       r,
		residents: map[types.UID]*resident{},
		rounds:    map[string]int{},
		traffic:   map[string]*eviction.Traffic{},
		results:   make(chan func(), lanes),
		lanes:     make(chan struct{}, lanes),
	}
}

func (e *evictor) work(ctx context.Context) {
	defer e.calls.Wait()
	for {
		changed, start := e.Node.Changed(), time.Now()
		var due <-chan time.Time
		if pods, known := e.Node.Pods(); known {
			if next := e.pass(ctx, pods); !next.IsZero() {
				due = time.After(e.clock.until(next))
			}
		}
		wake.Rest(ctx, start)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-due:
		case apply := <-e.results:
			apply()
		}
		for range len(e.results) {
			(<-e.results)()
		}
	}
}

// pass does what is due for every pod, and returns when the next thing will be.
func (e *evictor) pass(ctx context.Context, pods []*corev1.Pod) (next time.Time) {
	spared := e.takeRoll(pods)
	p := pass{now: e.clock.now(), balancersGone: e.markedAt().Add(e.BalancerWait), tier: eviction.Daemon}
	needs := make([]eviction.Needs, 0, len(e.residents))
	for _, pod := range e.residents {
		needs = append(needs, pod.Needs)
		if !eviction.Exited(pod.Pod) && !pod.returning() {
			p.tier = min(p.tier, pod.Tier)
		}
	}
	p.timetable = eviction.NewTimetable(e.Since, e.Deadline, needs)
	for _, pod := range e.residents {
		if !pod.busy {
			next = departure.Earliest(next, e.tend(ctx, p, pod))
		}
	}
	e.publish(spared)
	return next
}

// pass is what holds for all pods at one moment.
type pass struct {
	now           time.Time
	balancersGone time.Time
	// tier is the first that still has a running pod.
	tier      eviction.Tier
	timetable eviction.Timetable
}

// takeRoll brings the residents in line with the watch. It returns the pods that have taken
// the place of a stopped DaemonSet pod: each daemon is stopped once.
func (e *evictor) takeRoll(pods []*corev1.Pod) (spared []types.UID) {
	stopped := e.record().Progress.StoppedDaemons
	present := make(map[types.UID]*resident, len(pods))
	for _, pod := range pods {
		needs, leaves := eviction.Classify(pod, e.Self)
		if !leaves {
			continue
		}
		known := e.residents[pod.UID]
		if known == nil {
			owner := eviction.Owner(pod)
			if needs.Tier == eviction.Daemon && pod.DeletionTimestamp == nil && (e.rounds[owner] > 0 || slices.Contains(stopped, owner)) {
				spared = append(spared, pod.UID)
				continue
			}
			known = &resident{}
			e.arrivals++
			// An older pod was on its way here when the node was cordoned. Timestamps are whole seconds.
			if !pod.CreationTimestamp.Time.Before(e.leaving.Truncate(time.Second)) {
				known.round = e.rounds[owner]
			}
		}
		known.Pod, known.Needs = pod, needs
		present[pod.UID] = known
	}
	e.residents = present
	return spared
}

// tend does what is due for one pod, and returns when to look at it again. Zero means at the next change.
func (e *evictor) tend(ctx context.Context, p pass, pod *resident) time.Time {
	slot := p.timetable.Slot(pod.Needs)
	if pod.terminating() {
		return e.tendTerminating(ctx, p, pod, slot)
	}
	if pod.returning() {
		pod.blocker = "it keeps coming back to the node"
		if pod.round > maxReturns+1 {
			return time.Time{} // its predecessor had the last signal
		}
	}
	overdue := !slot.ForceAt.IsZero() && !p.now.Before(slot.ForceAt)
	if !overdue {
		if until, held := e.hold(ctx, p, pod, slot); held {
			return departure.Earliest(until, slot.ForceAt)
		}
	}
	if p.now.Before(pod.retryAt) {
		return pod.retryAt
	}
	e.signal(ctx, p.timetable, pod, overdue)
	return time.Time{}
}

// hold reports whether a pod that is not yet overdue waits, and until when if that is known.
func (e *evictor) hold(ctx context.Context, p pass, pod *resident, slot eviction.Slot) (until time.Time, held bool) {
	if pod.returning() || pod.Tier > p.tier {
		return time.Time{}, true
	}
	if reason := e.protection(pod.Pod, p.now); reason != "" {
		pod.blocker = reason
		return p.now.Add(protectionPoll), true
	}
	until = departure.Earliest(p.balancersGone, slot.HoldUntil)
	if !p.now.Before(until) || e.BalancerWait == 0 || eviction.Exited(pod.Pod) {
		return time.Time{}, false
	}
	traffic := e.trafficIn(ctx, pod.Namespace)
	return until, traffic == nil || traffic.Reaches(pod.Pod)
}

func (e *evictor) tendTerminating(ctx context.Context, p pass, pod *resident, slot eviction.Slot) (next time.Time) {
	if pod.DeletionTimestamp == nil {
		return next // the watch has yet to show it
	}
	// A grace period that began before the deadline was known may reach past it.
	graceEnds := pod.DeletionTimestamp.Time
	if !pod.shortened && graceEnds.After(e.Deadline) && p.now.Before(e.Deadline) {
		if next = departure.Later(slot.GoneBy, pod.retryAt); pod.signalled {
			next = time.Time{} // this run chose its grace, so only the clocks disagree
		} else if !p.now.Before(next) {
			e.shorten(ctx, pod)
			return time.Time{}
		}
	}

	if p.now.Before(graceEnds) {
		pod.blocker = ""
		return departure.Earliest(next, graceEnds)
	}
	pod.overdueSince = departure.Earliest(pod.overdueSince, p.now)
	if stuckAt := pod.overdueSince.Add(stuckAfter); p.now.Before(stuckAt) {
		return departure.Earliest(next, stuckAt)
	}
	pod.blocker = "the kubelet has not finished stopping it"
	if len(pod.Finalizers) > 0 {
		pod.blocker = "it waits for the finalizer " + some(pod.Finalizers)
	}
	return next
}
