package surge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

// surge takes a Deployment's pod from its ReplicaSet, and holds it until it is replaced.
func (s *Surger) surge(ctx context.Context, pod *corev1.Pod, state *podState) {
	if mark := ReadMark(pod); mark != nil && mark.Deployment.UID != "" {
		w, release := s.watchDeployment(ctx, pod.Namespace, mark.Deployment)
		defer release()
		s.hold(ctx, pod, mark, w, state)
		return
	}
	err := s.findAndSurge(ctx, pod, state)
	// An outage holds the eviction back too, so giving up would only leave the Deployment short once it is over.
	for isOutage(err) && ctx.Err() == nil && !s.overdue(state) {
		err = s.findAndSurge(ctx, pod, state)
	}
	if err == nil || ctx.Err() != nil {
		return
	}
	if !errors.As(err, new(Unfit)) {
		s.OnEnded(pod, Refused, 0, err.Error())
	}
	s.set(state, false, noSurge(err))
}

// findAndSurge saves a request by going by names first. A Deployment names a ReplicaSet that it creates
// after itself and the template's hash. Only one that it has adopted must be read.
func (s *Surger) findAndSurge(ctx context.Context, pod *corev1.Pod, state *podState) error {
	if err := try(ctx, func(ctx context.Context) error { return checkClaims(ctx, s.API, pod) }); err != nil {
		return err
	}
	replicaSet := *controller(pod, "ReplicaSet")
	if name, ok := strings.CutSuffix(replicaSet.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok {
		if err := s.detachAndHold(ctx, pod, &Mark{ReplicaSet: replicaSet, Deployment: Owner{Name: name}}, state); !errors.Is(err, errNoDeployment) {
			return err
		}
	}
	var deployment *Owner
	if err := try(ctx, func(ctx context.Context) (err error) {
		deployment, err = findDeployment(ctx, s.API, pod)
		return err
	}); err != nil {
		return err
	}
	return s.detachAndHold(ctx, pod, &Mark{ReplicaSet: replicaSet, Deployment: *deployment}, state)
}

func (s *Surger) detachAndHold(ctx context.Context, pod *corev1.Pod, mark *Mark, state *podState) error {
	w, release := s.watchDeployment(ctx, pod.Namespace, mark.Deployment)
	defer release()
	err := s.detach(ctx, pod, mark, w, state)
	if err == nil {
		s.hold(ctx, pod, mark, w, state)
	}
	return err
}

// detach completes the mark from the first state of the Deployment, and sends the patch.
func (s *Surger) detach(ctx context.Context, pod *corev1.Pod, mark *Mark, w *workload, state *podState) (err error) {
	start := time.Now()
	each(ctx, w, func(v view) bool {
		switch err = v.err; {
		case s.overdue(state) && !s.Plan.KeepsLastPod():
			err = Unfit("the time to wait for a replacement is over")
		case !v.known:
			if err == nil {
				err = errors.New("its Deployment and pods could not be read")
			}
			return isFinal(err) || time.Since(start) > retryFor
		case v.deployment == nil, mark.Deployment.UID == "" && !selects(v.deployment.Spec.Selector, pod):
			err = errNoDeployment
		default:
			if err = checkInPlan(v.deployment, s.Plan); err == nil && len(hardSpreads(v.deployment)) > 0 && !s.cordonTainted() {
				return false // until a controller adds the cordon's taint, the scheduler still counts the pods here
			}
			mark.Deployment.UID = v.deployment.UID
			mark.Revision, mark.Short = v.deployment.Annotations[revisionAnnotation], newReplicas(v.deployment, pod, v.pods, s.Now()).short()
		}
		return true
	})
	if err == nil {
		if _, err = s.patch(ctx, pod, mark.detach()); err != nil {
			err = fmt.Errorf("the patch failed: %w", err)
		}
	}
	return err
}

func (s *Surger) cordonTainted() bool {
	n := s.Node()
	return n != nil && slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&cordonTaint) })
}

