package surge

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/eviction"
)

// takeTurn makes a StatefulSet with no budget lose one pod at a time across all nodes, and only while its others are ready.
func (s *Surger) takeTurn(ctx context.Context, pod *corev1.Pod, state *podState) {
	defer func() {
		if ctx.Err() == nil {
			s.set(state, false, "")
		}
	}()
	owner := controller(pod, "StatefulSet")
	var set *appsv1.StatefulSet
	var budgets []policyv1.PodDisruptionBudget
	err := try(ctx, func(ctx context.Context) (err error) {
		if set, err = s.API.StatefulSet(ctx, pod.Namespace, owner.Name); err == nil {
			budgets, err = s.API.Budgets(ctx, pod.Namespace)
		}
		return err
	})
	if err != nil || ptr.Deref(set.Spec.Replicas, 1) < 2 || len(budgetsOf(pod, budgets)) > 0 {
		return
	}

	turn := s.queue(ctx, pod)
	w, release := s.watch(ctx, workloadKey{pod.Namespace, *owner}, func(ctx context.Context, w *workload) { s.watchPods(ctx, w, pod.Namespace, set.Spec.Selector) })
	defer release()
	each(ctx, w, func(v view) bool {
		current := v.find(pod)
		if s.timedOut() || s.overdue(state) || v.known && (current == nil || !eviction.IsReady(current)) {
			return true
		}
		if v.known && turn == "" && IsMarked(current) {
			turn = s.queue(ctx, pod) // other nodes wait for a mark that has no turn
		}
		if !v.known || turn != "" && turnOf(current) != turn {
			return false
		}
		note := waitsFor(set, current, v.pods)
		s.set(state, note != "", note)
		return false
	})
}

// queue marks the pod, and then writes the resource version of that patch into the mark as its turn.
// Every agent so gets a later turn than all that it could have missed. If it may not patch, the turn is empty.
func (s *Surger) queue(ctx context.Context, pod *corev1.Pod) string {
	if turn := turnOf(pod); turn != "" {
		return turn
	}
	turn, err := s.patch(ctx, pod, Change{Mark: &Mark{}})
	if err == nil {
		_, err = s.patch(ctx, pod, Change{Mark: &Mark{Turn: turn}})
	}
	if err != nil {
		return ""
	}
	return turn
}

func turnOf(pod *corev1.Pod) string { return ptr.Deref(ReadMark(pod), Mark{}).Turn }

// waitsFor says what keeps it from being the pod's turn, or returns "".
func waitsFor(set *appsv1.StatefulSet, pod *corev1.Pod, pods []*corev1.Pod) string {
	ready := 0
	for _, other := range pods {
		if owner := controller(other, "StatefulSet"); owner == nil || owner.UID != set.UID {
			continue
		}
		if !eviction.IsReady(other) {
			return "it waits until " + other.Name + " of its StatefulSet is ready"
		}
		ready++
		// A mark with no turn yet may be about to get an earlier one.
		order, err := resourceversion.CompareResourceVersion(turnOf(other), turnOf(pod))
		if other.UID != pod.UID && IsMarked(other) && (err != nil || order < 0) {
			return "it waits for " + other.Name + " of its StatefulSet to move first"
		}
	}
	if want := int(ptr.Deref(set.Spec.Replicas, 1)); ready < want {
		return fmt.Sprintf("it waits until its StatefulSet has %d ready pods, not %d", want, ready)
	}
	return ""
}

func budgetsOf(pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget) []policyv1.PodDisruptionBudget {
	return slices.DeleteFunc(slices.Clone(budgets), func(b policyv1.PodDisruptionBudget) bool { return !selects(b.Spec.Selector, pod) })
}

// HeldByBudget reports whether one of the budgets selects the pod and allows no disruption.
func HeldByBudget(pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget) bool {
	return slices.ContainsFunc(budgetsOf(pod, budgets), func(b policyv1.PodDisruptionBudget) bool { return b.Status.DisruptionsAllowed == 0 })
}
