package surge

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// cordonDrain returns the Drain for someone else's cordon. It is nil if there is none, and after --surge-timeout.
func (o *Owner) cordonDrain(n *corev1.Node, now time.Time) *Drain {
	since, cordoned := cordonedByOthers(n)
	if !o.OnCordon || !cordoned {
		o.cordonSeen = time.Time{}
		return nil
	}
	o.cordonSeen = departure.Earliest(since, o.cordonSeen, now)
	switch {
	case now.Sub(o.cordonSeen) >= o.Timeout:
		return nil
	case o.drain != nil && o.drain.forCordon:
		return o.drain
	}
	// There is no record, and the pod's mark has all that an undo needs.
	return &Drain{
		Plan: departure.Plan{Voluntary: true}, Started: o.cordonSeen, forCordon: true,
		BeforePatch: func() {}, OnAvailable: func(workload.Ref, int) {},
	}
}

// cordonedByOthers also says since when, if the cordon's taint does.
func cordonedByOthers(n *corev1.Node) (since time.Time, cordoned bool) {
	if n == nil || !n.Spec.Unschedulable {
		return since, false
	}
	if record, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation); record != nil && record.OwnMarks.Cordon {
		return since, false
	}
	for _, taint := range n.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			since = taint.TimeAdded.Time
		}
	}
	return since, true
}

// askForCordon surges a pod that a closed budget holds, so that whoever cordoned the node can evict it.
func (o *Owner) askForCordon(ctx context.Context, pod *corev1.Pod, now time.Time) {
	if state := o.pods[pod.UID]; state != nil && state.asked {
		return
	}
	if !IsDetached(pod) {
		if CheckPod(pod) != nil || o.Protected(pod) {
			return
		}
		if budget, _ := o.tracker.Budget(ctx, pod); budget == nil || !budget.Closed { // the watch tries again by itself
			return
		}
	}
	o.ask(pod, o.stateOf(pod), now)
}
