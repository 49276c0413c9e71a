package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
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
	var entries []Entry
	for _, pod := range surge.Marked(pods) {
		entries = append(entries, c.endSurge(ctx, pod))
	}
	for _, pod := range pods {
		if otherdrain.IsStamped(pod) && pod.DeletionTimestamp == nil {
			entries = c.removeStamp(ctx, pod, entries)
		}
	}
	return entries
}

// removeStamp adds to the pod's entry, if it has one.
func (c *Cleaner) removeStamp(ctx context.Context, pod *corev1.Pod, entries []Entry) []Entry {
	at := slices.IndexFunc(entries, func(e Entry) bool { return e.Object == objectOf(pod) })
	if at < 0 {
		at, entries = len(entries), append(entries, Entry{Object: objectOf(pod)})
	}
	entry := &entries[at]
	if slices.Contains(entry.Removed, wholePod) {
		return entries
	}
	var err error
	if !c.DryRun {
		pod.ResourceVersion = "" // no agent is left to act on a newer stamp either
		err = otherdrain.RemoveStamp(ctx, c.API.Pods(pod.Namespace), pod)
	}
	if entry.fail(err); err == nil {
		entry.Removed = append(entry.Removed, "annotation "+departure.StampAnnotation)
	}
	return entries
}

const wholePod = "the pod"

func objectOf(pod *corev1.Pod) string { return "pod/" + workload.Name(pod) }

func (c *Cleaner) listMarked(ctx context.Context, nodes []*nodeCleanup) ([]*corev1.Pod, error) {
	selected := func(pod *corev1.Pod) bool {
		return c.Nodes.Empty() || slices.ContainsFunc(nodes, func(n *nodeCleanup) bool { return n.listed.Name == pod.Spec.NodeName })
	}
	pods, err := kube.Collect(ctx, c.API.Pods(metav1.NamespaceAll).List, metav1.ListOptions{}, func(pod *corev1.Pod) *corev1.Pod {
		if !surge.IsMarked(pod) && !otherdrain.IsStamped(pod) || !selected(pod) {
			return nil
		}
		// A pointer into the page would keep all of it in memory.
		return &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}}
	})
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod == nil }), err
}

func (c *Cleaner) endSurge(ctx context.Context, pod *corev1.Pod) Entry {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	removed, err := surge.Undo(ctx, c.API, pod, func() error { return c.deletePod(ctx, pod) }, c.DryRun)
	entry := Entry{Object: objectOf(pod)}
	switch {
	case err != nil:
		entry.fail(err)
	case removed:
		entry.Removed = []string{wholePod}
	default:
		entry.Removed = []string{"annotation " + surge.MarkAnnotation}
		if _, users := departure.UsersDoNotDisrupt(pod.Annotations); !users && pod.Annotations[departure.DoNotDisruptAnnotation] != "" {
			entry.Removed = append(entry.Removed, "annotation "+departure.DoNotDisruptAnnotation)
		}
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
