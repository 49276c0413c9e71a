//go:build integration

package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab"
)

// BenchmarkHistory times the command on a full history, whose drains each had 30 pods of 15 Deployments.
func BenchmarkHistory(b *testing.B) {
	ctx, namespace := b.Context(), "t-"+lab.RandomSuffix()
	if err := sharedOnce(); err != nil {
		b.Fatal(err)
	}
	if err := shared.CreateNamespace(ctx, namespace); err != nil {
		b.Fatal(err)
	}
	if _, err := lab.Binary(); err != nil {
		b.Fatal(err)
	}
	var creates errgroup.Group
	creates.SetLimit(8)
	var pod string
	for i := range history.MaxDrains + history.MaxBrief {
		record := historySample(i)
		if i == 0 {
			pod = record.Pods[0].Name
		}
		creates.Go(func() error {
			lease, err := record.Lease(history.DefaultTTL)
			if err == nil {
				_, err = shared.Client.CoordinationV1().Leases(namespace).Create(ctx, lease, metav1.CreateOptions{})
			}
			return err
		})
	}
	if err := creates.Wait(); err != nil {
		b.Fatal(err)
	}
	for name, args := range map[string]string{"overview": "", "pod": "--pod " + pod, "node": "--node node-7", "workload in every record": "--workload service-3"} {
		b.Run(name, func(b *testing.B) {
			before := childrenCPU(b)
			for b.Loop() {
				if result, err := shared.Exec(ctx, strings.Fields("history "+args)...); err != nil || result.Code != 0 {
					b.Fatal(result, err)
				}
			}
			b.ReportMetric((childrenCPU(b)-before).Seconds()/float64(b.N), "cpu-s/op")
		})
	}
}

// childrenCPU counts only processes that have ended, so it leaves the control plane out.
func childrenCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func historySample(i int) history.Record {
	start := time.Now().Add(-time.Duration(i) * time.Minute)
	soon := func() time.Time {
		return start.Add(time.Duration(rand.Intn(60_000)) * time.Millisecond).Truncate(time.Millisecond)
	}
	record := history.Record{
		Node: fmt.Sprint("node-", i), Instance: departure.Instance{Type: fmt.Sprint("type-", i%5), Zone: fmt.Sprint("zone-", i%3)},
		Action: "mark", Cause: departure.Rebalance, Started: start, Updated: start, Notices: []history.Notice{{Source: departure.Rebalance, Seen: start}},
	}
	if i >= history.MaxDrains {
		return record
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
