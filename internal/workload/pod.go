package workload

import (
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Name returns namespace/name.
func Name(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// Condition returns the zero condition if the pod has none of that type.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// IsReady reports whether the pod is ready, and has not begun to stop.
func IsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Exited reports whether the pod's containers have stopped for good.
func Exited(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Finished reports whether the kubelet has no more to do for a pod. Only finalizers can keep such a pod.
// A pod that exits during its grace period is finished once the kubelet has cut that period to 0.
func Finished(pod *corev1.Pod) bool {
	return Exited(pod) && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0
}

// EvictedAt returns when a pod that is stopping was evicted through the API. The time is in whole seconds.
func EvictedAt(pod *corev1.Pod) (at time.Time, evicted bool) {
	c := Condition(pod, corev1.DisruptionTarget)
	return c.LastTransitionTime.Time, pod.DeletionTimestamp != nil && c.Reason == "EvictionByEvictionAPI"
}

// RunsToEnd reports whether the pod is meant to finish, as a Job's or a CI runner's is.
func RunsToEnd(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}

// AllowsDowntime reports whether the pod's annotation lifts the waits of a voluntary drain.
func AllowsDowntime(pod *corev1.Pod) bool {
	return IsOn(pod.Annotations[departure.AllowDowntimeAnnotation])
}

// IsTrue reads an annotation's value.
func IsTrue(text string) bool { return strings.EqualFold(strings.TrimSpace(text), "true") }

// Pod is the little that is kept of a workload's pod, because a workload may have thousands.
type Pod struct {
	UID types.UID
	// Detail is nil for a pod that is ready and has no surge's mark, as nearly all are.
	*Detail
	controller unique.Handle[Ref]
	node       unique.Handle[string]
	// These are Unix seconds.
	created, readySince int64
}

// Detail is what is kept of a pod that is not ready, or is on its way out.
type Detail struct {
	Name string
	// Mark is the value of the surge's annotation.
	Mark            string
	ready, stopping bool
	exited          bool
	// Evicted is set if the pod stops because of a disruption, and not because its controller or a person deleted it.
	Evicted bool
	// These are Unix seconds.
	scheduledAt, evictedAt int64
	Problem                Problem
}

// NewPod keeps what a State needs of a pod.
func NewPod(from *corev1.Pod) *Pod {
	p := &Pod{
		UID:        from.UID,
		controller: unique.Make(ControllerOf(from)),
		node:       unique.Make(from.Spec.NodeName),
		created:    from.CreationTimestamp.Unix(),
		readySince: Condition(from, corev1.PodReady).LastTransitionTime.Unix(),
	}
	if mark := from.Annotations[departure.SurgeAnnotation]; mark != "" || !IsReady(from) {
		disrupted := Condition(from, corev1.DisruptionTarget)
		p.Detail = &Detail{
			Name: from.Name, Mark: mark, Problem: problemOf(from),
			ready: IsReady(from), stopping: from.DeletionTimestamp != nil, exited: Exited(from),
			Evicted: disrupted.Status == corev1.ConditionTrue, evictedAt: disrupted.LastTransitionTime.Unix(),
			scheduledAt: Condition(from, corev1.PodScheduled).LastTransitionTime.Unix(),
		}
	}
	return p
}

// Controller is the pod's own.
func (p *Pod) Controller() Ref { return p.controller.Value() }

// Node is empty until the pod is scheduled.
func (p *Pod) Node() string { return p.node.Value() }

// Ready is false once the pod has begun to stop.
func (p *Pod) Ready() bool { return p.Detail == nil || p.ready }

// Stopping reports whether the pod is being deleted.
func (p *Pod) Stopping() bool { return p.Detail != nil && p.stopping }

// Live reports whether the pod's controller still counts it.
func (p *Pod) Live() bool { return p.Detail == nil || !p.stopping && !p.exited }

// Marked reports whether a surge has marked the pod as one that is on its way out.
func (p *Pod) Marked() bool { return p.Detail != nil && p.Mark != "" }

// Detached reports whether a surge has taken the pod from its ReplicaSet.
func (p *Pod) Detached() bool { return p.Marked() && p.Controller().Surges() }

// CreatedSince goes by whole seconds, as timestamps do.
func (p *Pod) CreatedSince(t time.Time) bool { return p.created >= t.Unix() }

// PendingSince reports whether a pod that is not ready was still without a node at that time, or later.
func (p *Pod) PendingSince(t time.Time) bool {
	return !p.Ready() && (p.Node() == "" || p.scheduledAt >= t.Unix())
}

// ReadyFor reports whether the pod has been ready for so long.
func (p *Pod) ReadyFor(d time.Duration, now time.Time) bool {
	return p.Ready() && (d == 0 || now.After(time.Unix(p.readySince, 0).Add(d)))
}

// WasReadyAt reports whether the pod has been ready since that second, or longer.
func (p *Pod) WasReadyAt(t time.Time) bool { return p.Ready() && p.readySince <= t.Unix() }

// IsOn and IsOff read our own annotations, as people write them.
func IsOn(text string) bool { return isOneOf(text, "true", "t", "yes", "y", "on", "1") }

// IsOff is not the opposite of IsOn: a text may be neither.
func IsOff(text string) bool { return isOneOf(text, "false", "f", "no", "n", "off", "0") }

func isOneOf(text string, words ...string) bool {
	return slices.Contains(words, strings.ToLower(strings.Trim(text, " \t\r\n\"'")))
}
