package recovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/startup"
	"github.com/nodesteward/nodesteward/internal/workload"
)

func isDaemonSet(w departure.Workload) bool { return RefOf(w).Is(workload.DaemonSet) }

// Node returns nil if a rebooted or new Node has been Ready for so long, and so have the noted DaemonSets that select it.
// Down is when the old machine or boot was last up.
func (c *Checker) Node(ctx context.Context, carried departure.Carried, n *corev1.Node, down time.Time, settle time.Duration) error {
	if since := node.ReadySince(n); !node.IsReady(n) {
		return NotBack(n.Name + " is not Ready")
	} else if settle > 0 && time.Since(departure.Later(since, n.CreationTimestamp.Time)) < settle {
		return NotBack(fmt.Sprintf("%s has not been Ready for %s yet", n.Name, settle))
	}
	if !slices.ContainsFunc(carried.Workloads, isDaemonSet) {
		return nil
	}
	pods, err := (&kube.Cache[corev1.Pod, daemon]{
		Source: kube.From(c.API.Pods(metav1.NamespaceAll)), Selected: node.PodsOn(n.Name),
		Keep: func(pod *corev1.Pod) daemon { return daemonOf(pod, down, settle) },
	}).Refresh(ctx)
	if err != nil {
		return fmt.Errorf("list the pods of %s: %w", n.Name, err)
	}
	for _, w := range carried.Workloads {
		if isDaemonSet(w) {
			if err := c.checkDaemonSet(ctx, RefOf(w), n, pods); err != nil {
				return err
			}
		}
	}
	return nil
}

// daemon is a pod of a node. Its problem is empty if it is back.
type daemon struct {
	set     workload.Ref
	problem string
}

func daemonOf(pod *corev1.Pod, down time.Time, settle time.Duration) daemon {
	d, slim := daemon{set: workload.ControllerOf(pod)}, workload.NewPod(pod)
	d.set.UID = ""
	// After a boot, the kubelet reports the Node before it corrects the status of its pods.
	restarted := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Running != nil && s.State.Running.StartedAt.After(down)
	})
	switch {
	case !slim.Ready():
		d.problem = slim.Describe()
	case !restarted:
		d.problem = fmt.Sprintf("%s on %s has not started since the boot", pod.Name, pod.Spec.NodeName)
	case !slim.ReadyFor(settle, time.Now()):
		d.problem = fmt.Sprintf("%s on %s has not been ready for %s yet", pod.Name, pod.Spec.NodeName, settle)
	}
	return d
}

func (c *Checker) checkDaemonSet(ctx context.Context, ref workload.Ref, n *corev1.Node, pods []daemon) error {
	problem := "it has no pod on " + n.Name
	for _, pod := range pods {
		if pod.set == ref && pod.problem == "" {
			return nil
		} else if pod.set == ref {
			problem = pod.problem
		}
	}
	set, err := c.API.DaemonSets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("read %s: %w", ref, err)
	case set.DeletionTimestamp != nil || !startup.Selects(&set.Spec.Template.Spec, n):
		return nil
	}
	return NotBack(fmt.Sprintf("%s is not back: %s", ref, problem))
}
