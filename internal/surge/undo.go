package surge

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Marked returns the pods that have a surge to undo, in the order in which to undo them.
func Marked(pods []*corev1.Pod) []*corev1.Pod {
	marked := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !IsMarked(pod) || pod.DeletionTimestamp != nil })
	slices.SortFunc(marked, func(a, b *corev1.Pod) int { return strings.Compare(workload.Name(a), workload.Name(b)) })
	return marked
}

// Undo ends one pod's surge where no agent runs. It gives the pod back to its ReplicaSet, or to remove if it has
// been replaced. If remove fails, the pod goes back after all. A dry run patches nothing.
func Undo(ctx context.Context, api workload.API, object *corev1.Pod, remove func() error, dryRun bool) (removed bool, err error) {
	pod := workload.NewPod(object)
	seen := viewOf(pod, time.Now())
	if seen.detached {
		state, err := workload.NewReader(api).Read(ctx, pod.Controller())
		if err != nil && !kube.IsFinal(err) {
			return false, fmt.Errorf("look for the replacement of %s: %w", workload.Name(object), err)
		}
		seen.spare = err == nil && siblings{State: state, object: object, pod: state.Find(pod.UID)}.peers().isUndoneByEviction(pod)
	}
	if action, _ := next(seen, terms{}); action == evict && remove() == nil {
		return true, nil
	}
	undone, err := undoChange(pod)
	if err == nil && !dryRun {
		err = kube.IgnoreNotFound(undone.patch(ctx, api.Pods(object.Namespace), object))
	}
	if err != nil {
		return false, fmt.Errorf("give %s back to its controller: %w", workload.Name(object), err)
	}
	return false, nil
}

// isUndoneByEviction is also true if nothing says which ReplicaSet the pod had. That has made another pod long since.
func (s siblings) isUndoneByEviction(pod *workload.Pod) bool {
	return markOf(pod).ReplicaSet.UID == "" || s.pod != nil && s.hasReadySpare()
}

const errNoReplicaSet = CannotSurge("its mark does not say which ReplicaSet it had")

// undoChange removes the mark, and gives a detached pod back.
func undoChange(pod *workload.Pod) (change, error) {
	mark := markOf(pod)
	if !pod.Detached() {
		return change{ended: mark.Hold}, nil
	}
	if mark.ReplicaSet.UID == "" {
		return change{}, errNoReplicaSet
	}
	undone := mark.giveBack()
	undone.mark = nil
	return undone, nil
}
