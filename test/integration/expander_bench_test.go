//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/autoscalerfake"
)

// BenchmarkExpander times the real binary's answer for 100 groups and 5,000 pending pods, and reads its peak memory.
func BenchmarkExpander(b *testing.B) {
	const groups, pods, nodes, records = 100, 5000, 1000, 1000
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	ctx, dir := b.Context(), b.TempDir()
	_, err := lab.ExpanderBinary()
	check(err)
	// The Nodes have no kubelets, and their controller would be busy tainting them during the timing.
	cluster, err := lab.Start(ctx, lab.Options{ControllerFlags: []string{"--node-startup-grace-period=1h", "--node-monitor-grace-period=1h"}})
	check(err)
	defer cluster.Close()
	var writes errgroup.Group
	writes.SetLimit(8)
	for i, o := range autoscalerfake.Options(nodes, 0) {
		o.Node.Name = fmt.Sprint("node-", i)
		writes.Go(func() error {
			_, err := cluster.Client.CoreV1().Nodes().Create(ctx, o.Node, metav1.CreateOptions{})
			return err
		})
	}
	for i := range records {
		lease, err := history.Record{
			Node: fmt.Sprint("gone-", i), Instance: departure.Instance{Type: fmt.Sprint("type-", i%10), Zone: "a"},
			Notices: []history.Notice{{Source: departure.Spot, Seen: time.Now()}}, Updated: time.Now(),
		}.Lease(history.DefaultTTL)
		check(err)
		lease.Annotations["filler"] = strings.Repeat("x", history.MaxSize)
		writes.Go(func() error {
			_, err := cluster.Client.CoordinationV1().Leases("default").Create(ctx, lease, metav1.CreateOptions{})
			return err
		})
	}
	check(errors.Join(writes.Wait(), os.WriteFile(filepath.Join(dir, "shares"), []byte("instanceTypes: {type-50: 90%}"), 0o600)))

	address, addressErr := lab.FreeAddress(lab.LoopbackIP())
	cmd, err := lab.Command(dir, "expander", "--kubeconfig="+cluster.Kubeconfig, "--namespace=default", "--shares-file=shares",
		"--tls-secret=tls", "--tls-host=expander", "--listen="+address, "--metrics-listen="+lab.LoopbackIP()+":0")
	check(errors.Join(addressErr, err))
	process, err := cluster.StartProcess(cmd, filepath.Join(dir, "log"))
	check(err)
	var client autoscalerfake.Client
	check(process.WaitUntil(ctx, "the expander's certificate", func() error {
		secret, err := cluster.Client.CoreV1().Secrets("default").Get(ctx, "tls", metav1.GetOptions{})
		if err == nil {
			client, err = autoscalerfake.Dial(address, "expander", secret.Data["ca.crt"])
		}
		return err
	}))
	defer client.Close()
	call := func(request proto.Message) error {
		got, err := client.BestOptions(ctx, request)
		return errors.Join(err, lab.Want(len(got) == 1 && got[0] == "group-50", "the answer is %q", got))
	}
	lab.Eventually(b, "the shares to choose", func() error { return call(autoscalerfake.New.Request(autoscalerfake.Options(groups, 0)...)) })

	for _, c := range []struct {
		fits    int
		version autoscalerfake.Version
	}{{1, autoscalerfake.New}, {1, autoscalerfake.Both}, {10, autoscalerfake.New}} {
		b.Run(fmt.Sprintf("a pod fits %d/%s", c.fits, c.version.Name), func(b *testing.B) {
			// Encoded once, so that the time is not the client's.
			message, err := proto.Marshal(c.version.Request(autoscalerfake.Options(groups, pods*c.fits/groups)...))
			check(err)
			var request emptypb.Empty
			request.ProtoReflect().SetUnknown(message)
			proc, err := procfs.NewProc(process.PID())
			check(err)
			before, beforeErr := proc.Stat()
			for b.Loop() {
				check(call(&request))
			}
			after, afterErr := proc.Stat()
			status, err := proc.NewStatus()
			check(errors.Join(beforeErr, afterErr, err))
			b.ReportMetric(1000*(after.CPUTime()-before.CPUTime())/float64(b.N), "CPU-ms/op")
			b.ReportMetric(float64(len(message))/1e6, "request-MB")
			b.ReportMetric(float64(status.VmHWM)/(1<<20), "peak-MiB")
		})
	}
}
