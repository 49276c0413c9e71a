package surge

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
