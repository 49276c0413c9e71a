package simulation

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// audit is what the checks of the rules remember.
type audit struct {
	// lastTrouble is when the agent was last dead, or the API server last failed it.
	lastTrouble time.Time
	// leftUnrecorded is set if a balancer was left while the API server could not take the note of it.
	leftUnrecorded bool
	// stranded is set if an agent has died under a stopped kubelet, where nothing restarts it.
	stranded bool
	// earlierTierWaited is set once an ordinary pod has been signalled without a surge, or after its budget has held it.
	earlierTierWaited bool
	// lastTier is the latest tier that any pod has been in.
	lastTier kind
	// firstMarked is when the Node first got the draining taint.
	firstMarked  time.Time
	slotReleased time.Time
	// lastProgress is when the Node was last marked, or a pod signalled or gone.
	lastProgress time.Time
}

func (w *world) apiUnreliable() bool {
	return w.Faults[apiServer] > 0 || w.OutageUntil > 0 || w.Slow["patch"] > 0
}

func (w *world) storedRecord(n *corev1.Node) *departure.Record {
	if n == nil {
		return nil
	}
	record, err := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	w.require(err == nil, "the agent stored a record that it cannot read: %v", err)
	return record
}

// raised reports whether a notice of the wanted sort has come to call for a drain.
func (w *world) raised(sort func(*notice) bool) bool {
	return slices.ContainsFunc(w.notices, func(n *notice) bool { return !n.raised.IsZero() && !time.Now().Before(n.raised) && sort(n) })
}

func anyNotice(*notice) bool { return true }

// foreign returns all that is on a Node and is not the agent's, except for the cordon and the exclusion label.
func foreign(n *corev1.Node) string {
	ours := func(key string) bool {
		return strings.HasPrefix(key, "nodesteward.dev/") && key != departure.RequestAnnotation
	}
	marks := slices.Collect(maps.Keys(n.Annotations))
	for key := range n.Labels {
		if key != corev1.LabelNodeExcludeBalancers {
			marks = append(marks, key)
		}
	}
	for _, taint := range n.Spec.Taints {
		marks = append(marks, taint.Key)
	}
	slices.Sort(marks)
	return strings.Join(slices.DeleteFunc(marks, ours), " ")
}

func draining(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == departure.DrainingTaint })
}

func (w *world) checkWrite(before, after *corev1.Node) {
	w.say("the Node is written: cordon %t, draining %t, %s", after.Spec.Unschedulable, draining(after),
		after.Annotations[departure.RecordAnnotation])
	w.require(foreign(before) == foreign(after), "rule 5: others' marks changed from %q to %q", foreign(before), foreign(after))
	w.require(!w.AdminCordon || after.Spec.Unschedulable, "rule 5: the admin's cordon is lifted")
	w.require(!w.AdminLabel || after.Labels[corev1.LabelNodeExcludeBalancers] == "admin", "rule 5: the admin's label is changed")
	w.require(!draining(after) || w.raised(anyNotice), "rule 6: a drain starts with no notice")
	if draining(after) {
		w.require(after.Spec.Unschedulable && after.Labels[corev1.LabelNodeExcludeBalancers] != "", "the mark is not one write")
	}
	if draining(after) && !draining(before) {
		w.checkMark()
	}

	old := w.storedRecord(before)
	if !draining(before) || old == nil || old.NodeUID != string(after.UID) {
		return
	}
	now := w.storedRecord(after)
	if now != nil && now.Progress.Leaving.Equal(old.Progress.Leaving) {
		w.require(now.Progress.Marked.Equal(old.Progress.Marked), "rule 6: the balancers' waits start again")
	}
	for _, n := range w.notices {
		binding := n.shown && !n.voluntary && (n.Source != departure.Spot ||
			time.Now().Before(n.deadline().Add(departure.MachineStaysAfter)))
		if !binding || !old.Holds(n.Source, n.ID) {
			continue
		}
		w.require(draining(after), "rules 2 and 6: the drain for %s is lost", n.Notice)
		if now != nil && old.Cause == n.Source && len(w.notices) == 1 {
			w.require(now.Deadline.Equal(old.Deadline), "rule 6: the deadline moves from %s to %s", old.Deadline, now.Deadline)
		}
	}
}

// pressing reports whether a hard deadline is near enough that a pod's budget must give way.
// It is the design's arithmetic with the most that later tiers can take.
func (w *world) pressing(p *pod) bool { return w.pressingFor(p, 0) }

// pressingFor is pressing for a pod that is to get at least the given grace.
func (w *world) pressingFor(p *pod, grace time.Duration) bool {
	return w.raised(func(n *notice) bool {
		need := 20*time.Second + w.slowest() + max(grace, min(p.grace, n.allowed/2))
		if p.volume {
			need += 30 * time.Second
		}
		if w.lastTier > p.kind {
			need += n.allowed / 2
		}
		return n.allowed > 0 && time.Until(n.deadline()) <= need
	})
}

