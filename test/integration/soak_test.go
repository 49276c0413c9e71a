//go:build integration

package integration

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// BenchmarkChurn keeps one agent busy with pods that come and go, and with drains that are undone.
// It fails if the agent's heap or goroutines are higher at the end than after it had warmed up.
func BenchmarkChurn(b *testing.B) {
	const podsPerRound, roundsPerDrain = 20, 5
	ctx := b.Context()
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	cluster, err := lab.Start(ctx, lab.Options{})
	check(err)
	defer cluster.Close()
	check(cluster.CreateNamespace(ctx, "churn"))
	node, err := cluster.AddNode(ctx, "soak")
	check(err)
	agent, err := node.StartAgent(ctx, lab.AgentOptions{Flags: []string{"--lb-wait=0", "--lb-linger=0", "--kubelet-unit=", "--on-shutdown=ignore"}})
	check(err)
	defer agent.Kill()
	pods := cluster.Client.CoreV1().Pods("churn")

	var heap, goroutines []float64
	for round := 0; b.Loop(); round++ {
		for i := range podsPerRound {
			_, err := pods.Create(ctx, lab.Pod(fmt.Sprintf("app-%d-%d", round, i), lab.OnNode(node)), metav1.CreateOptions{})
			check(err)
		}
		if round%roundsPerDrain == 0 {
			for _, args := range [][]string{{"drain", node.Name}, {"drain", node.Name, "--cancel"}} {
				result, err := cluster.Exec(ctx, args...)
				check(err)
				check(lab.Want(result.Code == 0, "%s", result))
			}
		}
		check(pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		lab.Eventually(b, "the pods to go", func() error {
			list, err := pods.List(ctx, metav1.ListOptions{})
			check(err)
			return lab.Want(len(list.Items) == 0, "%d are left", len(list.Items))
		})
		for metric, samples := range map[string]*[]float64{"go_memstats_heap_alloc_bytes": &heap, "go_goroutines": &goroutines} {
			value, err := agent.Metric(ctx, metric)
			check(err)
			*samples = append(*samples, value)
		}
	}

	// The least of a quarter's samples is what survives garbage collection.
	quarter := len(heap) / 4
	check(lab.Want(quarter >= 2*roundsPerDrain, "too few rounds to tell: use -benchtime=200x"))
	for _, series := range []struct {
		unit         string
		samples      []float64
		scale, slack float64
	}{{"heap-MiB", heap, 1 << 20, 1}, {"goroutines", goroutines, 1, 2}} {
		warm, last := slices.Min(series.samples[quarter:2*quarter])/series.scale, slices.Min(series.samples[3*quarter:])/series.scale
		b.ReportMetric(warm, "warm-"+series.unit)
		b.ReportMetric(last, "last-"+series.unit)
		if last > warm+series.slack {
			b.Errorf("%s grew from %.1f to %.1f", series.unit, warm, last)
		}
	}
}
