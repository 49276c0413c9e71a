package cleanup

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/startup"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func TestCleanupLiftsTheStartupTaintAndWarnsOfNewNodes(t *testing.T) {
	other := corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}
	for name, tc := range map[string]struct {
		taints      []corev1.Taint
		annotations map[string]string
		warns       bool
	}{
		"a gated node":        {taints: []corev1.Taint{startup.Taint, other}, warns: true},
		"one that was lifted": {taints: []corev1.Taint{other}, annotations: map[string]string{startup.LiftedAnnotation: "2026-01-02T03:04:05Z"}, warns: true},
		"one never gated":     {taints: []corev1.Taint{other}},
	} {
		api := kubefake.New(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: tc.annotations}, Spec: corev1.NodeSpec{Taints: tc.taints}})
		report := newCleaner(api).Run(t.Context())
		if text := printed(t, report); report.Failed() || strings.Contains(text, "new nodes will still register") != tc.warns {
			t.Errorf("%s: want a warning: %t, got:\n%s", name, tc.warns, text)
		}
		n, err := api.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{})
		if err != nil || len(n.Annotations) > 0 || len(n.Spec.Taints) != 1 || n.Spec.Taints[0] != other {
			t.Errorf("%s: the Node is %v: %v", name, n, err)
		}
	}
}
