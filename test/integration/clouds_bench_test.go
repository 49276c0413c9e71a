//go:build integration

package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// BenchmarkPreemption times a notice of 30 s on each cloud: until a watcher sees the cordon, and until the last
// pod has had SIGTERM. Each round has a new node, and every pod takes load balancer traffic.
func BenchmarkPreemption(b *testing.B) {
	cluster, err := lab.Start(b.Context(), lab.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer cluster.Close()
	for _, cloud := range []string{"aws", "azure", "gce"} {
		b.Run(cloud, func(b *testing.B) {
			results := map[string][]float64{}
			for b.Loop() {
				for name, value := range preemptOnce(b, cluster, cloudServices[cloud](b)) {
					results[name] = append(results[name], value)
				}
			}
			for name, values := range results {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], name+"-median")
				b.ReportMetric(slices.Max(values), name+"-worst")
			}
		})
	}
}

func preemptOnce(b *testing.B, cluster *lab.Cluster, service cloudService) map[string]float64 {
	const pods = 110
	ctx, name := b.Context(), "bench-"+lab.RandomSuffix()
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	check(cluster.CreateNamespace(ctx, name))
	node, err := cluster.AddNode(ctx, name, func(n *corev1.Node) { n.Spec.ProviderID = service.providerID })
	check(err)
	defer func() { check(node.Remove(ctx)) }()
	for i := range int32(pods) {
		pod := lab.Pod(fmt.Sprint("app-", i), lab.OnNode(node), lab.HostPort(8000+i), lab.ExitAfter(10*time.Second))
		_, err := cluster.Client.CoreV1().Pods(name).Create(ctx, pod, metav1.CreateOptions{})
		check(err)
	}
	waitServing := func(want int) {
		lab.Eventually(b, fmt.Sprint(want, " pods to serve"), func() error {
			serving := slices.DeleteFunc(node.Runs(), func(run lab.PodRun) bool { return !run.Serving() })
			return lab.Want(len(serving) == want, "%d do", len(serving))
		})
	}
	waitServing(pods)
	agent, err := node.StartAgent(ctx, service.options("--kubelet-unit=", "--on-shutdown=ignore"))
	check(err)
	check(agent.WaitReady(ctx))
	lab.Eventually(b, "the agent's report", func() error {
		n, err := node.Get(ctx)
		return lab.Want(err == nil && n.Annotations[departure.ReportAnnotation] != "", "there is none (%v)", err)
	})
	time.Sleep(time.Second + rand.N(time.Second)) // so that the notice falls anywhere between two polls
	resident, err := agent.Metric(ctx, "process_resident_memory_bytes")
	check(err)
	versions, err := cluster.Client.CoreV1().Nodes().Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: name, ResourceVersion: "0"}))
	check(err)
	defer versions.Stop()

	raised := time.Now()
	service.preempt()
	for cordoned := false; !cordoned; {
		event := <-versions.ResultChan()
		n, ok := event.Object.(*corev1.Node)
		check(lab.Want(ok, "the watch ended with %+v", event))
		cordoned = n.Spec.Unschedulable
	}
	marked := time.Since(raised)
	waitServing(0)
	last := slices.MaxFunc(node.Runs(), func(x, y lab.PodRun) int { return x.Signalled.Compare(y.Signalled) })
	return map[string]float64{
		"mark-ms": float64(marked.Milliseconds()), "signal-ms": float64(last.Signalled.Sub(raised).Milliseconds()), "idle-MiB": resident / (1 << 20),
	}
}
