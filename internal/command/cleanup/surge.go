package cleanup

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// endSurges goes by the pods' marks, not by the records. It includes a Node that stays cordoned, since no agent is left to evict its pods.
func (c *Cleaner) endSurges(ctx context.Context, nodes []*nodeCleanup) []Entry {
	pods, err := c.listMarked(ctx, nodes)
	if err != nil {
		entry := Entry{Object: "pods"}
		entry.fail(fmt.Errorf("cannot look for surged pods: %w", err))
		return []Entry{entry}
	}
	// One at a time, because what becomes of a pod depends on the others of its Deployment.
	entries := make([]Entry, len(pods))
	for i, pod := range pods {
		entries[i] = c.endSurge(ctx, pod)
	}
	return entries
}

func (c *Cleaner) listMarked(ctx context.Context, nodes []*nodeCleanup) ([]*corev1.Pod, error) {
	selected := func(pod *corev1.Pod) bool {
		return c.Nodes.Empty() || slices.ContainsFunc(nodes, func(n *nodeCleanup) bool { return n.listed.Name == pod.Spec.NodeName })
	}
	pods, err := kube.Collect(ctx, c.API.Pods(metav1.NamespaceAll).List, metav1.ListOptions{}, func(pod *corev1.Pod) *corev1.Pod {
		if !surge.IsMarked(pod) || !selected(pod) {
			return nil
		}
		// A pointer into the page would keep all of it in memory.
		return &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}}
	})
	return surge.Marked(slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod == nil })), err
}

func (c *Cleaner) endSurge(ctx context.Context, pod *corev1.Pod) Entry {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	workloads := c.Workloads
	if c.DryRun {
		workloads = noPatch{workloads}
	}
	removed, err := surge.Undo(ctx, workloads, pod, c.deletePod)
	entry := Entry{Object: "pod/" + eviction.Name(pod)}
	switch {
	case err != nil:
		entry.fail(err)
	case removed:
		entry.Removed = []string{"the pod"}
	default:
		entry.Removed = []string{"annotation " + surge.MarkAnnotation}
		if mark := surge.ReadMark(pod); mark != nil && surge.IsDetached(pod) {
			entry.ReturnedTo = "ReplicaSet " + mark.ReplicaSet.Name
		}
	}
	return entry
}

// deletePod does not evict, because no admission policy can confine evictions to marked pods.
func (c *Cleaner) deletePod(ctx context.Context, pod *corev1.Pod) error {
	if c.DryRun {
		return nil
	}
	err := c.API.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// noPatch is for a dry run, which needs no right to write.
type noPatch struct{ surge.API }

func (noPatch) Patch(context.Context, *corev1.Pod, surge.Change) (string, error) { return "", nil }