func (w *world) checkSignal(p *pod, grace time.Duration, deleted bool) {
	w.require(w.raised(anyNotice), "rule 6: %s is signalled with no notice", p.Name)
	w.require(grace >= time.Second && grace <= p.grace, "%s is given %s of its %s", p.Name, grace, p.grace)
	w.require(grace == p.grace || w.raised(func(n *notice) bool { return n.allowed > 0 }), "%s's grace is cut with no deadline", p.Name)
	w.require(!deleted || w.pressing(p), "rule 3: the budget of %s is overridden before it must be", p.Name)
	if p.signalled.IsZero() {
		if p.deployment != nil {
			w.checkSurgeEnded(p, grace)
		}
		w.checkTurn(p)
		w.earlierTierWaited = w.earlierTierWaited || p.kind == ordinary && (!surge.IsMarked(p.Pod) || p.budgetOpens > 0)
	}
	if p.signalled.IsZero() && (p.pinned || w.age() < p.promiseEnds) {
		w.require(w.raised(func(n *notice) bool { return !n.voluntary }) || w.pressing(p),
			"a voluntary drain takes the protected pod %s", p.Name)
	}
}

// checkSignalled runs just before a hard deadline.
func (w *world) checkSignalled(n *notice) {
	refused := n.voluntary && w.ControlPlane
	// Only the agent's own death or the API server's can excuse it: no other part's.
	troubled := time.Since(w.lastTrouble) < 15*time.Second || w.apiAway() || w.agent == nil
	// An agent that was away, or could not store the notice, counts from its own first sight.
	late := n.fromSight && (!w.lastTrouble.IsZero() || w.OutageUntil > 0)
	if !n.shown || refused || troubled || late || w.age()-w.OutageUntil < 15*time.Second {
		return
	}
	for _, p := range w.pods {
		// A late pod may have to be found by a list, and be refused once, before it is deleted.
		needed := 5*time.Second + 2*w.slowest()
		if w.watchSilent() {
			needed += 10 * time.Second
		}
		waited := time.Since(p.arrived) > needed &&
			(needed == 5*time.Second || time.Since(departure.Later(n.raised, w.lastTrouble)) > needed+kube.HedgeAfter)
		neverRan := p.unstarted && w.kubeletStopped
		w.require(p.kind >= daemon || p.replacement || neverRan || !waited || !p.signalled.IsZero(),
			"rule 7: %s is not signalled before the deadline of %s", p.Name, n.Notice)
	}
}

// checkEmpty lets pass the pods that arrived too lately for anyone to know.
func (w *world) checkEmpty(claim string) {
	for _, p := range w.pods {
		w.require(p.kind >= daemon || p.replacement || time.Since(p.arrived) < time.Second, "%s, but %s is still there", claim, p.Name)
	}
}

func (w *world) checkKubeletMayStop() {
	w.require(w.raised(func(n *notice) bool { return n.givesUp && n.allowed > 0 }),
		"rule 4: the kubelet of a machine that may stay is stopped")
	w.require(!w.ControlPlane && !w.Karpenter, "rule 4: the kubelet is not the agent's to stop")
	w.require(w.revival != nil, "the kubelet is stopped with no timer to start it again")
	w.checkEmpty("rule 4: the kubelet is stopped")
	w.checkLingered("the kubelet is stopped")
	for name := range w.attachments {
		w.require(slices.ContainsFunc(w.pods, func(p *pod) bool { return p.Name == name }),
			"rule 4: the kubelet is stopped with the volume of %s attached", name)
	}
}

func (w *world) checkHookMayComplete() {
	w.require(w.raised(func(n *notice) bool { return n.Kind == "Terminated" }), "a hook is completed that is not pending")
	w.checkLingered("the hook is completed")
	late := w.deadlineWithin(5 * time.Second)
	for _, p := range w.pods {
		w.require(late || p.kind >= daemon || p.arrived.After(w.start), "the hook is completed early, with %s still there", p.Name)
	}
}

// checkHookCompleted runs when the group's patience is over.
func (w *world) checkHookCompleted() {
	excused := w.Faults[awsAPI] == 1 || time.Since(w.lastTrouble) < 2*time.Minute || w.stranded
	w.require(w.Policy.ASGHook == "" || excused || w.reached["hook completed"], "the hook is never completed")
}

// readStatus is a client of the node's port, which is given a copy of the state.
func (w *world) readStatus() {
	if a := w.agent; a != nil {
		if record := a.Status().Record; record != nil {
			record.Progress.Reason = "changed by a reader"
			again := a.Status().Record
			w.require(again == nil || again.Progress.Reason != record.Progress.Reason, "rule 8: a reader of the status changes it")
		}
	}
}

func (w *world) checkBackInService() {
	w.reach("back in service")
	w.checkNothingSurged()
	w.require(w.node != nil && !w.kubeletStopped && w.agent != nil, "the machine runs, but is no node")
	if w.node == nil {
		return
	}
	_, excluded := w.node.Labels[corev1.LabelNodeExcludeBalancers]
	ours := slices.ContainsFunc(w.node.Spec.Taints, func(t corev1.Taint) bool { return t.Key != "admin" })
	w.require(w.node.Spec.Unschedulable == w.AdminCordon && excluded == w.AdminLabel && !ours && w.storedRecord(w.node) == nil,
		"the node is not back in service: %+v %v", w.node.Spec, w.node.Annotations)
	// A slot that no record mentions expires by itself.
	w.require(!w.holdsSlot || !w.lastTrouble.IsZero() || w.reached["Node deleted"], "the fleet slot is never released")
	w.require(!w.handedOver || w.reached["Node deleted"], "the fleet slot stays handed over, and so never expires")
	w.require(w.registered || w.leftUnrecorded, "the node is not back in its balancer")
}
