package surge

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// Marked returns the pods that Undo has work with, in the order in which to undo them.
func Marked(pods []*corev1.Pod) []*corev1.Pod {
	marked := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !IsMarked(pod) || pod.DeletionTimestamp != nil })
	slices.SortFunc(marked, func(a, b *corev1.Pod) int { return strings.Compare(eviction.Name(a), eviction.Name(b)) })
	return marked
}

// Undo gives a pod back to its ReplicaSet, which then deletes the replacement that is not ready yet.
// Of two ready pods it might delete either, so a pod that has been replaced is given to remove instead.
// If that fails, the pod goes back after all.
func Undo(ctx context.Context, api API, pod *corev1.Pod, remove func(context.Context, *corev1.Pod) error) (removed bool, err error) {
	var change Change
	if mark := ReadMark(pod); mark != nil && mark.detached(pod) {
		replaced, err := isReplaced(ctx, api, pod, mark)
		if err != nil && !isFinal(err) {
			return false, fmt.Errorf("look for the replacement of %s: %w", eviction.Name(pod), err)
		}
		if replaced && remove(ctx, pod) == nil {
			return true, nil
		}
		change = mark.reattach()
		change.Mark = nil
	} else if mark == nil && controller(pod, "Deployment") != nil {
		// Nothing says which ReplicaSet it had, and that has made another pod long since.
		err := remove(ctx, pod)
		return err == nil, err
	}
	if _, err := api.Patch(ctx, pod, change); err != nil && !apierrors.IsNotFound(err) {
		if isFinal(err) {
			err = retry.Permanent(err)
		}
		return false, fmt.Errorf("give %s back to its controller: %w", eviction.Name(pod), err)
	}
	return false, nil
}

func isReplaced(ctx context.Context, api API, pod *corev1.Pod, mark *Mark) (bool, error) {
	deployment, err := api.Deployment(ctx, pod.Namespace, mark.Deployment.Name)
	if err != nil {
		return false, err
	}
	pods, err := api.SelectedPods(ctx, pod.Namespace, deployment.Spec.Selector)
	// The ReplicaSet deletes an unready pod first, whatever minReadySeconds says and however short it was before.
	deployment.Spec.MinReadySeconds = 0
	return err == nil && newReplicas(deployment, pod, pods, time.Now()).replaced(&Mark{}), err
}
