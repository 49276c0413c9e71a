//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	// shortSurge is for agents whose wait must run out. It leaves a busy machine time to schedule and start a replacement.
	shortSurge = "--surge-timeout=8s"
	// allowDowntimeAnnotation is spelled out, because users write it in their manifests.
	allowDowntimeAnnotation = "nodesteward.dev/allow-downtime"
)

// statefulSet runs a StatefulSet whose member i has volume i.
func (s *scene) statefulSet(name string, replicas int32, volumes []*corev1.PersistentVolume, options ...lab.PodOption) {
	s.t.Helper()
	must(s.t, s.RunStatefulSet(s.ctx, s.namespace, lab.StatefulSet(name, replicas, s.pinned(options...)...), volumes...))
}

// localVolumes builds a volume on each of the scene's nodes.
func (s *scene) localVolumes() (volumes []*corev1.PersistentVolume) {
	for _, node := range s.nodes {
		volumes = append(volumes, lab.LocalVolume(node))
	}
	return volumes
}

// deploymentWith is deployment with a strategy of its own.
func (s *scene) deploymentWith(strategy appsv1.DeploymentStrategy, name string, replicas int32, options ...lab.PodOption) {
	s.t.Helper()
	d := lab.Deployment(name, replicas, s.pinned(options...)...)
	d.Spec.Strategy = strategy
	must(s.t, s.RunDeployment(s.ctx, s.namespace, d))
}

func oneMayBeDown() appsv1.DeploymentStrategy {
	return appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))}}
}

// ownersThatCannotSurge each run pods of the app "db".
var ownersThatCannotSurge = map[string]func(s *scene, replicas int32, options ...lab.PodOption){
	"StatefulSet": func(s *scene, replicas int32, options ...lab.PodOption) {
		s.statefulSet("db", replicas, nil, options...)
	},
	"operator": func(s *scene, replicas int32, options ...lab.PodOption) {
		must(s.t, s.RunOperator(s.ctx, s.namespace, "db", int(replicas), s.pinned(options...)...))
	},
	"Rollout": func(s *scene, replicas int32, options ...lab.PodOption) {
		owner, err := s.CustomOwner(s.ctx, s.namespace, "Rollout", "db")
		must(s.t, err)
		set := lab.ReplicaSet("db", replicas, s.pinned(options...)...)
		set.Name, set.OwnerReferences = "db-5d8f7c9b6", []metav1.OwnerReference{owner}
		must(s.t, s.RunReplicaSet(s.ctx, s.namespace, set))
	},
}

// needsTwoCPUs makes a pod for which a node with hasOneCPU has no room.
func needsTwoCPUs(pod *corev1.PodTemplateSpec) {
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
}

func hasOneCPU(n *corev1.Node) { n.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("1") }

func (s *scene) scale(name string, replicas int) {
	s.t.Helper()
	s.patchDeployment(name, fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
}

// waitObserved waits until the Deployment's controller has acted on its last change.
func (s *scene) waitObserved(name string) {
	s.t.Helper()
	s.eventually("the controller to see the change", func() error {
		d := s.getDeployment(name)
		return lab.Want(d.Status.ObservedGeneration == d.Generation, "it has not")
	})
}

// waitServing waits until an app has just that many pods, each ready, unmarked and with a controller.
func (s *scene) waitServing(app string, pods int) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%s to have %d pods that serve", app, pods), func() error {
		live := s.livePods(app)
		sound := slices.DeleteFunc(slices.Clone(live), func(pod corev1.Pod) bool {
			ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
			return !ready || surge.IsMarked(&pod) || metav1.GetControllerOf(&pod) == nil
		})
		return lab.Want(len(live) == pods && len(sound) == pods, "%d of %d do", len(sound), len(live))
	})
}

func runsOn(nodes []*lab.Node, app string) (runs []lab.PodRun) {
	for _, node := range nodes {
		runs = append(runs, node.RunsOf(app)...)
	}
	return runs
}

func countRuns(runs []lab.PodRun, counts func(lab.PodRun) bool) (n int) {
	for _, run := range runs {
		if counts(run) {
			n++
		}
	}
	return n
}

func wasSignalled(run lab.PodRun) bool { return !run.Signalled.IsZero() }

// expectAtLeast wants so many of an app's pods to have been up just after each signal to one that had served.
// up is PodRun.ReadyAt or PodRun.LaunchedAt.
func (s *scene) expectAtLeast(pods int, app string, up func(lab.PodRun, time.Time) bool) {
	s.t.Helper()
	runs := runsOn(s.nodes, app)
	for _, stopped := range runs {
		left := countRuns(runs, func(run lab.PodRun) bool { return up(run, stopped.Signalled) })
		if wasSignalled(stopped) && !stopped.Started.IsZero() && left < pods {
			s.t.Fatalf("the signal to %s left %s with %d pods, and it must keep %d", stopped.Pod.Name, app, left, pods)
		}
	}
}

// expectSignalled wants just so many of the app's pods on the node to have been told to stop.
func (s *scene) expectSignalled(node *lab.Node, app string, want int) {
	s.t.Helper()
	if got := countRuns(node.RunsOf(app), wasSignalled); got != want {
		s.t.Fatalf("%d pods of %s on %s were signalled, not %d", got, app, node.Name, want)
	}
}

// expectNamesFailure wants the text to name the workload, one of the app's pods that failed on the node, and the ways past it.
func (s *scene) expectNamesFailure(text, workload string, node *lab.Node, app string) {
	s.t.Helper()
	namesPod := slices.ContainsFunc(node.RunsOf(app), func(run lab.PodRun) bool { return run.Started.IsZero() && strings.Contains(text, run.Pod.Name) })
	if words := []string{workload, node.Name, "--allow-downtime", allowDowntimeAnnotation}; !namesPod || !containsAll(text, words...) {
		s.t.Errorf("want the failing pod and %q in:\n%s", words, text)
	}
}

// drain runs the command to its end, and returns its exit status and all that it wrote.
func (s *scene) drain(node *lab.Node, flags ...string) (code int, text string) {
	s.t.Helper()
	return s.waitEnded(requestStart(s, node, flags...))
}

func (s *scene) waitEnded(command *lab.Process) (code int, text string) {
	s.t.Helper()
	s.eventually("the command to end", func() error { return lab.Want(!command.Running(), "it shows:\n%s", command.Logs()) })
	return command.ExitCode(), command.Logs()
}

// meanwhile repeats a step until the test ends. The step runs beside the test, so it must not fail it or read s.nodes.
func (s *scene) meanwhile(period time.Duration, step func()) {
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	running.Go(func() {
		for {
			step()
			select {
			case <-s.ctx.Done():
				return
			case <-time.After(period):
			}
		}
	})
}

// holdUntilGone gives the app's pods on the spare node that health until its first pod on the other node has exited.
func (s *scene) holdUntilGone(app string, node, spare *lab.Node, health lab.Health) {
	spare.SetHealth(app, health)
	s.meanwhile(100*time.Millisecond, func() {
		if !node.Run(app).Exited.IsZero() {
			spare.SetHealth(app, lab.Healthy)
		}
	})
}
