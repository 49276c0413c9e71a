package lab

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// How long a pod takes to be ready, and to exit after SIGTERM. Absent means no time.
const (
	readyAfterAnnotation = "lab.nodesteward.dev/ready-after"
	exitAfterAnnotation  = "lab.nodesteward.dev/exit-after"
)

// PodRun is what a simulated kubelet did with one pod. A time is zero until the thing has happened.
type PodRun struct {
	// Pod is the last version that the kubelet saw. It must not be changed.
	Pod     *corev1.Pod
	Started time.Time
	// Signalled is when the pod got SIGTERM, and Grace the time that it was given.
	Signalled time.Time
	Grace     time.Duration
	Exited    time.Time
}

// Serving reports whether the pod has started and not been told to stop.
func (r PodRun) Serving() bool { return !r.Started.IsZero() && r.Signalled.IsZero() }

type podState struct {
	PodRun
	seen    time.Time
	gone    bool
	changed chan struct{}
}

// Runs returns every pod that was ever bound to the node, oldest first.
func (n *Node) Runs() []PodRun {
	n.mu.Lock()
	defer n.mu.Unlock()
	var states []*podState
	for _, state := range n.pods {
		if !isCredentialPod(state.Pod) {
			states = append(states, state)
		}
	}
	slices.SortFunc(states, func(a, b *podState) int { return a.seen.Compare(b.seen) })
	runs := make([]PodRun, len(states))
	for i, state := range states {
		runs[i] = state.PodRun
	}
	return runs
}

// RunsOf returns the Runs of the pods that a builder made under this name.
func (n *Node) RunsOf(app string) []PodRun {
	return slices.DeleteFunc(n.Runs(), func(run PodRun) bool { return run.Pod.Labels[AppLabel] != app })
}

// Run returns the first of RunsOf, or the zero value.
func (n *Node) Run(app string) PodRun {
	if runs := n.RunsOf(app); len(runs) > 0 {
		return runs[0]
	}
	return PodRun{}
}

// startPodWatch feeds all kubelets from one watch.
func (c *Cluster) startPodWatch() error {
	deliver := func(object any, gone bool) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		pod := object.(*corev1.Pod)
		c.mu.Lock()
		node := c.nodes[pod.Spec.NodeName]
		c.mu.Unlock()
		if node != nil {
			node.observe(pod, gone)
		}
	}
	// The informer would back off for up to a minute while the API server is stopped, and then miss a test's deadline.
	source := cache.NewListWatchFromClient(c.Client.CoreV1().RESTClient(), "pods", "", fields.Everything())
	open := source.WatchFuncWithContext
	source.WatchFuncWithContext = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		_ = Wait(ctx, Patience, "the API server", func() error { return c.Client.CoreV1().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() })
		return open(ctx, options)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { deliver(object, false) },
			UpdateFunc: func(_, object any) { deliver(object, false) },
			DeleteFunc: func(object any) { deliver(object, true) },
		},
	})
	go informer.RunWithContext(c.ctx)
	if !cache.WaitForCacheSync(c.ctx.Done(), informer.HasSynced) {
		return errors.New("the cluster is closed")
	}
	return nil
}

func (n *Node) observe(pod *corev1.Pod, gone bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	state, known := n.pods[pod.UID]
	if !known {
		state = &podState{seen: time.Now(), changed: make(chan struct{}, 1)}
		n.pods[pod.UID] = state
	}
	state.Pod, state.gone = pod, gone
	if n.kubelet == nil {
		return
	}
	state.signalIfDeleted()
	if !known {
		n.startWorker(state)
	}
	select {
	case state.changed <- struct{}{}:
	default:
	}
}

func (s *podState) signalIfDeleted() {
	if s.Signalled.IsZero() && (s.gone || s.Pod.DeletionTimestamp != nil) {
		s.Signalled, s.Grace = time.Now(), grace(s.Pod)
	}
}

// startWorker runs one pod until it is gone or the kubelet stops. The caller holds the lock.
func (n *Node) startWorker(state *podState) {
	ctx := n.kubelet
	state.signalIfDeleted()
	go func() {
		for {
			again, done := n.syncPod(ctx, state)
			if done {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-state.changed:
			case <-time.After(again):
			}
		}
	}()
}

// syncPod does what is due, and says when to look again if nothing changes before.
func (n *Node) syncPod(ctx context.Context, state *podState) (again time.Duration, done bool) {
	const retry, idle = 500 * time.Millisecond, time.Hour
	n.mu.Lock()
	run, gone := state.PodRun, state.gone
	n.mu.Unlock()
	pod := run.Pod

	if run.Signalled.IsZero() {
		if pod.Status.Phase != corev1.PodPending || isCredentialPod(pod) {
			return idle, false
		}
		readyAfter, _ := time.ParseDuration(pod.Annotations[readyAfterAnnotation])
		if left := time.Until(state.seen.Add(readyAfter)); left > 0 {
			return left, false
		}
		n.stamp(&state.Started)
		if n.setPhase(ctx, pod, corev1.PodRunning) != nil {
			return retry, false
		}
		return idle, false
	}

	exitAfter, _ := time.ParseDuration(pod.Annotations[exitAfterAnnotation])
	// A second, shorter deletion does not hurry a pod that the kubelet is already stopping.
	if left := time.Until(run.Signalled.Add(min(exitAfter, run.Grace))); left > 0 && !gone {
		return left, false
	}
	n.stamp(&state.Exited)
	if gone {
		return 0, true
	}
	// A real kubelet reports the final phase, and then removes the object.
	if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		if n.setPhase(ctx, pod, corev1.PodFailed) != nil {
			return retry, false
		}
	}
	if n.deletePod(ctx, pod) != nil {
		return retry, false
	}
	return 0, true
}

func (n *Node) stamp(at *time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if at.IsZero() {
		*at = time.Now()
	}
}

func (n *Node) latest(state *podState) (pod *corev1.Pod, gone bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return state.Pod, state.gone
}

func (n *Node) setPhase(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase) error {
	pod = pod.DeepCopy()
	status, now := &pod.Status, metav1.Now()
	status.Phase, status.HostIP, status.HostIPs = phase, n.IP, nil
	if status.StartTime == nil {
		status.StartTime = &now
	}
	running, ready := phase == corev1.PodRunning, corev1.ConditionFalse
	state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 143, FinishedAt: now}}
	if running {
		ready, state = corev1.ConditionTrue, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
	}
	for _, kind := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: ready, LastTransitionTime: now})
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: running, Started: &running, State: state,
			ContainerID: ContainerID(pod, container.Name),
		})
	}
	_, err := n.cluster.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (n *Node) deletePod(ctx context.Context, pod *corev1.Pod) error {
	return ignoreGone(n.cluster.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	}))
}

func grace(pod *corev1.Pod) time.Duration {
	if pod.DeletionGracePeriodSeconds == nil {
		return 0
	}
	return time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
}
