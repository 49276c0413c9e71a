package surge

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/workload"
)

func readyPod(node string) *corev1.Pod {
	return &corev1.Pod{
		Spec:   corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// deploymentOf has the pod, and so many ready ones elsewhere.
func deploymentOf(replicas int, object *corev1.Pod, others int) siblings {
	s := siblings{State: &workload.State{Spec: workload.Spec{Replicas: replicas}}, object: object, pod: workload.NewPod(object)}
	s.Pods = append(s.Pods, s.pod)
	for range others {
		s.Pods = append(s.Pods, workload.NewPod(readyPod("elsewhere")))
	}
	return s
}

func TestAPodIsSpareOnlyOnceTheDeploymentIsNoShorter(t *testing.T) {
	pod := readyPod("leaving")
	// An autoscaler has just gone from 3 to 6, and the new pods are pending.
	mark, err := json.Marshal(deploymentOf(6, pod, 2).newMark(0))
	if err != nil {
		t.Fatal(err)
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, MarkAnnotation, string(mark))
	for replicas, needed := range map[int]int{8: 5, 6: 3, 3: 3, 2: 2} {
		if deploymentOf(replicas, pod, needed-1).hasSpare() || !deploymentOf(replicas, pod, needed).hasSpare() {
			t.Errorf("with %d replicas, it must wait for exactly %d other pods", replicas, needed)
		}
	}
}

func TestASpareOnTheSameNodeCountsOnlyInAnotherToolsDrain(t *testing.T) {
	s := deploymentOf(1, readyPod("leaving"), 0)
	s.Pods = append(s.Pods, workload.NewPod(readyPod("leaving")))
	inOwn := s.hasSpare()
	if s.stays = true; inOwn || !s.hasSpare() {
		t.Errorf("it counts in the agent's drain: %t; in another tool's: %t", inOwn, s.hasSpare())
	}
}

func TestARolloutsSpareCountsOnceTheReplacementHasSettled(t *testing.T) {
	now := time.Now()
	podOf := func(kind, owner, node string, age time.Duration) *corev1.Pod {
		pod, since := readyPod(node), metav1.NewTime(now.Add(-age))
		pod.CreationTimestamp, pod.Status.Conditions[0].LastTransitionTime = since, since
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: owner, UID: types.UID(owner), Controller: new(true)}}
		return pod
	}
	surged := podOf(workload.Deployment, "web", "leaving", time.Hour)
	surged.Annotations = map[string]string{MarkAnnotation: `{"version":1,"replicaSet":{"uid":"own"},"deployment":{"uid":"web"}}`}
	for name, test := range map[string]struct {
		// ages are those of the ready pods in the surged one's ReplicaSet.
		ages  []time.Duration
		spare bool
	}{
		"it settles":                      {[]time.Duration{time.Second}, false},
		"it has settled":                  {[]time.Duration{time.Minute}, true},
		"the rollout adds one more there": {[]time.Duration{time.Minute, time.Second}, true},
	} {
		s := deploymentOf(1, surged, 0)
		s.MinReady, s.since, s.now = 30*time.Second, now.Add(-2*time.Minute), now
		s.Pods = append(s.Pods, workload.NewPod(podOf(workload.ReplicaSet, "other", "elsewhere", time.Hour)))
		for _, age := range test.ages {
			s.Pods = append(s.Pods, workload.NewPod(podOf(workload.ReplicaSet, "own", "elsewhere", age)))
		}
		if s.hasSpare() != test.spare {
			t.Errorf("%s: the pod is spare: %t", name, !test.spare)
		}
	}
}

func TestOnlyAStartingPodIsOwedByAnotherDrain(t *testing.T) {
	starting := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "elsewhere"}}
	for age, short := range map[time.Duration]int{time.Minute: 0, time.Hour: 1} {
		s := deploymentOf(3, readyPod("leaving"), 1)
		s.now = time.Now()
		starting.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(s.now.Add(-age))}}
		s.Pods = append(s.Pods, workload.NewPod(starting))
		if mark := s.newMark(3); mark.Short != short {
			t.Errorf("with a pod that has been unready for %s, the mark is %+v", age, mark)
		}
	}
}
