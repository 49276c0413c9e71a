//go:build integration

package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab"
)

// BenchmarkCommands takes the median of three runs of each command on a real API server, which holds a cluster and then one of ten times the size.
// No controller, kubelet or agent runs.
func BenchmarkCommands(b *testing.B) {
	cluster, err := lab.Start(b.Context(), lab.Options{Controllers: "serviceaccount", NoScheduler: true})
	if err != nil {
		b.Fatal(err)
	}
	defer cluster.Close()
	for _, namespace := range []string{"shop", lab.AgentNamespace} {
		if err := cluster.CreateNamespace(b.Context(), namespace); err != nil {
			b.Fatal(err)
		}
	}
	var filled int
	for _, nodes := range []int{300, 3000} {
		var creates errgroup.Group
		creates.SetLimit(8)
		for ; filled < nodes; filled++ {
			i := filled
			creates.Go(func() error { return scaleAddNode(b, cluster, i) })
		}
		if err := creates.Wait(); err != nil {
			b.Fatal(err)
		}
		for _, args := range []string{
			"status", "status node-7", "doctor", "images", "history", "history --node node-7", "history --workload service-3",
			"can-retire node-7", "drain node-7 --dry-run", "pause", "resume", "roll -l pool=web --reboot --dry-run",
			"roll -l pool=web --reboot --yes --wait=false --answer-timeout=1s --id ID", "cleanup --dry-run",
		} {
			var runs []scaleResult
			for range 3 {
				runs = append(runs, scaleRun(b, cluster, strings.Replace(args, "ID", rand.String(8), 1)))
				if strings.Contains(args, "--answer-timeout") {
					time.Sleep(2 * time.Second) // for the requests to expire
				}
			}
			slices.SortFunc(runs, func(a, b scaleResult) int { return cmp.Compare(a.took, b.took) })
			fmt.Printf("%d nodes | %s | %.2f s (%.2f to %.2f) | %.0f MiB | %.1f s of CPU | exit %d\n", nodes, args,
				runs[1].took.Seconds(), runs[0].took.Seconds(), runs[2].took.Seconds(), runs[1].peakMiB, runs[1].cpu.Seconds(), runs[1].code)
		}
		bare := []time.Duration{scalePatchAll(b, cluster, nodes), scalePatchAll(b, cluster, nodes), scalePatchAll(b, cluster, nodes)}
		slices.Sort(bare)
		fmt.Printf("%d nodes | a bare client's patch of each | %.2f s (%.2f to %.2f)\n", nodes, bare[1].Seconds(), bare[0].Seconds(), bare[2].Seconds())
	}
}

