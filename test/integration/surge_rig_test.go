//go:build integration

package integration

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
	"github.com/nodesteward/nodesteward/test/lab"
)

// slowStart is long enough that an eviction before the replacement is ready cannot go unseen.
const slowStart = 4 * time.Second

// service runs a Deployment whose pods are slow to start, all on one node.
func (s *scene) service(name string, replicas int32, node *lab.Node, changes ...func(*appsv1.Deployment)) {
	s.t.Helper()
	d := lab.Deployment(name, replicas, s.pinned(lab.PreferNode(node), lab.ReadyAfter(slowStart))...)
	for _, change := range changes {
		change(d)
	}
	must(s.t, s.RunDeployment(s.ctx, s.namespace, d))
}

func template(options ...lab.PodOption) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) {
		for _, option := range options {
			option(&d.Spec.Template)
		}
	}
}

func (s *scene) patchDeployment(name, patch string) {
	s.t.Helper()
	_, err := s.Client.AppsV1().Deployments(s.namespace).Patch(s.ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	must(s.t, err)
}

// setFull makes a node take no pod, or take them again, so that a test decides when a replacement can start.
func (s *scene) setFull(node *lab.Node, full bool) {
	s.t.Helper()
	s.taint(node, "full", full)
}

// livePods returns an app's pods that have not begun to stop.
func (s *scene) livePods(app string) []corev1.Pod {
	s.t.Helper()
	list, err := s.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{LabelSelector: lab.AppLabel + "=" + app})
	must(s.t, err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// waitSurged waits until one pod has been taken from its ReplicaSet, and there are that many in all.
func (s *scene) waitSurged(app string, pods int) {
	s.t.Helper()
	s.eventually(app+" to surge", func() error {
		live := s.livePods(app)
		return lab.Want(len(live) == pods && slices.ContainsFunc(live, func(pod corev1.Pod) bool { return surge.IsDetached(&pod) }), "it has %d pods", len(live))
	})
}

// waitSettled waits until an app has just that many pods, each running under its own controller and unmarked.
func (s *scene) waitSettled(app string, pods int) {
	s.t.Helper()
	s.eventually(app+" to settle", func() error {
		live := s.livePods(app)
		odd := slices.ContainsFunc(live, func(pod corev1.Pod) bool {
			return surge.IsMarked(&pod) || otherdrain.IsStamped(&pod) || workload.ControllerOf(&pod).Surges() ||
				pod.Status.Phase != corev1.PodRunning
		})
		return lab.Want(len(live) == pods && !odd, "it has %d pods, and one that is marked or not running: %t", len(live), odd)
	})
}

// fewestServing is the lowest number of an app's pods that served just after any of them was signalled.
func (s *scene) fewestServing(app string) int {
	var runs []lab.PodRun
	for _, node := range s.nodes {
		runs = append(runs, node.RunsOf(app)...)
	}
	fewest := len(runs)
	for _, stopped := range runs {
		if at := stopped.Signalled; !at.IsZero() && !stopped.Started.IsZero() {
			serving := slices.DeleteFunc(slices.Clone(runs), func(r lab.PodRun) bool {
				return r.Started.IsZero() || r.Started.After(at) || !r.Signalled.IsZero() && !r.Signalled.After(at)
			})
			fewest = min(fewest, len(serving))
		}
	}
	return fewest
}

func (s *scene) expectNeverBelow(app string, pods int) {
	s.t.Helper()
	if fewest := s.fewestServing(app); fewest < pods {
		s.t.Errorf("%s was down to %d serving pods, from %d", app, fewest, pods)
	}
}
