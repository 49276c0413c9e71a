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
	Pod *corev1.Pod
	// Bound is when the kubelet first saw the pod, Launched when its containers first ran, and Started when it was first ready.
	Bound, Launched, Started time.Time
	// Outages are the periods after Started in which the pod was not ready, apart from its shutdown.
	Outages []Outage
	// Deleted is the second in which the API server took its deletion. A kubelet whose watch is broken signals it later.
	Deleted time.Time
	// Signalled is when the pod got SIGTERM, and Grace the time that it was given.
	Signalled time.Time
	Grace     time.Duration
	Exited    time.Time
}

// Serving reports whether the pod has started and not been told to stop.
func (r PodRun) Serving() bool { return !r.Started.IsZero() && r.Signalled.IsZero() }

// ReadyAt reports whether the pod was ready at that time, and had not been told to stop.
func (r PodRun) ReadyAt(at time.Time) bool {
	return r.between(r.Started, at) && !slices.ContainsFunc(r.Outages, func(o Outage) bool {
		return !o.From.After(at) && (o.To.IsZero() || o.To.After(at))
	})
}

// LaunchedAt reports whether the pod had been launched by that time, and had not been told to stop.
func (r PodRun) LaunchedAt(at time.Time) bool { return r.between(r.Launched, at) }

func (r PodRun) between(start, at time.Time) bool {
	return !start.IsZero() && !start.After(at) && (r.Signalled.IsZero() || r.Signalled.After(at))
}

// Outage is a period in which a pod was not ready. To is zero while it lasts.
type Outage struct{ From, To time.Time }

type podState struct {
	PodRun
	// since is when the kubelet began to start the containers: when the pod came, or after the last reboot.
	since time.Time
	// rebooted holds from a reboot until the status says so.
	rebooted bool
	// reported is the health in the last status. Only a change is written, so a status that a test has patched stays.
	reported Health
	// unsent holds after a write that failed.
	unsent  bool
	gone    bool
	changed chan struct{}
}

func (s *podState) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// note records what the containers do from now on.
func (s *podState) note(health Health) {
	now, last := time.Now(), len(s.Outages)-1
	out := last >= 0 && s.Outages[last].To.IsZero()
	if health.runs() && s.Launched.IsZero() {
		s.Launched = now
	}
	if health == Completed && s.Exited.IsZero() {
		s.Exited = now
	}
	switch {
	case health == Healthy && s.Started.IsZero():
		s.Started = now
	case health == Healthy && out:
		s.Outages = slices.Clone(s.Outages) // callers hold the old ones
		s.Outages[last].To = now
	case health != Healthy && !out && !s.Started.IsZero():
		s.Outages = append(s.Outages, Outage{From: now})
	}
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
	slices.SortFunc(states, func(a, b *podState) int { return a.Bound.Compare(b.Bound) })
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
		now := time.Now()
		state = &podState{PodRun: PodRun{Bound: now}, since: now, changed: make(chan struct{}, 1)}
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
	state.wake()
}

func (s *podState) signalIfDeleted() {
	if s.Signalled.IsZero() && (s.gone || s.Pod.DeletionTimestamp != nil) {
		s.Signalled, s.Grace = time.Now(), grace(s.Pod)
		if ends := s.Pod.DeletionTimestamp; ends != nil {
			s.Deleted = ends.Add(-s.Grace)
		}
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

// How long a worker waits after a failed call, and when it has nothing to do.
const syncRetry, syncIdle = 500 * time.Millisecond, time.Hour

// syncPod does what is due, and says when to look again if nothing changes before.
func (n *Node) syncPod(ctx context.Context, state *podState) (again time.Duration, done bool) {
	n.mu.Lock()
	run, gone := state.PodRun, state.gone
	n.mu.Unlock()
	pod := run.Pod

	if run.Signalled.IsZero() {
		return n.runPod(ctx, state), false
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
	end := killed
	if exitAfter > run.Grace {
		end = overran
	}
	if !hasEnded(pod) && n.report(ctx, pod, end, false) != nil {
		return syncRetry, false
	}
	if n.deletePod(ctx, pod) != nil {
		return syncRetry, false
	}
	return 0, true
}

// runPod keeps the status of a pod that has not been told to stop in line with its health.
func (n *Node) runPod(ctx context.Context, state *podState) (again time.Duration) {
	n.mu.Lock()
	pod, since, rebooted := state.Pod, state.since, state.rebooted
	health, again := n.due(state)
	if health != "" {
		state.note(health)
	}
	n.mu.Unlock()
	if health == "" {
		return again
	}
	err := n.report(ctx, pod, health, rebooted)
	n.mu.Lock()
	defer n.mu.Unlock()
	if state.unsent = err != nil; state.unsent {
		return syncRetry
	}
	if state.since.Equal(since) {
		state.reported, state.rebooted = health, false
	}
	return again
}

// due returns the health to report now, if any, and when to look again. The caller holds the lock.
func (n *Node) due(state *podState) (health Health, again time.Duration) {
	pod := state.Pod
	if hasEnded(pod) || isCredentialPod(pod) || state.rebooted && n.restartsHeld {
		return "", syncIdle
	}
	if left := time.Until(state.since); left > 0 {
		return "", left
	}
	health, again = n.healthOf(state), syncIdle
	readyAfter, _ := time.ParseDuration(pod.Annotations[readyAfterAnnotation])
	left := time.Until(state.since.Add(readyAfter))
	switch {
	case state.rebooted && pod.Spec.RestartPolicy == corev1.RestartPolicyNever:
		health = killed
	case left > 0 && state.reported == "":
		return "", left
	case left > 0 && health == Healthy && state.since.After(state.Bound):
		health, again = Unready, left
	}
	if health == state.reported && !state.rebooted && !state.unsent {
		return "", again
	}
	return health, again
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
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

// report writes the pod's status.
func (n *Node) report(ctx context.Context, pod *corev1.Pod, health Health, rebooted bool) error {
	pod = pod.DeepCopy()
	status, now := &pod.Status, metav1.Now()
	status.Phase, status.HostIP, status.HostIPs = health.phase(status.Phase), n.IP, nil
	if status.StartTime == nil {
		status.StartTime = &now
	}
	ready := corev1.ConditionFalse
	if health == Healthy {
		ready = corev1.ConditionTrue
	}
	for _, kind := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodReady} {
		if !slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == ready }) {
			status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
			status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: ready, LastTransitionTime: now})
		}
	}
	before := map[string]corev1.ContainerStatus{}
	for _, container := range status.ContainerStatuses {
		before[container.Name] = container
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		next := health.containerStatus(before[container.Name], rebooted, now)
		next.Name, next.Image, next.ContainerID = container.Name, container.Image, ContainerID(pod, container.Name)
		status.ContainerStatuses = append(status.ContainerStatuses, next)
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
