package surge

import (
	"context"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// workload is the watches on one Deployment or StatefulSet and its pods. The node's pods of that workload share it.
type workload struct {
	changed wake.Signal
	stop    context.CancelFunc
	users   int // guarded by the Surger

	mu   sync.Mutex
	view view
}

type workloadKey struct {
	namespace string
	Owner
}

// view is what the watches have shown.
type view struct {
	// known is false until the pods have been listed.
	known bool
	// deployment is nil for a StatefulSet, and once the Deployment is deleted.
	deployment *appsv1.Deployment
	pods       []*corev1.Pod
	err        error
}

func (v view) find(pod *corev1.Pod) *corev1.Pod {
	if i := slices.IndexFunc(v.pods, func(p *corev1.Pod) bool { return p.UID == pod.UID }); i >= 0 {
		return v.pods[i]
	}
	return nil
}

func (w *workload) read() view {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.view
}

func (w *workload) update(err error, change func(*view)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.view.err = err; err == nil {
		change(&w.view)
	}
	w.changed.Fire()
}

// watch returns the workload's watches, which start is given to start if this is their first user.
func (s *Surger) watch(ctx context.Context, key workloadKey, start func(context.Context, *workload)) (w *workload, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w = s.workloads[key]; w == nil {
		w = &workload{}
		ctx, w.stop = context.WithCancel(ctx)
		s.workloads[key] = w
		s.running.Go(func() { start(ctx, w) })
	}
	w.users++
	return w, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if w.users--; w.users == 0 {
			w.stop()
			delete(s.workloads, key)
		}
	}
}

// watchDeployment takes the first Deployment of that name that it sees, if the owner has no UID.
func (s *Surger) watchDeployment(ctx context.Context, namespace string, owner Owner) (*workload, func()) {
	return s.watch(ctx, workloadKey{namespace, owner}, func(ctx context.Context, w *workload) {
		var podWatch sync.Once
		s.API.WatchDeployment(ctx, namespace, owner.Name, func(found []*appsv1.Deployment, err error) {
			w.update(err, func(v *view) {
				if len(found) == 0 || owner.UID != "" && found[0].UID != owner.UID {
					v.deployment, v.known = nil, true
					return
				}
				v.deployment, owner.UID = found[0], found[0].UID
				// A Deployment's selector never changes.
				podWatch.Do(func() { s.running.Go(func() { s.watchPods(ctx, w, namespace, found[0].Spec.Selector) }) })
			})
		})
	})
}

func (s *Surger) watchPods(ctx context.Context, w *workload, namespace string, selector *metav1.LabelSelector) {
	s.API.WatchPods(ctx, namespace, selector, func(pods []*corev1.Pod, err error) {
		w.update(err, func(v *view) { v.pods, v.known = pods, true })
	})
}
