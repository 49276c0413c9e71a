package doctor

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// largeCluster puts every workload in one namespace, the worst case for matching budgets to pods.
// Each Deployment has 10 pods of about 4 KB, 5 ReplicaSets and a budget; each node has 50 pods.
// Only the last node has room for more, the worst case for finding some.
func largeCluster(b *testing.B, podCount int) *apiServer {
	b.Helper()
	s, base := &apiServer{}, healthyCluster()
	var env []corev1.EnvVar
	for i := range 20 {
		env = append(env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("x", 30)})
	}
	managed := []metav1.ManagedFieldsEntry{{Manager: strings.Repeat("x", 3000)}}
	for i := range podCount {
		app, nodeName := fmt.Sprint("app-", i/10), fmt.Sprint("node-", i/50)
		p := runningPod("shop", fmt.Sprint("pod-", i), "ReplicaSet", app+"-0", app)
		p.Labels["team"], p.Labels["pod-template-hash"] = "shop", app
		p.Spec.NodeName, p.Spec.Containers[0].Env, p.ManagedFields = nodeName, env, managed
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: quantity.MustParse("80m")}
		s.add(b, p)
		if i%50 == 0 {
			n, agent := &corev1.Node{ObjectMeta: named("", nodeName)}, agentPod("agent-"+nodeName)
			n.Annotations[departure.ReportAnnotation], agent.Spec.NodeName = `{"version":1}`, nodeName
			n.Status.Allocatable = spareNode("").Status.Allocatable
			if i+50 >= podCount {
				n.Status.Allocatable[corev1.ResourceCPU] = quantity.MustParse("8")
			}
			s.add(b, n, agent)
		}
		if i%10 != 0 {
			continue
		}
		d, budget := base.deployment.DeepCopy(), base.budget.DeepCopy()
		d.Name, *d.Spec.Replicas, d.Spec.Template.Spec = app, 10, p.Spec
		d.Spec.Template.Spec.NodeName = ""
		budget.Name, budget.Spec.Selector = app, selecting("app", app)
		s.add(b, d, budget)
		for revision := range 5 {
			rs := base.replicaSet.DeepCopy()
			rs.Name, rs.OwnerReferences, rs.Spec.Template.Spec = fmt.Sprint(app, "-", revision), ownedBy("Deployment", app), p.Spec
			s.add(b, rs)
		}
	}
	return s
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only moves pooled buffers aside
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// The time includes the stand-in's, which runs in this process.
func BenchmarkExamine(b *testing.B) {
	for _, podCount := range []int{5_000, 50_000} {
		b.Run(fmt.Sprint("pods=", podCount), func(b *testing.B) {
			server := largeCluster(b, podCount)
			clients := server.clients(b)
			for b.Loop() {
				if report := Examine(b.Context(), clients, Options{}); !report.Passes(Serious) {
					b.Fatal(report.Incomplete(), brief(report))
				}
			}
			b.ReportMetric(float64(server.requests.Load())/float64(b.N), "requests/op")

			before := liveHeap()
			s := load(b.Context(), clients, groupPages{{}}, checks(), Shared{})
			b.ReportMetric(liveHeap()-before, "snapshot-MiB")
			runtime.KeepAlive(s)
		})
	}
}