// hold follows a surged pod until it stops. A pod that is let go but not yet evicted is held again if its replacement fails.
func (s *Surger) hold(ctx context.Context, pod *corev1.Pod, mark *Mark, w *workload, state *podState) {
	start := time.Now()
	// forGood is set once the pod is back in its ReplicaSet to be evicted, so that no replacement comes before its end.
	// It is then held again only while it is the last ready pod.
	var ended, reattached, forGood bool
	var letGo string
	end := func(outcome Outcome, why string) {
		if !ended {
			ended = true
			s.OnEnded(pod, outcome, time.Since(start), why)
		}
	}
	reattach := func(current *corev1.Pod) {
		if !reattached && mark.detached(current) {
			_, err := s.patch(ctx, pod, mark.reattach())
			reattached = err == nil || isFinal(err)
		}
	}
	keepsLast := sync.OnceValue(func() bool { return s.keepsLast(ctx, pod, w.read().deployment) })
	each(ctx, w, func(v view) bool {
		current := v.find(pod)
		// Once the watch shows this pod's mark, it has also shown every mark that another agent set before.
		if !v.known || current != nil && !IsMarked(current) {
			if s.overdue(state) {
				s.outOfTime(state, "its replacement could not be watched", s.Plan.KeepsLastPod(), end)
			}
			return false
		}
		if current == nil || v.deployment == nil {
			end(Undone, "the pod or its Deployment is gone")
			s.set(state, false, "")
			return true
		}

		r := newReplicas(v.deployment, current, v.pods, s.Now())
		what, inTheWay := r.waitingFor(s.Started, s.Plan.AllowDowntime)
		stopping := current.DeletionTimestamp != nil
		leavesUnreplaced := !r.replaced(mark) && (!eviction.IsReady(current) || (inTheWay || s.overdue(state)) && !(r.isLast() && keepsLast()))
		// A ReplicaSet that cannot create a pod backs off, and only the end of one of its own pods wakes it.
		if r.escaped(mark) && !stopping && !r.displacesReadyPod() || leavesUnreplaced && r.missing() {
			reattach(current)
		}
		forGood = forGood || leavesUnreplaced && reattached
		switch {
		case replicasOf(v.deployment) == 0:
			end(Undone, "its Deployment was scaled to 0")
			s.set(state, false, "its Deployment was scaled to 0")
		case r.replaced(mark):
			end(Replaced, "")
			s.set(state, false, "its replacement is available")
		case s.overdue(state):
			s.outOfTime(state, what, r.isLast() && eviction.IsReady(current) && keepsLast(), end)
		case !eviction.IsReady(current):
			end(Undone, "the pod stopped being ready")
			s.set(state, false, "")
		case leavesUnreplaced:
			end(Blocked, what)
			letGo = "it is in the way: " + what
			s.set(state, false, letGo)
		case !forGood, r.isLast() && keepsLast():
			s.set(state, true, what)
		default:
			s.set(state, false, letGo)
		}
		return stopping
	})
	if ctx.Err() == nil {
		end(Undone, "")
	}
}

// keepsLast reports whether the drain gives up rather than evict the Deployment's last ready pod. A reboot does
// not if no other node fits the pod: an autoscaler has had its chance to add one, and the pod comes back with its node.
func (s *Surger) keepsLast(ctx context.Context, pod *corev1.Pod, d *appsv1.Deployment) bool {
	var onlyHere bool
	if s.Plan.KeepsLastPod() && s.Plan.Action == departure.Reboot && d != nil {
		// If that cannot be told, the pod is kept.
		_ = try(ctx, func(ctx context.Context) (err error) {
			onlyHere, err = s.OnlyHere(ctx, pod, &d.Spec.Template.Spec)
			return err
		})
	}
	return s.Plan.KeepsLastPod() && !onlyHere
}

// outOfTime lets the pod go, unless it is kept as its Deployment's last ready one.
func (s *Surger) outOfTime(state *podState, what string, keep bool, end func(Outcome, string)) {
	end(TimedOut, what)
	if keep {
		s.mu.Lock()
		state.Kept = true
		s.mu.Unlock()
		s.set(state, true, "it is the last ready pod of its Deployment, and "+what)
	} else {
		s.set(state, false, "the time is up, and "+what)
	}
}
