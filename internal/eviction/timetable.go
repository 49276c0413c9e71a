package eviction

import (
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	// exitMargin is kept between the last pod's exit and the deadline, for the steps that follow.
	exitMargin = 20 * time.Second
	// detachMargin is kept on top of that for a pod's volumes.
	detachMargin = 30 * time.Second
	// tierGap is how long the API server may take to show that a tier has exited.
	tierGap = 3 * time.Second
	// defaultGrace is Kubernetes' default. The margins shrink before a grace is cut below it.
	defaultGrace = 30 * time.Second
	// stopTime is kept after a preStop sleep. If the hook uses up the grace, the kubelet leaves only 2 s after SIGTERM.
	stopTime = 15 * time.Second
	// fullMarginsFrom is the shortest notice under which no margin shrinks.
	fullMarginsFrom = time.Minute
	// shortestWait is the shortest notice under which pods wait for load balancers. With less, few balancers
	// would notice in time, and the wait would only keep the pods' replacements from starting.
	shortestWait = 35 * time.Second
)

// Margin returns a margin in full, or in proportion if the notice is under a minute.
func Margin(full, notice time.Duration) time.Duration {
	return time.Duration(float64(full) * min(max(notice.Seconds()/fullMarginsFrom.Seconds(), 0), 1))
}

// Timetable plans backwards from a hard deadline. Without one, it sets no time and cuts no grace.
type Timetable struct {
	// Delay is how long the API server takes to accept an eviction or deletion. All times are that much earlier.
	Delay time.Duration

	since, deadline time.Time
	// afterwards is, for each tier, the time that the later tiers need.
	// afterwardsInFull is the same if none of their grace periods is cut.
	afterwards, afterwardsInFull [tiers]time.Duration
}

// Times is one pod's times. All are zero without a deadline.
type Times struct {
	// HoldUntil is when waiting for a balancer would start to cost the pod its grace.
	HoldUntil time.Time
	// ForceAt is the last safe moment: from here neither a budget nor the order of tiers holds the pod.
	ForceAt time.Time
	// GoneBy is when the pod should have exited.
	GoneBy time.Time
}

// NewTimetable shares the time from since to deadline among the pods.
func NewTimetable(since, deadline time.Time, pods []Needs) Timetable {
	t := Timetable{since: since, deadline: deadline}
	var needed, inFull [tiers]time.Duration
	for _, pod := range pods {
		needed[pod.Tier] = max(needed[pod.Tier], t.reserve(pod)+tierGap)
		inFull[pod.Tier] = max(inFull[pod.Tier], pod.Grace+tierGap)
	}
	for tier := tiers - 2; tier >= 0; tier-- {
		t.afterwards[tier] = min(t.afterwards[tier+1]+needed[tier+1], t.total()/2)
		t.afterwardsInFull[tier] = t.afterwardsInFull[tier+1] + inFull[tier+1]
	}
	return t
}

// forWaiting returns the timetable whose FullGraceUntil ends a pod's wait for its replacement.
func (t Timetable) forWaiting(plan departure.Plan, pods []Needs) Timetable {
	if plan.StaysUntil.IsZero() {
		return t
	}
	return NewTimetable(plan.StaysUntil.Add(-departure.ManagedGroupWaits), plan.StaysUntil, pods)
}

func (t Timetable) total() time.Duration { return max(t.deadline.Sub(t.since), 0) }

// margins is what is kept between a pod's exit and the deadline, apart from the time of later tiers.
// It always covers a delay of the API server that is too small to be planned with.
func (t Timetable) margins(pod Needs) time.Duration {
	full := exitMargin
	if pod.Volumes {
		full += detachMargin
	}
	return max(Margin(full, t.total()), minDelay)
}

// WaitsForBalancers reports whether there is time for any pod to wait for a load balancer.
func (t Timetable) WaitsForBalancers() bool { return t.deadline.IsZero() || t.total() >= shortestWait }

// reserve is the part of a pod's grace that a budget may not use up.
func (t Timetable) reserve(pod Needs) time.Duration {
	return max(min(max(pod.Grace, time.Second), t.total()/2), pod.withPreStop())
}

// withPreStop is the grace in which a pod gets through its preStop sleep and can still stop, or 0 if it has no such hook.
func (n Needs) withPreStop() time.Duration {
	if n.PreStop == 0 {
		return 0
	}
	return min(n.PreStop+stopTime, n.Grace)
}

// leastGrace is what a pod gets when too little time is left for the margins.
func leastGrace(pod Needs, left time.Duration) time.Duration {
	return min(pod.Grace, max(defaultGrace, pod.withPreStop()), left-left/4)
}

// Times returns a pod's times.
func (t Timetable) Times(pod Needs) Times {
	if t.deadline.IsZero() {
		return Times{}
	}
	window := max(t.total()-t.margins(pod)-t.afterwards[pod.Tier], leastGrace(pod, t.total()))
	force := max(window-t.reserve(pod), 0)
	hold := force
	if !t.WaitsForBalancers() {
		hold = 0
	} else if pod.Grace <= window {
		hold = min(window-pod.Grace, force)
	}
	return Times{HoldUntil: t.since.Add(max(hold-t.Delay, 0)), ForceAt: t.since.Add(max(force-t.Delay, 0)), GoneBy: t.since.Add(window)}
}

// FullGraceUntil is the last moment at which a pod can be signalled without costing it, or a later tier, any grace.
// It is zero without a deadline, and may be before the notice.
func (t Timetable) FullGraceUntil(pod Needs) time.Time {
	if t.deadline.IsZero() {
		return time.Time{}
	}
	needed := t.margins(pod) + t.afterwardsInFull[pod.Tier] + max(pod.Grace, time.Second) + t.Delay
	return t.deadline.Add(-needed)
}

// Grace returns the grace period of a pod that is signalled now: its own, unless that does not fit.
// A cut grace is whole seconds, and at least one.
func (t Timetable) Grace(pod Needs, now time.Time) time.Duration {
	if t.deadline.IsZero() {
		return pod.Grace
	}
	if now.Before(t.deadline) {
		now = departure.Earliest(now.Add(t.Delay), t.deadline.Add(-time.Nanosecond))
	}
	left := t.deadline.Sub(now)
	if left <= 0 {
		// The deadline has passed, so there is no time to fit the grace into.
		return min(pod.Grace, defaultGrace)
	}
	room := max(t.Times(pod).GoneBy.Sub(now), leastGrace(pod, left))
	return min(pod.Grace, max(room.Round(time.Second), time.Second))
}