// scalePatchAll changes one annotation on every Node, which is the least that starting a roll takes.
func scalePatchAll(b *testing.B, cluster *lab.Cluster, nodes int) time.Duration {
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations/bare","value":%q}]`, rand.String(8))
	var patches errgroup.Group
	patches.SetLimit(64)
	start := time.Now()
	for i := range nodes {
		patches.Go(func() error {
			_, err := cluster.Client.CoreV1().Nodes().Patch(b.Context(), fmt.Sprint("node-", i), types.JSONPatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	if err := patches.Wait(); err != nil {
		b.Fatal(err)
	}
	return time.Since(start)
}

type scaleResult struct {
	took, cpu time.Duration
	peakMiB   float64
	code      int
}

func scaleRun(b *testing.B, cluster *lab.Cluster, args string) scaleResult {
	cmd, err := lab.Command(b.TempDir(), append(strings.Fields(args), "--kubeconfig", cluster.Kubeconfig)...)
	if err != nil {
		b.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	start := time.Now()
	if err := cmd.Run(); stderr.Len() > 0 && !strings.HasPrefix(args, "can-retire") {
		b.Errorf("%s: %v: %s", args, err, &stderr)
	}
	state := cmd.ProcessState
	return scaleResult{
		took: time.Since(start), cpu: state.UserTime() + state.SystemTime(),
		peakMiB: float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024, code: state.ExitCode(),
	}
}

// scaleAddNode adds a Node with ten pods, a Deployment that has as many, and 6 or 7 records of the history.
func scaleAddNode(b *testing.B, cluster *lab.Cluster, i int) error {
	ctx, api, create := b.Context(), cluster.Client, metav1.CreateOptions{}
	report, err := departure.Encode(&departure.Report{Release: "v0.3.0", Namespace: lab.AgentNamespace, Requests: []departure.Check{{Name: "reboot", OK: true}}})
	if err != nil {
		return err
	}
	room := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourcePods: resource.MustParse("110")}
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprint("node-", i), Labels: map[string]string{"pool": "web"}, Annotations: map[string]string{departure.ReportAnnotation: report},
		},
		Status: corev1.NodeStatus{
			Allocatable: room, NodeInfo: corev1.NodeSystemInfo{BootID: "first"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for image := range 30 {
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("r.example/app-%d@sha256:%064d", image, i)}})
	}
	if _, err = api.CoreV1().Nodes().Create(ctx, n, create); err != nil {
		return err
	}
	name, options := fmt.Sprint("app-", i), []lab.PodOption{withImage(fmt.Sprint("app:", i)), containersCPU("1", "100m")}
	deployment, err := api.AppsV1().Deployments("shop").Create(ctx, lab.Deployment(name, 10, options...), create)
	if err != nil {
		return err
	}
	set := lab.ReplicaSet(name, 10, options...)
	set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))}
	if set, err = api.AppsV1().ReplicaSets("shop").Create(ctx, set, create); err != nil {
		return err
	}
	for p := range 10 {
		pod := lab.Pod(name, options...)
		pod.Name, pod.Spec.NodeName = fmt.Sprint(name, "-", p), fmt.Sprint("node-", i/10*10+p)
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		if _, err = api.CoreV1().Pods("shop").Create(ctx, pod, create); err != nil {
			return err
		}
	}
	for r := i * 20 / 3; r < (i+1)*20/3; r++ {
		record := historySample(r % history.MaxDrains)
		record.Node = fmt.Sprint("node-", r)
		lease, err := record.Lease(history.DefaultTTL)
		if err == nil {
			_, err = api.CoordinationV1().Leases(lab.AgentNamespace).Create(ctx, lease, create)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// historySample is a drain with 30 pods of 15 Deployments.
func historySample(i int) history.Record {
	start := time.Now().Add(-time.Duration(i) * time.Minute)
	soon := func() time.Time {
		return start.Add(time.Duration(rand.Intn(60_000)) * time.Millisecond).Truncate(time.Millisecond)
	}
	record := history.Record{
		Node: fmt.Sprint("node-", i), Instance: departure.Instance{Type: fmt.Sprint("type-", i%5), Zone: fmt.Sprint("zone-", i%3)},
		Action: "mark", Cause: departure.Rebalance, Started: start, Updated: start, Notices: []history.Notice{{Source: departure.Rebalance, Seen: start}},
	}
	record.Action, record.DrainStarted, record.Finished, record.Outcome = "retire", start, soon(), departure.Drained
	for _, step := range []departure.Step{"mark", "leave-balancers", "evict", "detach-volumes", "linger", "stop-kubelet", "delete-node"} {
		record.Steps = append(record.Steps, history.Step{Name: step, StepResult: departure.StepResult{State: departure.Done, At: soon()}})
	}
	for w := range 15 {
		workload, hash := history.Workload{APIVersion: "apps/v1", Kind: "Deployment", Name: fmt.Sprint("service-", w), UID: uuid.NewUUID()}, rand.String(10)
		for range 2 {
			set := workload.Name + "-" + hash
			record.Pods = append(record.Pods, history.Pod{
				Namespace: "shop", Name: set + "-" + rand.String(5), ID: rand.String(10), Workload: workload, Controller: set, Selector: "pod-template-hash=" + hash,
				Surged: soon(), Signalled: soon(), How: history.Evicted, GraceAsked: 30, GraceGiven: 30, Gone: soon(),
				Replacement: history.Replacement{Ready: soon(), Name: set + "-" + rand.String(5), Node: fmt.Sprint("node-", rand.Intn(5000))},
			})
		}
	}
	return record
}
