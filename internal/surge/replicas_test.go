package surge

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/retry"
)

var (
	drainStart = time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC)
	testMark   = Mark{ReplicaSet: Owner{"web-1", "r"}, Deployment: Owner{"web", "d"}, Short: 1}
)

func webPod(name, node string, age time.Duration, ready bool) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(drainStart.Add(-age)),
		OwnerReferences: []metav1.OwnerReference{*testMark.ReplicaSet.reference("ReplicaSet")},
	}}
	if ready {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return pod
}

func surgedPod() *corev1.Pod {
	pod := webPod("old", "here", time.Hour, true)
	pod.Annotations = map[string]string{MarkAnnotation: `{"version":1,"replicaSet":{"name":"web-1","uid":"r"},"deployment":{"name":"web","uid":"d"},"short":1}`}
	pod.OwnerReferences[0] = *testMark.Deployment.reference("Deployment")
	return pod
}

func webDeployment(replicas int32) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "d"}, Spec: appsv1.DeploymentSpec{Replicas: &replicas}}
}

func TestAPodThatWasBrokenAllAlongIsNotTheReplacement(t *testing.T) {
	deployment, broken := webDeployment(2), webPod("broken", "here", time.Hour, false)
	if what, inTheWay := newReplicas(deployment, surgedPod(), []*corev1.Pod{broken}, drainStart).waitingFor(drainStart, false); inTheWay || strings.Contains(what, "broken") {
		t.Errorf("got %q, and in the way: %t", what, inTheWay)
	}
	deployment.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Message: "exceeded quota"}}
	if what, inTheWay := newReplicas(deployment, surgedPod(), []*corev1.Pod{broken}, drainStart).waitingFor(drainStart, false); !inTheWay || !strings.Contains(what, "quota") {
		t.Errorf("over quota, got %q, and in the way: %t", what, inTheWay)
	}
}

func TestANewPodOnThisNodeEndsTheWaitOnlyIfItToleratesTheCordon(t *testing.T) {
	for _, tolerates := range []bool{false, true} {
		landed := webPod("new", surgedPod().Spec.NodeName, 0, false)
		if tolerates {
			landed.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}
		slimPod(landed)
		what, inTheWay := newReplicas(webDeployment(2), surgedPod(), []*corev1.Pod{landed}, drainStart).waitingFor(drainStart, false)
		if inTheWay != tolerates || !strings.Contains(what, "landed on this node") {
			t.Errorf("with a toleration: %t; got %q, and in the way: %t", tolerates, what, inTheWay)
		}
	}
}

// threeReplicas has two ready pods beside the surged one, and a replacement that is not ready. It forbids every patch.
type threeReplicas struct{ API }

func (threeReplicas) Deployment(context.Context, string, string) (*appsv1.Deployment, error) {
	return webDeployment(3), nil
}

func (threeReplicas) SelectedPods(context.Context, string, *metav1.LabelSelector) ([]*corev1.Pod, error) {
	return []*corev1.Pod{webPod("a", "there", time.Hour, true), webPod("b", "there", time.Hour, true), webPod("new", "there", 0, false)}, nil
}

func (threeReplicas) Patch(context.Context, *corev1.Pod, Change) (string, error) {
	return "", apierrors.NewForbidden(corev1.Resource("pods"), "old", errors.New("no"))
}

func TestUndoKeepsAPodWhoseReplacementIsNotReadyAndDoesNotRetryARefusal(t *testing.T) {
	removed, err := Undo(t.Context(), threeReplicas{}, surgedPod(), func(context.Context, *corev1.Pod) error { return nil })
	if removed || !errors.Is(err, retry.ErrPermanent) {
		t.Errorf("removed: %t, error: %v", removed, err)
	}
}
