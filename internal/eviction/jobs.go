package eviction

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// WaitsForJob reports whether the plan lets a pod finish before it is evicted.
// A machine that goes with no known deadline may die at any moment, so nothing waits there.
func (r Rules) WaitsForJob(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return r.Plan.WaitForJobs > 0 && (r.Plan.Voluntary || !r.Plan.Deadline.IsZero()) &&
		owner != nil && owner.Kind == "Job" && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

// JobsFirst is a Surger that also holds back the running pods of Jobs.
type JobsFirst struct {
	Surger
	Rules Rules
	// Started is when the drain began.
	Started time.Time
}

// Check ends the wait at the pod's last moment, if that comes first.
func (j JobsFirst) Check(ctx context.Context, pod *corev1.Pod, latest time.Time) SurgeStatus {
	if !j.Rules.WaitsForJob(pod) {
		return j.Surger.Check(ctx, pod, latest)
	}
	until := departure.Earliest(j.Started.Add(time.Duration(j.Rules.Plan.WaitForJobs)), latest)
	return SurgeStatus{Until: until, Note: "its Job may finish first, until " + until.UTC().Format(time.TimeOnly) + " UTC"}
}
