package history

import (
	"context"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// jobLooks is how long after its pod has gone a Job is read. Its controller takes a second or so to see that.
var jobLooks = []time.Duration{time.Second, 3 * time.Second, 10 * time.Second}

// nextJobLook returns when to see whether the drain has failed a Job, or zero if there is no need.
func (w *eventWriter) nextJobLook(a affected) time.Time {
	var gone time.Time
	for _, p := range a.pods {
		if p.JobFailure != "" {
			return time.Time{}
		} else if p.Replacement.Ready.IsZero() {
			gone = departure.Later(gone, p.Gone)
		}
	}
	i := slices.IndexFunc(jobLooks, func(after time.Duration) bool { return gone.Add(after).After(w.read[a.workloadKey]) })
	if a.kind != "Job" || w.Jobs == nil || gone.IsZero() || i < 0 {
		return time.Time{}
	}
	return gone.Add(jobLooks[i])
}

// readWorkload puts in the record what only the workload says of the damage. What cannot be read stays unknown.
func (w *eventWriter) readWorkload(ctx context.Context, a *affected) {
	var look, lastRead time.Time
	w.withSent(func() { look, lastRead = w.nextJobLook(*a), w.read[a.workloadKey] })
	unread := func(p Pod) bool {
		return p.leavesGap() && p.Replicas == 0 && !p.Left().Before(lastRead.Truncate(time.Second))
	}
	var change func(*Pod)
	switch {
	case !look.IsZero() && !w.now().Before(look):
		reason := w.jobFailure(ctx, a.namespace, a.name)
		change = func(p *Pod) { p.JobFailure = reason }
	case slices.ContainsFunc(a.pods, unread):
		change = w.readCounts(ctx, *a)
	default:
		return
	}
	w.withSent(func() { w.read[a.workloadKey] = w.now() })
	w.locked(func() {
		for i := range a.pods {
			p := w.pods[a.pods[i].ID]
			change(&a.pods[i])
			w.editPod(p, func() { change(p) })
		}
	})
}

// readCounts lists the workload's pods only if someone else has deleted one, since no replacement may be due for that.
func (w *eventWriter) readCounts(ctx context.Context, a affected) (change func(*Pod)) {
	stored, reader := a.pods[0].Workload, workload.NewReader(w.API)
	ref := workload.Ref{APIVersion: stored.APIVersion, Kind: a.kind, Namespace: a.namespace, Name: a.name, UID: stored.UID}
	spec, err := reader.ReadSpec(ctx, ref)
	if err != nil || !spec.HasSpec() {
		return func(*Pod) {}
	}
	spare := map[string]bool{}
	for _, p := range a.pods {
		if p.How != Observed || !p.leavesGap() {
			continue
		}
		if state, err := reader.Read(ctx, ref); err == nil {
			spare[p.ID] = state.Count(func(other *workload.Pod) bool { return other.WasReadyAt(p.Left()) }) >= state.Replicas
		}
	}
	return func(p *Pod) { p.Replicas, p.Spare = spec.Replicas, p.Spare || spare[p.ID] }
}

func (w *eventWriter) jobFailure(ctx context.Context, namespace, name string) string {
	job, err := w.Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	for _, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget) && c.Status == corev1.ConditionTrue {
			return shorten(c.Reason, maxPodText)
		}
	}
	return ""
}
