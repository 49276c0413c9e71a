package eviction

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestWhichAnnotationHoldsWhichDrain(t *testing.T) {
	plans := [3]departure.Plan{{Voluntary: true}, {Voluntary: true, Request: "r"}, {}}
	automatic, voluntary, none := [3]bool{true}, [3]bool{true, true}, [3]bool{}
	for _, test := range []struct {
		key, value    string
		onPod, onNode [3]bool
	}{
		{departure.DoNotDisruptAnnotation, "true", voluntary, voluntary},
		{departure.DoNotDisruptAnnotation, "false", none, none},
		{departure.SafeToEvictAnnotation, "false", automatic, none},
		{departure.SafeToEvictAnnotation, "on-completion", automatic, none},
		{departure.SafeToEvictAnnotation, "true", none, none},
		{scaleDownDisabled, "true", none, automatic},
	} {
		meta := metav1.ObjectMeta{Annotations: map[string]string{test.key: test.value}}
		var onPod, onNode [3]bool
		for i, plan := range plans {
			rules := Rules{Plan: plan, Promised: func(*corev1.Pod) time.Time { return time.Time{} }}
			onPod[i] = rules.Protection(&corev1.Pod{ObjectMeta: meta}, start).Annotation == test.key
			onNode[i] = rules.NodeProtection(&corev1.Node{ObjectMeta: meta}).Annotation == test.key
		}
		if onPod != test.onPod || onNode != test.onNode {
			t.Errorf("%s=%s holds an automatic drain, a request and an urgent one: on a pod %v, on the Node %v", test.key, test.value, onPod, onNode)
		}
	}
}
