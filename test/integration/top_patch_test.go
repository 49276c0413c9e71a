//go:build integration

package integration

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/cgroup"
)

func TestTopsPatchKeepsTheContainersOrderAndNamesTheAutoscaler(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("cart", 1, containersCPU("200m", "100m"), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers[0])
		pod.Spec.Containers[0].Name, pod.Spec.Containers[1].Name = "proxy", "app"
	})
	_, err := s.Client.AutoscalingV2().HorizontalPodAutoscalers(s.namespace).Create(s.ctx, &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Name: "by-cpu"},
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			MaxReplicas: 9, ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "cart"},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	throttled := func(name string, ratio float64) cgroup.ContainerReport {
		return cgroup.ContainerReport{
			Name: name, Verdict: cgroup.Throttled, CPU: &cgroup.CPU{ThrottledRatio: &ratio},
			Suggestion: &cgroup.Suggestion{LimitCores: 0.8, RequestCores: 0.3},
		}
	}
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(cgroup.Report{Time: time.Now(), Pods: []cgroup.PodReport{{
			Namespace: s.namespace, Name: node.Run("cart").Pod.Name, Containers: []cgroup.ContainerReport{throttled("proxy", 0.3), throttled("app", 0.9)},
		}}})
	}))
	defer agent.Close()

	text := s.expect(0, []string{"top", "--url", agent.URL, s.namespace + "/deploy/cart", "-o", "yaml"},
		"autoscaler by-cpu aims at 80% of the cpu request", "100m to 300m", "fewer pods", "27%").Stdout
	patch, err := yaml.YAMLToJSON([]byte(text))
	must(t, err)
	patched, err := s.Client.AppsV1().Deployments(s.namespace).Patch(s.ctx, "cart", types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	must(t, err)
	if got := patched.Spec.Template.Spec.Containers; got[0].Name != "proxy" || got[1].Resources.Limits.Cpu().String() != "800m" {
		t.Errorf("the patch gives %+v:\n%s", got, text)
	}
}
