package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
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
	removed, err := surge.Undo(ctx, c.API, pod, func() error { return c.deletePod(ctx, pod) }, c.DryRun)
	entry := Entry{Object: "pod/" + workload.Name(pod)}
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

// deletePod asks the pod's budgets itself, because no admission policy can confine evictions to marked pods.
func (c *Cleaner) deletePod(ctx context.Context, pod *corev1.Pod) error {
	budgets, err := kube.Collect(ctx, c.API.PodDisruptionBudgets(pod.Namespace).List, metav1.ListOptions{}, workload.NewBudget)
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(budgets, func(b workload.Budget) bool { return b.Closed && b.Selects(pod) }):
		return errors.New("its budget allows no disruption")
	case c.DryRun:
		return nil
	}
	return kube.IgnoreNotFound(c.API.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
}
