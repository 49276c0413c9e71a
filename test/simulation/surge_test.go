package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// This file has the rules of a surge.

const surgeTimeout = 100 * time.Second

// serving counts a Deployment's ready pods, apart from one, and from those that another node's agent has marked.
func (w *world) serving(d *deployment, except *pod) int {
	return len(slices.DeleteFunc(w.podsOf(d), func(p *corev1.Pod) bool {
		return !isReady(p) || except != nil && p.UID == except.UID || surge.IsMarked(p) && w.find(p.UID) == nil
	}))
}

func (w *world) machineMayDieAnyMoment() bool {
	return w.raised(func(n *notice) bool { return !n.voluntary && n.allowed == 0 }) && !w.deadlineWithin(never)
}

// checkSurgeMayStart runs when a pod is taken from its ReplicaSet.
func (w *world) checkSurgeMayStart(p *pod) {
	d := p.deployment
	w.reach("surged")
	ready := len(slices.DeleteFunc(w.podsOf(d), func(p *corev1.Pod) bool { return !isReady(p) }))
	p.short = max(d.replicas-ready, 0)
	// A surged sibling and its replacement are one pod, so the Deployment is still as short as it was then.
	for _, other := range w.pods {
		if other != p && other.deployment == d && surge.IsDetached(other.Pod) && other.signalled.IsZero() {
			p.short = max(p.short, other.short)
		}
	}
	w.require(w.Surge && w.raised(anyNotice), "surge: %s surges with no cause", p.Name)
	w.require(!d.recreate, "surge: %s surges under Recreate", p.Name)
	if record := w.storedRecord(w.node); w.calm() {
		w.require(record != nil && record.ToUndo.Surge, "surge: %s is patched before the record says so", p.Name)
		w.require(record == nil || record.Voluntary || !record.Deadline.IsZero(), "surge: %s surges with no known deadline", p.Name)
		w.require(record == nil || record.Deadline.IsZero() || len(w.notices) > 1 || time.Until(record.Deadline) > 55*time.Second,
			"surge: %s surges with under a minute left", p.Name)
	}
}

// checkSurgeEnded runs when the agent first signals a pod of a Deployment.
func (w *world) checkSurgeEnded(p *pod, grace time.Duration) {
	d := p.deployment
	simple := w.calm() && len(w.notices) == 1
	if !surge.IsMarked(p.Pod) {
		hasTime := !w.machineMayDieAnyMoment() && !w.deadlineWithin(time.Minute+time.Second) &&
			!w.pressingFor(p, p.grace+10*time.Minute*time.Duration(w.lastTier-p.kind))
		unprotected := !p.pinned && p.promiseEnds == 0
		w.require(!w.Surge || !simple || !hasTime || !unprotected || d.recreate || d.replicas == 0,
			"surge: %s is evicted without one", p.Name)
		return
	}
	// An earlier tier that did not surge, or that a budget held, takes the same time with or without this pod's surge.
	afterEarlierTier := p.kind > ordinary && w.earlierTierWaited
	w.require(!simple || grace == p.grace || afterEarlierTier || p.budgetOpens > 0 || p.hostPort && w.BalancerWait > 0 || p.pinned ||
		p.promiseEnds > 0, "surge: %s gets %s of its %s", p.Name, grace, p.grace)
	// A watch may be a moment behind, and an eviction that is on its way cannot be called back.
	behind := time.Since(d.changed) <= time.Second+w.slowest() || w.apiUnreliable()
	if w.serving(d, p) >= d.replicas-p.short || behind {
		w.reach("replaced before its eviction")
		return
	}
	timedOut := w.sinceMark() >= surgeTimeout-time.Second
	lastMoment := w.pressingFor(p, p.grace+5*time.Second+10*time.Minute*time.Duration(w.lastTier-p.kind))
	noDeadline := w.raised(func(n *notice) bool { return !n.voluntary && n.allowed == 0 })
	w.require(timedOut || lastMoment || noDeadline || d.quota,
		"surge: %s is evicted, which leaves %d of %d", p.Name, w.serving(d, p), d.replicas)
	automatic := !w.raised(func(n *notice) bool { return !n.voluntary || n.Source == departure.Requested })
	w.require(!automatic || w.serving(d, p) > 0, "surge: an automatic drain evicts %s, the last ready pod", p.Name)
}

// checkReplacedPodsGo runs shortly after a replacement has become ready.
func (w *world) checkReplacedPodsGo(d *deployment) {
	staying := slices.DeleteFunc(slices.Clone(d.remote), func(p *corev1.Pod) bool { return !isReady(p) || surge.IsMarked(p) })
	if !w.calm() || len(staying) < d.replicas || time.Since(d.changed) < 5*time.Second ||
		slices.ContainsFunc(d.remote, func(p *corev1.Pod) bool {
			return time.Since(p.CreationTimestamp.Time) < d.startsIn+2*time.Second
		}) {
		return
	}
	for _, p := range w.pods {
		free := p.kind == ordinary && !p.hostPort && p.budgetOpens == 0 && !p.operated
		w.require(p.deployment != d || !free || !surge.IsMarked(p.Pod) || !p.signalled.IsZero(),
			"surge: %s is replaced, and still there", p.Name)
	}
}

// checkNoEscape runs shortly after a Deployment has changed.
func (w *world) checkNoEscape(d *deployment) {
	for _, p := range w.pods {
		if p.deployment == d && surge.IsMarked(p.Pod) && p.signalled.IsZero() && d.replicas == 0 && w.calm() {
			// After its last moment the pod is on its way out, and another patch could only delay that.
			record := w.storedRecord(w.node)
			isDue := record != nil && !record.Deadline.IsZero() && departure.ReadHold(p.Annotations).Until.Before(time.Now())
			w.require(!surge.IsDetached(p.Pod) || isDue, "surge: %s has escaped its Deployment", p.Name)
		}
	}
}

func (w *world) checkNothingSurged() {
	for _, p := range w.pods {
		w.require(!surge.IsMarked(p.Pod) || !p.signalled.IsZero(), "surge: %s is left marked", p.Name)
	}
	for _, d := range w.deployments {
		live := slices.DeleteFunc(w.podsOf(d), func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil })
		w.require(len(live) <= d.replicas, "surge: %s is left with %d pods of %d", d.name, len(live), d.replicas)
	}
}
