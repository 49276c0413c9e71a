package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// This file has the rules about what must happen, and in what order. rules_test.go has those about what must not.

// heartbeatTimeout is the shortest that a lifecycle hook can have.
const heartbeatTimeout = 30 * time.Second

// stallTimeout is how long an automatic drain may go without progress.
const stallTimeout = 10 * time.Minute

// calm reports whether the agent has been running, with an API server that answers at once, since the world began.
func (w *world) calm() bool {
	return w.lastTrouble.IsZero() && !w.apiUnreliable() && w.agent != nil && w.slowest() == 0 && !w.watchSilent()
}

func (w *world) deadlineWithin(d time.Duration) bool {
	return w.raised(func(n *notice) bool { return n.allowed > 0 && time.Until(n.deadline()) <= d })
}

// onlyOpenEnded reports whether every notice so far is one that lets the machine stay for as long as it likes.
func (w *world) onlyOpenEnded() bool {
	return !w.raised(func(n *notice) bool { return !n.voluntary || n.allowed > 0 })
}

// sinceMark is how long the balancers have had to notice. An agent that cannot be sure
// of its mark counts from when it began to leave, which is no earlier than the first notice.
func (w *world) sinceMark() (longest time.Duration) {
	if w.calm() && !w.firstMarked.IsZero() {
		return time.Since(w.firstMarked)
	}
	for _, n := range w.notices {
		if !n.raised.IsZero() {
			longest = max(longest, time.Since(n.raised))
		}
	}
	return longest
}

// checkMark runs when a write adds the draining taint.
func (w *world) checkMark() {
	w.firstMarked = departure.Earliest(w.firstMarked, time.Now())
	w.lastProgress = time.Now()
	w.after(stallTimeout, w.checkNotStuck)
	if w.onlyOpenEnded() {
		w.reach("marked with a slot")
		w.require(!w.calm() || !w.paused() || w.age()-w.PauseFrom < time.Second, "pause: a voluntary drain starts")
		// A slow write may land after its drain was cancelled. The next write undoes it.
		w.require(w.holdsSlot || time.Since(w.slotReleased) < w.Slow["patch"], "slot: a voluntary drain starts without a fleet slot")
	}
}

// checkTurn runs when a pod is first signalled.
func (w *world) checkTurn(p *pod) {
	w.require(!w.calm() || w.node == nil || w.node.Spec.Unschedulable, "order: %s is signalled before the node is cordoned", p.Name)
	if p.kind > ordinary && !w.pressing(p) {
		w.reach("later tier in its turn")
		for _, other := range w.pods {
			visible := other.arrived
			if age := visible.Sub(w.start); age >= w.OutageFrom && age < w.OutageUntil {
				visible = w.start.Add(w.OutageUntil)
			}
			known := time.Since(visible) > time.Second+w.slowest() && (!w.watchSilent() || other.arrived.Equal(w.start)) &&
				slices.ContainsFunc(w.seenPods, func(seen *corev1.Pod) bool { return seen.UID == other.UID })
			w.require(other.kind >= p.kind || other.replacement || !known, "tiers: %s is signalled while %s still runs", p.Name, other.Name)
		}
	}
	if p.hostPort && w.BalancerWait > 0 && !w.deadlineWithin(35*time.Second) && !w.pressingFor(p, p.grace) {
		w.reach("waited for the balancers")
		w.require(w.sinceMark() >= w.BalancerWait, "--lb-wait: %s is signalled %s after the mark", p.Name, w.sinceMark())
	}
}

// checkLingered runs before anything that stops the node from forwarding traffic.
func (w *world) checkLingered(claim string) {
	if w.Linger > 0 && !w.deadlineWithin(15*time.Second) {
		w.reach("lingered")
		w.require(w.sinceMark() >= w.Linger, "--lb-linger: %s %s after the mark", claim, w.sinceMark())
	}
}

// checkPrompt runs shortly after a spot notice. By then each pod that nothing holds has had its signal.
func (w *world) checkPrompt() {
	if !w.calm() || w.age() < 10*time.Second || len(w.notices) > 1 {
		return
	}
	w.reach("prompt")
	w.require(w.node == nil || draining(w.node), "a spot notice has not marked the Node")
	for _, p := range w.pods {
		free := p.kind == ordinary && !p.hostPort && p.budgetOpens == 0 && p.arrived.Equal(w.start) && p.deployment == nil
		w.require(!free || !p.signalled.IsZero(), "a spot notice has not signalled %s, which nothing holds", p.Name)
	}
}

