package eviction

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// WaitsForJob reports whether the plan lets a pod finish before it is evicted.
// A machine that goes with no known deadline may die at any moment, so nothing waits there.
func (r Rules) WaitsForJob(pod *corev1.Pod) bool {
	return r.Plan.WaitForJobs > 0 && (r.Plan.Voluntary || !r.Plan.Deadline.IsZero()) &&
		workload.RunsToEnd(pod) && !workload.Exited(pod) && pod.DeletionTimestamp == nil &&
		(pod.Status.Phase == corev1.PodRunning || IsLostIfEvicted(pod))
}

// waitForJob holds a pod that runs to an end, but not past latest.
func (e *Evictor) waitForJob(now, latest time.Time) SurgeStatus {
	until := departure.Earliest(e.Started.Add(time.Duration(e.Plan.WaitForJobs)), latest)
	return SurgeStatus{
		Waits: now.Before(until), Until: until, Note: "its Job may finish first, until " + until.UTC().Format(time.TimeOnly) + " UTC",
	}
}
