package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// The exit codes of a process that SIGTERM or SIGKILL ends.
const (
	exitTerminated = 128 + 15
	exitKilled     = 128 + 9
)

// job is what decides whether a Job outlives the loss of a pod.
type job struct {
	Object
	failed, limit int
	limitPerIndex *int32
	accepts       []string
	rules         []batchv1.PodFailurePolicyRule
}

func newJob(from *batchv1.Job) job {
	j := job{
		Object: objectOf("Job", from), failed: int(from.Status.Failed), accepts: acceptedBy(from),
		limit: int(ptr.Deref(from.Spec.BackoffLimit, 6)), limitPerIndex: from.Spec.BackoffLimitPerIndex,
	}
	if policy := from.Spec.PodFailurePolicy; policy != nil {
		j.rules = policy.Rules
	}
	return j
}

// indexFailures is 0 if the annotation is missing or no number, as it is for the Job controller.
func indexFailures(p *corev1.Pod) int {
	failures, _ := strconv.Atoi(p.Annotations[batchv1.JobIndexFailureCountAnnotation])
	return failures
}

// onEviction is the action of the first rule that matches an evicted pod with this exit code.
func (j job) onEviction(exitCode int32) batchv1.PodFailurePolicyAction {
	for _, rule := range j.rules {
		matches := slices.ContainsFunc(rule.OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return c.Type == corev1.DisruptionTarget && cmp.Or(c.Status, corev1.ConditionTrue) == corev1.ConditionTrue
		})
		if codes := rule.OnExitCodes; codes != nil {
			matches = slices.Contains(codes.Values, exitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
		}
		if matches {
			return rule.Action
		}
	}
	return batchv1.PodFailurePolicyActionCount
}

// failsWithout says why the eviction of a pod would fail the Job, or "". One failed index fails the Job in the end.
func (j job) failsWithout(p *pod) string {
	for _, exitCode := range []int32{exitTerminated, exitKilled} {
		switch action := j.onEviction(exitCode); {
		case action == batchv1.PodFailurePolicyActionIgnore:
		case action != batchv1.PodFailurePolicyActionCount:
			return fmt.Sprintf("its podFailurePolicy answers one with %s", action)
		case j.limitPerIndex != nil && p.indexFailures >= int(*j.limitPerIndex):
			return fmt.Sprintf("an index has no retry left under backoffLimitPerIndex: %d", *j.limitPerIndex)
		case j.failed >= j.limit:
			return fmt.Sprintf("it has no retry left under backoffLimit: %d", j.limit)
		}
	}
	return ""
}

func jobsThatAnEvictionFails(s *snapshot) []Finding {
	var found []Finding
	for _, j := range s.jobs {
		if pods := filter(s.byWorkload[j.Object], func(p *pod) bool { return p.moves() && j.failsWithout(p) != "" }); len(pods) > 0 {
			found = append(found, Finding{
				Severity: Warning, Object: j.Object, pods: pods,
				Problem: "fails on one eviction: " + j.failsWithout(pods[0]),
				Remedy:  "Start its podFailurePolicy with a rule that ignores the pod condition DisruptionTarget, or allow more retries.",
			})
		}
	}
	return found
}
