//go:build node

package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/vnode"
)

const prometheusAddress = "127.0.0.1:9090"

func throttlingAgreesWithCadvisor(t *testing.T, r *rig) {
	serve(t, "prometheus", fmt.Sprintf(`
global: {scrape_interval: 10s}
scrape_configs:
  - {job_name: nodesteward, static_configs: [{targets: [%q]}]}
  - {job_name: cadvisor, metrics_path: /metrics/cadvisor, static_configs: [{targets: ["%s:10255"]}]}
`, agentAddress, vnode.NodeIP), "--config.file=config", "--web.listen-address="+prometheusAddress)

	// The two sample at different moments, so the pod burns and then rests, and their counters must meet exactly.
	r.runPod(t, "burner", script(`trap exit TERM; (while :; do :; done) & sleep 20; kill $!; sleep 999999 & wait`),
		func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("200m")}
		})

	const burner = `{namespace="default",pod="burner",container="app"}`
	for _, figure := range []struct {
		ours, cadvisor   string
		least, tolerance float64
	}{
		{"cfs_throttled_periods_total", "container_cpu_cfs_throttled_periods_total", 20, 0},
		{"cfs_periods_total", "container_cpu_cfs_periods_total", 100, 0},
		{"cfs_throttled_seconds_total", "container_cpu_cfs_throttled_seconds_total", 1, 1e-3},
		{"cpu_usage_seconds_total", "container_cpu_usage_seconds_total", 1, 1e-3},
		{"cpu_limit_cores", "1e-5 * container_spec_cpu_quota", 0.1, 1e-3},
		{"memory_working_set_bytes", "container_memory_working_set_bytes", 4096, 0},
	} {
		var ours, theirs float64
		awaitFor(t, 3*time.Minute, "both figures for "+figure.ours, func() (err error) {
			if ours, err = query(t.Context(), "nodesteward_container_"+figure.ours+burner); err != nil {
				return err
			}
			if theirs, err = query(t.Context(), figure.cadvisor+burner); err != nil {
				return err
			}
			return lab.Want(ours >= figure.least && math.Abs(ours-theirs) <= figure.tolerance, "the agent has %v and cAdvisor %v", ours, theirs)
		})
		t.Logf("%s: the agent %.6g, cAdvisor %.6g", figure.ours, ours, theirs)
	}
	for expression, want := range map[string]float64{
		"nodesteward_container_verdict" + burner:        1,
		`nodesteward_pod_oom_kills_total{pod="burner"}`: 0,
		"nodesteward_sampler_gc_available":              1,
	} {
		if got, err := query(t.Context(), expression); err != nil || got != want {
			t.Errorf("%s is %v, not %v (%v)", expression, got, want, err)
		}
	}
}

// query returns the value of a PromQL expression that must give one series.
func query(ctx context.Context, expression string) (float64, error) {
	_, body, err := lab.Get(ctx, "http://"+prometheusAddress+"/api/v1/query?query="+url.QueryEscape(expression))
	if err != nil {
		return 0, err
	}
	var reply struct {
		Data struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	if err := json.Unmarshal([]byte(body), &reply); err != nil || len(reply.Data.Result) != 1 {
		return 0, fmt.Errorf("%s gives %s", expression, body)
	}
	return strconv.ParseFloat(reply.Data.Result[0].Value[1].String(), 64)
}
