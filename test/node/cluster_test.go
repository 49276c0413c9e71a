//go:build node

package node_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/vnode"
)

func (r *rig) getNode(ctx context.Context) (*corev1.Node, error) {
	return r.client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
}

func (r *rig) node(t *testing.T) *corev1.Node {
	t.Helper()
	node, err := r.getNode(t.Context())
	check(t, err)
	return node
}

func (r *rig) awaitNode(t *testing.T, what string, condition func(*corev1.Node) error) {
	t.Helper()
	await(t, what, func() error {
		node, err := r.getNode(t.Context())
		if err != nil {
			return err
		}
		return condition(node)
	})
}

func recordOf(node *corev1.Node) *departure.Record {
	record, _ := departure.Decode[departure.Record](node.Annotations, departure.RecordAnnotation) // nil if unreadable
	return record
}

func (r *rig) awaitRecord(t *testing.T, what string, holds func(*departure.Record) bool) (record *departure.Record) {
	t.Helper()
	r.awaitNode(t, what, func(node *corev1.Node) error {
		record = recordOf(node)
		return lab.Want(record != nil && holds(record), "the record is %q", node.Annotations[departure.RecordAnnotation])
	})
	return record
}

func isMarked(node *corev1.Node) bool {
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	return node.Spec.Unschedulable || excluded || lab.HasTaint(node, departure.DrainingTaint) || recordOf(node) != nil
}

func (r *rig) awaitInService(t *testing.T) {
	t.Helper()
	r.awaitNode(t, "the node to be in service", func(node *corev1.Node) error {
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		return lab.Want(ready && !isMarked(node), "ready is %t, the taints are %v, and the record is %q",
			ready, node.Spec.Taints, node.Annotations[departure.RecordAnnotation])
	})
}

func (r *rig) awaitAgent(t *testing.T) {
	t.Helper()
	await(t, "the agent to be up to date and ready", func() error {
		set, err := r.client.AppsV1().DaemonSets(namespace).Get(t.Context(), "nodesteward", metav1.GetOptions{})
		if err != nil {
			return err
		}
		s := set.Status
		if s.ObservedGeneration != set.Generation || s.UpdatedNumberScheduled != 1 {
			return lab.Want(false, "its DaemonSet has %+v", s)
		}
		// The pod's readiness may date from before a reboot.
		code, body, err := lab.Get(t.Context(), "http://"+agentAddress+"/readyz")
		return lab.Want(code == 200 && s.NumberReady == 1, "%d pods are ready, and /readyz is %d %s %v", s.NumberReady, code, body, err)
	})
}

// watchNode returns a function that lists every state that the Node has been in since the call.
// It fails the test if the watch has ended, so that a missed state cannot pass for an absent one.
func (r *rig) watchNode(t *testing.T) func() []*corev1.Node {
	t.Helper()
	first := r.node(t)
	w, err := r.client.CoreV1().Nodes().Watch(t.Context(), metav1.SingleObject(first.ObjectMeta))
	check(t, err)
	var mu sync.Mutex
	states := []*corev1.Node{first}
	ended := make(chan watch.Event, 1)
	go func() {
		defer close(ended)
		for event := range w.ResultChan() {
			node, ok := event.Object.(*corev1.Node)
			if !ok {
				ended <- event
				return
			}
			mu.Lock()
			states = append(states, node)
			mu.Unlock()
		}
	}()
	return func() []*corev1.Node {
		t.Helper()
		select {
		case event := <-ended:
			t.Fatalf("the watch on the Node ended: %v", event)
		default:
		}
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(states)
	}
}

// script makes the pod run a busybox shell script.
func script(text string) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Args = []string{text} }
}

func busybox(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Image = vnode.BusyboxImage }

// runPod has the scheduler place a busybox pod, and waits until it is ready.
func (r *rig) runPod(t *testing.T, name string, options ...lab.PodOption) *corev1.Pod {
	t.Helper()
	r.createPod(t, name, options...)
	return r.awaitPod(t, name)
}

func (r *rig) createPod(t *testing.T, name string, options ...lab.PodOption) {
	t.Helper()
	_, err := r.client.CoreV1().Pods("default").Create(t.Context(), lab.Pod(name, append(options, busybox, lab.SafeToEvict())...), metav1.CreateOptions{})
	check(t, err)
}

func (r *rig) awaitPod(t *testing.T, name string) (pod *corev1.Pod) {
	t.Helper()
	await(t, "pod "+name+" to be ready", func() (err error) {
		if pod, err = r.client.CoreV1().Pods("default").Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		statuses := pod.Status.ContainerStatuses
		return lab.Want(len(statuses) == 1 && statuses[0].Ready, "its status is %v", &pod.Status)
	})
	return pod
}

// runGuardedPod runs a pod whose disruption budget refuses every eviction.
func (r *rig) runGuardedPod(t *testing.T, name string, options ...lab.PodOption) {
	t.Helper()
	r.runPod(t, name, options...)
	r.guard(t, name)
}

// guard adds a budget that keeps one of the app's pods.
func (r *rig) guard(t *testing.T, app string) {
	t.Helper()
	_, err := r.client.PolicyV1().PodDisruptionBudgets("default").Create(t.Context(), lab.Budget(app, 1), metav1.CreateOptions{})
	check(t, err)
}

func (r *rig) isSignalled(t *testing.T, name string) bool {
	t.Helper()
	pod, err := r.client.CoreV1().Pods("default").Get(t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true
	}
	check(t, err)
	return pod.DeletionTimestamp != nil
}

// podGone is nil once the kubelet has seen the pod's containers exit and removed it.
func (r *rig) podGone(ctx context.Context, name string) error {
	_, err := r.client.CoreV1().Pods("default").Get(ctx, name, metav1.GetOptions{})
	return lab.Want(apierrors.IsNotFound(err), "pod %s is still there (%v)", name, err)
}

func (r *rig) nodeGone(ctx context.Context) error {
	node, err := r.getNode(ctx)
	if err == nil {
		return lab.Want(false, "the Node is there, with the record %q", node.Annotations[departure.RecordAnnotation])
	}
	return lab.Want(apierrors.IsNotFound(err), "%w", err)
}

// slots counts the fleet slots that are taken.
func (r *rig) slots(t *testing.T) int {
	t.Helper()
	list, err := r.client.CoordinationV1().Leases(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "nodesteward.dev/fleet=slot"})
	check(t, err)
	return len(list.Items)
}

func since(t time.Time) time.Duration { return time.Since(t).Round(time.Second) }
