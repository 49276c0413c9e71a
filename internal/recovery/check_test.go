package recovery

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

var (
	drainStart = time.Now().Add(-time.Hour)
	webLabels  = map[string]string{"app": "web"}
)

type podOption func(*corev1.Pod)

func owner(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "uid-" + types.UID(name), Controller: new(true)}}
}

// oldPod has been ready since before the drain.
func oldPod(options ...podOption) *corev1.Pod {
	since := metav1.NewTime(drainStart.Add(-time.Hour))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Labels: webLabels, OwnerReferences: owner("ReplicaSet", "adopted"), CreationTimestamp: since,
	}}
	pod.Spec.NodeName = "b"
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: since}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: since}}}}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// successor has been ready for a minute.
func successor(pod *corev1.Pod) {
	pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Minute))
	pod.Status.Conditions[0].LastTransitionTime = pod.CreationTimestamp
	pod.Status.ContainerStatuses[0].State.Running.StartedAt = pod.CreationTimestamp
}

func unready(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse }

func justPlaced(pod *corev1.Pod) {
	placed := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	pod.Status.Conditions = append(pod.Status.Conditions, placed)
}

func surged(pod *corev1.Pod) {
	pod.OwnerReferences, pod.Annotations = owner("Deployment", "web"), map[string]string{departure.SurgeAnnotation: "{}"}
}

func unschedulable(verdict string) podOption {
	return func(pod *corev1.Pod) {
		pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Conditions: []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: verdict,
		}}}
	}
}

func cluster(replicas int32, pods ...*corev1.Pod) kubefake.Client {
	objects := []runtime.Object{
		&appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "uid-web"},
			Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: webLabels}},
		},
		&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "adopted", UID: "uid-adopted", OwnerReferences: owner("Deployment", "web")}},
		&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "cni"}},
	}
	for i, pod := range pods {
		pod.Name = fmt.Sprint("pod-", i)
		pod.UID = types.UID(pod.Name)
		objects = append(objects, pod)
	}
	return kubefake.New(objects...)
}

// web had three pods ready, one of them on the node.
var web = departure.Carried{Since: drainStart, Workloads: []departure.Workload{{Kind: "Deployment", Namespace: "shop", Name: "web", Ready: 3, Pods: 1}}}

func expect(t *testing.T, name string, err error, words string) {
	t.Helper()
	if words == "" && err != nil || words != "" && (!errors.As(err, new(NotBack)) || !strings.Contains(err.Error(), words)) {
		t.Errorf("%s: got %v, want %q", name, err, words)
	}
}

func TestAWorkloadIsBackWithAsManyAvailablePodsThatStay(t *testing.T) {
	foreign := func(pod *corev1.Pod) { pod.OwnerReferences = owner("ReplicaSet", "web-other") }
	for name, c := range map[string]struct {
		api    kubefake.Client
		settle time.Duration
		want   string
	}{
		"all ready":               {api: cluster(3, oldPod(), oldPod(), oldPod(successor))},
		"short before":            {api: cluster(4, oldPod(), oldPod(), oldPod(successor))},
		"scaled down":             {api: cluster(2, oldPod(), oldPod())},
		"deleted":                 {api: kubefake.New()},
		"an older pod flaps":      {api: cluster(3, oldPod(), oldPod(unready), oldPod(successor))},
		"settled":                 {api: cluster(3, oldPod(), oldPod(), oldPod(successor)), settle: 30 * time.Second},
		"not settled":             {cluster(3, oldPod(), oldPod(), oldPod(successor)), 2 * time.Minute, "available for 2m0s"},
		"both older pods fail":    {api: cluster(3, oldPod(unready), oldPod(unready), oldPod(successor)), want: "1 of 3"},
		"an older pod pends":      {api: cluster(3, oldPod(), oldPod(unschedulable("anti-affinity")), oldPod(successor)), want: "2 of 3"},
		"or has just been placed": {api: cluster(3, oldPod(), oldPod(unready, justPlaced), oldPod(successor)), want: "2 of 3"},
		"one starting":            {api: cluster(3, oldPod(), oldPod(), oldPod(successor, unready)), want: "Deployment shop/web has 2 of 3 pods available: pod-2 on b"},
		"one leaving too":         {api: cluster(3, oldPod(), oldPod(), oldPod(surged)), want: "2 of 3"},
		"selectors overlap":       {api: cluster(3, oldPod(), oldPod(), oldPod(successor, foreign)), want: "2 of 3"},
	} {
		expect(t, name, (&Checker{API: c.api}).Workloads(t.Context(), web, c.settle), c.want)
	}
}

func TestWhatCannotBeReadIsNotBack(t *testing.T) {
	api := cluster(0)
	api.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("etcd is down") })
	if err := (&Checker{API: api}).Workloads(t.Context(), web, 0); err == nil || errors.As(err, new(NotBack)) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAPodThatNeedsTheNodeIsLeftForAfterwards(t *testing.T) {
	const repelled, tainted = "2 node(s) didn't match pod anti-affinity rules", "2 node(s) had untolerated taint"
	for name, c := range map[string]struct {
		verdict string
		action  departure.Action
		want    string
	}{
		"anti-affinity":          {repelled, departure.Replace, ""},
		"a taint, for a reboot":  {tainted, departure.Reboot, ""},
		"a taint, for a replace": {tainted, departure.Replace, "untolerated taint"},
		"no room":                {repelled + ", 1 Insufficient cpu", departure.Reboot, "Insufficient cpu"},
	} {
		checker := Checker{API: cluster(3, oldPod(), oldPod(), oldPod(successor, unschedulable(c.verdict)))}
		expect(t, name, checker.Moved(t.Context(), web, c.action), c.want)
	}
}

func TestADaemonIsBackOnlyOnTheNewBoot(t *testing.T) {
	daemon := func(pod *corev1.Pod) { pod.OwnerReferences = owner("DaemonSet", "cni") }
	carried := departure.Carried{Workloads: []departure.Workload{{Kind: "DaemonSet", Namespace: "shop", Name: "cni"}}}
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b"}}
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	for want, api := range map[string]kubefake.Client{
		"":                               cluster(0, oldPod(daemon, successor)),
		"has not started since the boot": cluster(0, oldPod(daemon)),
		"pod-0 on b":                     cluster(0, oldPod(daemon, successor, unready)),
		"it has no pod on b":             cluster(0),
	} {
		expect(t, want, (&Checker{API: api}).Node(t.Context(), carried, n, drainStart, 0), want)
	}
	expect(t, "deleted", (&Checker{API: kubefake.New()}).Node(t.Context(), carried, n, drainStart, 0), "")
	n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	expect(t, "not selected", (&Checker{API: cluster(0)}).Node(t.Context(), carried, n, drainStart, 0), "")
}
