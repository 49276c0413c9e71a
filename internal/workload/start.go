package workload

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// longestStart tells a start from a pod that has been unready since, which leaves no other trace.
const longestStart = 15 * time.Minute

// StartTime is how long a pod like this one takes to be ready: as this one was seen to, or as its probes' delays demand.
func StartTime(pod *corev1.Pod) (start time.Duration) {
	for i := range pod.Spec.Containers {
		for _, probe := range []*corev1.Probe{pod.Spec.Containers[i].StartupProbe, pod.Spec.Containers[i].ReadinessProbe} {
			if probe != nil {
				start = max(start, time.Duration(probe.InitialDelaySeconds)*time.Second)
			}
		}
	}
	for i := range pod.Status.ContainerStatuses {
		if pod.Status.ContainerStatuses[i].RestartCount > 0 {
			return start
		}
	}
	// The wait for a node is no part of it.
	placed := departure.Later(pod.CreationTimestamp.Time, Condition(pod, corev1.PodScheduled).LastTransitionTime.Time)
	if seen := Condition(pod, corev1.PodReady).LastTransitionTime.Sub(placed); IsReady(pod) && seen <= longestStart {
		start = max(start, seen)
	}
	return start
}
