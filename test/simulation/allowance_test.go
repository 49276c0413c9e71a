package simulation

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// This file has the rule that no drain takes a workload further down than its allowance.
// It goes by what is true of the pods, and shares no code with what it checks.

// record is what the rules remember of an app.
type record struct {
	samples []sample
	// disturbed is when something other than a protecting drain last made it worse. reshaped is when a rollout last took a pod.
	disturbed, reshaped time.Time
	// harmed is set from when a drain has left it short, until it is whole again.
	harmed bool
	// meddled is set once it has been scaled, rolled out or made ill.
	meddled bool
}

// sample is an app's state from some time on.
type sample struct {
	from           time.Time
	serving, short int
	// unplaceable counts the pods that no node fits, and repelled is set if anti-affinity is among the reasons.
	unplaceable int
	repelled    bool
	// failing is set if a pod has a bad image.
	failing bool
}

func isMarked(p *corev1.Pod) bool { return p.Annotations[departure.SurgeAnnotation] != "" }

// serves takes a healthy member of a set for one that serves, even if its probe reports on the others.
func (c *cluster) serves(p *corev1.Pod) bool {
	process := c.processes[p.UID]
	return process.healthy() && (process.app.Probe == wholeSet || process.app.isAvailable(p))
}

func (c *cluster) serving(a *app) int { return count(c.podsOf(a), c.serves) }

func (c *cluster) sample(a *app) {
	pods := c.podsOf(a)
	now := sample{serving: count(pods, c.serves), unplaceable: count(pods, isUnplaceable)}
	now.short = max(a.Replicas-now.serving, 0)
	for _, p := range pods {
		process := c.processes[p.UID]
		now.repelled = now.repelled || strings.Contains(conditionOf(p, corev1.PodScheduled).Message, repels)
		now.failing = now.failing || a.Spoiled != "" && !a.Silent && process.sick && !process.started.IsZero() && isActive(p) &&
			c.lastCordon().Before(p.CreationTimestamp.Time)
	}
	a.harmed = a.harmed && (now.short > 0 || count(pods, showsReady) == 0)
	if last := len(a.samples) - 1; last >= 0 {
		if now.from = a.samples[last].from; now == a.samples[last] {
			return
		}
	}
	now.from = time.Now()
	a.samples = append(a.samples, now)
}

// lastCordon is when the latest drain began. A pod from before that may be nobody's replacement.
func (c *cluster) lastCordon() time.Time {
	if len(c.outings) == 0 {
		return time.Time{}
	}
	return c.outings[len(c.outings)-1].began.Add(-time.Second)
}

// since returns the states that the app has been in since then.
func (a *app) since(t time.Time) []sample {
	later := slices.IndexFunc(a.samples, func(s sample) bool { return s.from.After(t) })
	if later < 0 {
		later = len(a.samples)
	}
	return a.samples[max(later-1, 0):]
}

func most(samples []sample, of func(sample) int) int {
	return of(slices.MaxFunc(samples, func(a, b sample) int { return of(a) - of(b) }))
}

// horizon is the age of the oldest state on which an agent may still be acting.
func (c *cluster) horizon(m *machine) time.Time {
	behind := c.WatchLag + 2*time.Second
	horizon := time.Now().Add(-behind)
	for _, away := range [][2]time.Time{{c.outageFrom, c.outageUntil}, {m.cutOffFrom, m.cutOffUntil}} {
		if away[1].After(horizon) {
			horizon = departure.Earliest(horizon, away[0].Add(-behind))
		}
	}
	return horizon
}

// noteSurge looks back further than the horizon, because the patch waits for the record to be stored.
func (c *cluster) noteSurge(p *corev1.Pod) {
	process := c.processes[p.UID]
	process.short = most(process.app.since(c.horizon(c.machine(p.Spec.NodeName)).Add(-2*time.Second)),
		func(s sample) int { return s.short })
}

func (c *cluster) canSurge(a *app) bool {
	return a.Kind == workload.Deployment && a.MaxSurge > 0 && !c.NoSurge
}

func (c *cluster) allowance(a *app) int {
	switch {
	case a.Budget > 0:
		return a.Budget
	case c.canSurge(a):
		return a.MaxUnavailable
	}
	return 1
}

