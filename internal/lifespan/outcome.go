package lifespan

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Outcome is how a promise ended.
type Outcome struct {
	Promise Promise
	Kept    bool
	Cause   string
}

// Why a promise was kept.
const (
	causeElapsed   = "elapsed"
	causeFinished  = "finished"
	causeWithdrawn = "withdrawn"
	causeDeleted   = "deleted"
)

// Why a promise was broken, other than by a departure.
const (
	causeEvicted   = "evicted"
	causePreempted = "preempted"
	causeKubelet   = "kubelet"
	causeTainted   = "tainted"
	causeDisrupted = "disrupted"
)

// Outcomes lists the ways in which a promise ends, other than by a departure.
func Outcomes() []Outcome {
	return []Outcome{
		{Kept: true, Cause: causeElapsed}, {Kept: true, Cause: causeFinished},
		{Kept: true, Cause: causeWithdrawn}, {Kept: true, Cause: causeDeleted},
		{Cause: causeEvicted}, {Cause: causePreempted}, {Cause: causeKubelet}, {Cause: causeTainted}, {Cause: causeDisrupted},
	}
}

// PromiseTracker notices when promises end, and why. Its zero value is ready for use.
type PromiseTracker struct {
	open map[types.UID]Promise
}

// Ended returns the promises that have ended since the last call. departure is
// the cause for which the node is being drained, or empty.
func (l *PromiseTracker) Ended(state State, pods []*corev1.Pod, departure string, now time.Time) []Outcome {
	open := map[types.UID]Promise{}
	byUID := map[types.UID]*corev1.Pod{}
	for _, pod := range pods {
		byUID[pod.UID] = pod
		if promise, ok := state.Promise(pod); ok && promise.Until.After(now) {
			open[pod.UID] = promise
		}
	}
	var outcomes []Outcome
	for uid, promise := range l.open {
		if _, holds := open[uid]; !holds {
			kept, cause := outcomeOf(promise, byUID[uid], departure, now)
			outcomes = append(outcomes, Outcome{Promise: promise, Kept: kept, Cause: cause})
		}
	}
	l.open = open
	return outcomes
}

// outcomeOf says whether a promise that has ended was kept, and why. pod is nil if it no longer exists.
func outcomeOf(promise Promise, pod *corev1.Pod, departure string, now time.Time) (kept bool, cause string) {
	disruption := disruptionOf(pod)
	switch {
	case !promise.Until.After(now):
		return true, causeElapsed
	case disruption == "" && hasFinished(pod):
		return true, causeFinished
	case isActive(pod):
		return true, causeWithdrawn
	case departure != "":
		return false, departure
	case disruption != "":
		return false, disruption
	default:
		return true, causeDeleted
	}
}

func hasFinished(pod *corev1.Pod) bool {
	return pod != nil && (pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed)
}

// disruptionOf returns the cause in a pod's DisruptionTarget condition, or "" if it has none.
func disruptionOf(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type != corev1.DisruptionTarget || condition.Status != corev1.ConditionTrue {
			continue
		}
		switch condition.Reason {
		case "EvictionByEvictionAPI":
			return causeEvicted
		case corev1.PodReasonPreemptionByScheduler:
			return causePreempted
		case corev1.PodReasonTerminationByKubelet:
			return causeKubelet
		case "DeletionByTaintManager":
			return causeTainted
		default:
			return causeDisrupted
		}
	}
	return ""
}
