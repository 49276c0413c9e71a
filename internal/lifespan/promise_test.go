package lifespan

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/workload"
)

func runningPod(name, request string, nodeAge time.Duration, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "jobs", Name: name, UID: types.UID(name), Labels: map[string]string{DefaultRequestLabel: request},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: born.Add(nodeAge)}},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func deleting(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: born} }

func ofDaemonSet(pod *corev1.Pod) {
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "shipper", Controller: new(true)}}
}

func annotatedAsDaemon(value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/daemonset-pod": value}
	}
}

func inPhase(phase corev1.PodPhase) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Status.Phase = phase }
}

func annotated(key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Annotations = map[string]string{key: "x"} }
}

func disruptedBy(reason string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason}}
	}
}

func TestPromises(t *testing.T) {
	pods := []*corev1.Pod{
		runningPod("short", "36h", 9*day),
		runningPod("outlives-the-node", "7", 9*day),
		runningPod("elapsed", "1", 9*day),
		runningPod("greedy", "8", 9*day),
		runningPod("nonsense", "soon", 9*day),
		runningPod("in-its-init-container", "3", 9*day, inPhase(corev1.PodPending)),
		runningPod("not-started", "7", 9*day, inPhase(corev1.PodPending), func(p *corev1.Pod) { p.Status.StartTime = nil }),
		runningPod("failed", "7", 9*day, inPhase(corev1.PodFailed)),
		runningPod("finished", "7", 9*day, inPhase(corev1.PodSucceeded)),
		runningPod("leaving", "7", 9*day, deleting),
		runningPod("daemon", "7", 9*day, ofDaemonSet),
		runningPod("static", "7", 9*day, annotated(corev1.MirrorPodAnnotationKey)),
		runningPod("refused", "7", 9*day, annotated(RefusedAnnotation)),
	}
	want := []Promise{
		{Namespace: "jobs", Pod: "outlives-the-node", Days: 7, Until: born.Add(14 * day)},
		{Namespace: "jobs", Pod: "in-its-init-container", Days: 3, Until: born.Add(12 * day)},
		{Namespace: "jobs", Pod: "short", Days: 2, Until: born.Add(11 * day)},
	}
	if diff := cmp.Diff(want, testState().Promises(pods, born.Add(10*day))); diff != "" {
		t.Error(diff)
	}
}

func TestPromiseTracker(t *testing.T) {
	job := func(changes ...func(*corev1.Pod)) []*corev1.Pod {
		return []*corev1.Pod{runningPod("job", "2", 0, changes...)}
	}
	for _, tc := range []struct {
		pods      []*corev1.Pod
		departure string
		age       time.Duration
		kept      bool
		cause     string
	}{
		{job(), "spot", 2 * day, true, "elapsed"},
		{job(inPhase(corev1.PodSucceeded)), "spot", day, true, "finished"},
		{job(func(p *corev1.Pod) { p.Labels = nil }), "", day, true, "withdrawn"},
		{job(inPhase(corev1.PodPending), func(p *corev1.Pod) { p.Labels = nil }), "spot", day, true, "withdrawn"},
		{job(deleting), "", day, true, "deleted"},
		{nil, "", day, true, "deleted"},
		{nil, "spot", day, false, "spot"},
		{job(deleting, disruptedBy("EvictionByEvictionAPI")), "request", day, false, "request"},
		{job(deleting, disruptedBy("EvictionByEvictionAPI")), "", day, false, "evicted"},
		{job(deleting, disruptedBy("PreemptionByScheduler")), "", day, false, "preempted"},
		{job(inPhase(corev1.PodFailed), disruptedBy("TerminationByKubelet")), "", day, false, "kubelet"},
		{job(deleting, disruptedBy("anything else")), "", day, false, "disrupted"},
	} {
		var tracker PromiseTracker
		for range 2 {
			if got := tracker.Ended(testState(), job(), tc.departure, born); len(got) != 0 {
				t.Fatalf("a promise that holds has ended: %v", got)
			}
		}
		got := tracker.Ended(testState(), tc.pods, tc.departure, born.Add(tc.age))
		if len(got) != 1 || got[0].Kept != tc.kept || got[0].Cause != tc.cause {
			t.Errorf("got %+v; want kept %t, cause %s", got, tc.kept, tc.cause)
		}
		if again := tracker.Ended(testState(), tc.pods, tc.departure, born.Add(tc.age)); len(again) != 0 {
			t.Errorf("%s was counted twice", tc.cause)
		}
	}
}

func TestAnnotatedDaemonPods(t *testing.T) {
	owned := runningPod("owned", "", 0, annotatedAsDaemon("true"))
	owned.OwnerReferences = []metav1.OwnerReference{{Kind: "ExtendedDaemonSetReplicaSet", Name: "monitor", Controller: new(true)}}
	bare, app := runningPod("bare", "", 0, annotatedAsDaemon("true")), runningPod("app", "", 0, annotatedAsDaemon("false"))
	for pod, want := range map[*corev1.Pod]bool{owned: true, bare: true, app: false} {
		if workload.BelongsToNode(pod) != want {
			t.Errorf("%s belongs to its node: want %t", pod.Name, want)
		}
	}
	got := new(DaemonSetTracker).LockedOut(DefaultPolicy(), []*corev1.Pod{owned, bare, app}, born)
	if want := []string{"jobs/bare", "jobs/monitor"}; !slices.Equal(got, want) {
		t.Errorf("enforce would lock out %v, want %v", got, want)
	}
}

func TestDaemonSetTracker(t *testing.T) {
	policy := DefaultPolicy()
	lacking := runningPod("old", "", 0, ofDaemonSet)
	tolerant := runningPod("new", "", 0, ofDaemonSet)
	tolerant.Spec.Tolerations = []corev1.Toleration{policy.AnyValue()}
	var tracker DaemonSetTracker
	for _, step := range []struct {
		what string
		at   time.Duration
		pods []*corev1.Pod
		held bool
	}{
		{"an ordinary pod", 0, []*corev1.Pod{runningPod("web", "", 0)}, false},
		{"a pod without the toleration", 0, []*corev1.Pod{lacking}, true},
		{"the gap before its replacement", time.Hour, nil, true},
		{"old and new side by side", time.Hour, []*corev1.Pod{lacking, tolerant}, true},
		{"the replacement alone", time.Hour, []*corev1.Pod{tolerant}, false},
		{"a rollback", 2 * time.Hour, []*corev1.Pod{lacking}, true},
		{"the DaemonSet deleted", 3 * time.Hour, nil, true},
		{"and no replacement", 3*time.Hour + replacementTime, nil, false},
	} {
		got := tracker.LockedOut(policy, step.pods, born.Add(step.at))
		if slices.Equal(got, []string{"jobs/shipper"}) != step.held {
			t.Errorf("%s: got %v, want held %t", step.what, got, step.held)
		}
	}
}