// checkEviction runs just before an eviction takes effect.
func (c *cluster) checkEviction(m *machine, plan departure.Plan, p *corev1.Pod, undoes bool) {
	c.checkOutings() // a node may have come back in this very instant
	a, horizon := c.processes[p.UID].app, c.horizon(m)
	c.require(a.Kind != workload.DaemonSet && p.Spec.NodeName == m.name, "rule 1: %s is not the agent's to touch", p.Name)
	c.require(undoes || m.isOut(), "order: %s is evicted from a node that is not cordoned", p.Name)
	ready := count(c.podsOf(a), showsReady)
	// A workload that had no ready pod before any drain touched it holds nothing.
	if r := c.roll(plan.Request); r != nil && r.AllowDowntime || ready == 0 && !a.harmed {
		a.disturbed = time.Now()
	}
	if !undoes && m.isOut() {
		m.outing.noteEviction(a, horizon)
	}
	left := c.serving(a) - 1
	switch {
	case !c.serves(p), left >= a.Replicas && c.note("went with a spare"):
	case !a.disturbed.Before(horizon), a.MaxUnavailable > 0 && !a.reshaped.Before(horizon):
	case undoes && isStamped(p) && left > 0 && a.Replicas-left <= c.processes[p.UID].short: // it is no worse than before
	case undoes:
		// A ReplicaSet that got the pod back would delete one of the two, whatever minReadySeconds says.
		c.require(ready > a.Replicas, "allowance: an undo evicts %s, which is not replaced", p.Name)
	default:
		a.harmed = a.harmed || a.Replicas > 1 || c.canSurge(a) // a single pod goes with no turn, so later drains cannot know of it
		c.checkShortfall(m, p, plan, left, a.since(horizon))
	}
}

// note is reach, for a condition.
func (c *cluster) note(milestone string) bool {
	c.reach(milestone)
	return true
}

// checkShortfall is for an eviction that leaves a workload short.
func (c *cluster) checkShortfall(m *machine, p *corev1.Pod, plan departure.Plan, left int, lately []sample) {
	process := c.processes[p.UID]
	a, down := process.app, process.app.Replicas-left
	unplaceable := slices.ContainsFunc(lately, func(s sample) bool { return s.unplaceable > 0 })
	switch {
	case !isMarked(p):
		c.reach("went without a surge")
		c.require(!c.canSurge(a) || !showsReady(p), "allowance: %s is evicted without a surge", p.Name)
	case down <= process.short && left > 0:
		return // it is no worse than before
	// A pod that was unready for a while waits no more. With a probe of the whole set, any pod's eviction makes it so.
	case m.isOut() && time.Since(m.outing.began) < c.SurgeTimeout && !a.meddled && a.Probe != wholeSet:
		c.require(false, "allowance: %s is evicted before its wait is over", p.Name)
	case !slices.ContainsFunc(lately, func(s sample) bool { return !s.failing }):
		c.require(false, "allowance: %s is evicted, although its replacement is failing", p.Name)
	case unplaceable && plan.Action == departure.Reboot:
		c.reach("went as unplaceable")
		apart := !slices.ContainsFunc(lately, func(s sample) bool { return !s.repelled })
		c.require(!apart || !c.isShortThroughDrains(a), "allowance: %s is evicted before the last of its kind is back", p.Name)
		return
	default:
		c.reach("went within the allowance")
		c.require(left > 0 || a.MaxUnavailable >= a.Replicas, "allowance: %s is evicted, the last ready pod", p.Name)
		c.require(down <= process.short+1 || !c.isShortThroughDrains(a), "allowance: %s is evicted before the last result is in", p.Name)
	}
	c.require(down <= c.allowance(a), "allowance: evicting %s leaves %d of %d, and %d may be down", p.Name, left, a.Replicas,
		c.allowance(a))
}

// isShortThroughDrains reports whether an app lacks a pod, and nothing but drains can be the cause.
func (c *cluster) isShortThroughDrains(a *app) bool {
	return c.serving(a) < a.Replicas && a.disturbed.IsZero() && a.reshaped.IsZero() && a.Probe != leaderOnly
}
