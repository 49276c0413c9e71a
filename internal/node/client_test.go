package node

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func TestPodsAreSlimmedAsTheyArrive(t *testing.T) {
	bulk := strings.Repeat("x", 100<<10)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"large": bulk, "small": "kept"}}}
	pod.Spec.Containers = []corev1.Container{{
		Args: []string{bulk}, Env: []corev1.EnvVar{{Value: bulk}},
		Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}},
	}}
	New(kubefake.New(), "a").pods.Keep(pod)
	if pod.Size() > 1<<10 || pod.Annotations["small"] != "kept" || pod.Spec.Containers[0].Lifecycle == nil {
		t.Errorf("the pod has %d bytes: %.300v", pod.Size(), pod)
	}
}

func TestAnUpdateDoesNotWaitForAnother(t *testing.T) {
	client := New(kubefake.New(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}), "a")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	inner := make(chan error, 1)
	err := client.Update(ctx, func(*corev1.Node) error {
		go func() {
			inner <- client.Update(ctx, func(n *corev1.Node) error { n.Spec.Unschedulable = true; return nil })
		}()
		select {
		case err := <-inner:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		t.Error(err)
	}
}