func (w *world) checkSlotHandedOver() {
	if w.onlyOpenEnded() {
		w.reach("slot handed over")
		w.require(w.holdsSlot && w.handedOver, "slot: a replacement is asked for, and the fleet slot is not kept for it")
	}
}

// checkHeartbeats runs for as long as the lifecycle hook waits for the agent.
func (w *world) checkHeartbeats(n *notice) {
	if w.reached["hook completed"] || !time.Now().Before(n.deadline()) || w.deadlineWithin(0) || !w.calm() || w.Faults[awsAPI] > 0 {
		return
	}
	w.reach("hook kept waiting")
	quiet := time.Since(departure.Later(w.lastHeartbeat, n.raised))
	w.require(quiet <= heartbeatTimeout, "heartbeats: the lifecycle hook has had none for %s", quiet)
	w.after(heartbeatTimeout/2, func() { w.checkHeartbeats(n) })
}

// checkShutdownMayGoOn runs when the agent lets go of logind's lock.
func (w *world) checkShutdownMayGoOn() {
	i := slices.IndexFunc(w.notices, func(n *notice) bool { return n.Source == departure.Shutdown && n.shown })
	if i < 0 || len(w.notices) > 1 || !w.calm() || w.lockReleased {
		return
	}
	w.reach("shutdown held")
	for _, p := range w.pods {
		mustGo := p.kind < daemon && p.arrived.Before(w.notices[i].raised)
		w.require(!mustGo || w.deadlineWithin(6*time.Second), "shutdown: the lock is released while %s still runs", p.Name)
	}
}

// checkShutdownReleased runs when logind's patience is over.
func (w *world) checkShutdownReleased() {
	record := w.storedRecord(w.node)
	finished := record != nil && !record.Progress.Finished.IsZero() && time.Since(record.Progress.Finished) > 2*time.Second
	w.require(!finished || !w.calm() || w.lockReleased, "shutdown: the lock is still held after the drain has finished")
}

// checkRequestMarks runs once a request has had the chance of a slot. Only a protected pod may still hold it, never a budget.
func (w *world) checkRequestMarks(n *notice) {
	protected := slices.ContainsFunc(w.pods, func(p *pod) bool { return p.pinned || p.promiseEnds > 0 })
	if w.calm() && n.shown && len(w.notices) == 1 && !protected && !w.ControlPlane && w.Faults[leases] == 0 &&
		(w.PauseUntil == 0 || n.allowed > 0) {
		w.reach("request marked")
		w.require(!w.firstMarked.IsZero(), "a request that nothing protects against has not marked the Node")
	}
}

// checkNotStuck runs for as long as an automatic drain evicts.
func (w *world) checkNotStuck() {
	record := w.storedRecord(w.node)
	if !w.calm() || !record.IsLeaving() || !record.Automatic() || record.Progress.Step != departure.StepEvict {
		return
	}
	since := w.lastProgress
	for _, p := range w.pods {
		since = departure.Later(since, p.signalled.Add(p.granted))
	}
	// A drain that goes on for another notice starts its clock again.
	if len(w.notices) > 1 {
		since = departure.Later(since, record.Progress.Trying)
	}
	// Waiting for a replacement counts as progress.
	if w.Surge && len(w.deployments) > 0 {
		since = departure.Later(since, record.Progress.Leaving.Add(surgeTimeout))
	}
	w.require(time.Since(since) < stallTimeout+w.BalancerWait+5*time.Second,
		"an automatic drain keeps its slot %s after its last progress", time.Since(since))
	w.after(10*time.Second, w.checkNotStuck)
}

// checkStalled runs when a drain gives up for want of progress.
func (w *world) checkStalled() {
	w.reach("stalled")
	w.require(!w.calm() || time.Since(w.lastProgress) >= stallTimeout-time.Second,
		"a drain gives up %s after its last progress", time.Since(w.lastProgress))
}
