// Package bench measures the release binary, and its peers if given, on a real control plane and real cgroups.
// docs/benchmarks.md has the method.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// The groups of rows.
const (
	Short   = "short"
	Roll    = "roll"
	Others  = "others"
	Webhook = "webhook"
	Surge   = "surge"
	Cordon  = "cordon"
	Drain   = "drain"
	Budget  = "budget"
	Steady  = "steady"
)

// Options say what to measure.
type Options struct {
	// Binary is the agent's path. NTH and CAdvisor are the peers', or empty.
	Binary, NTH, CAdvisor string
	// Karpenter and Autoscaler are the paths of tools that drain nodes, or empty. KarpenterCRDs is a folder.
	Karpenter, KarpenterCRDs, Autoscaler string
	Rows                                 []string
	// Pods holds the sizes to measure at, smallest first.
	Pods      []int
	GCThreads int
	// Notices is how many times the cordon is timed.
	Notices int
	// Window is how long steady use is measured for.
	Window   time.Duration
	Progress io.Writer
}

type run struct {
	Options
	cluster *lab.Cluster
	table   *Table
	began   time.Time
}

// Run measures what it can. The table has every figure that was taken, even if there is an error.
func Run(ctx context.Context, options Options) (*Table, error) {
	r := &run{Options: options, table: &Table{}, began: time.Now()}
	r.say("starting the control plane")
	var err error
	if r.cluster, err = lab.Start(ctx, lab.Options{}); err != nil {
		return r.table, err
	}
	defer r.cluster.Close()
	for _, path := range []*string{&r.Binary, &r.NTH, &r.CAdvisor} {
		if *path != "" {
			if *path, err = r.install(*path); err != nil {
				return r.table, err
			}
		}
	}

	// What is timed runs alone. What mostly waits for a deadline runs beside the count of steady CPU time.
	var failures []error
	if r.wants(Short) {
		failures = append(failures, r.short(ctx))
	}
	if r.wants(Roll) {
		failures = append(failures, blame(ours, Roll, r.roll(ctx)))
	}
	if r.wants(Others) {
		failures = append(failures, r.others(ctx))
	}
	if r.wants(Webhook) {
		failures = append(failures, r.webhook(ctx))
	}
	if r.wants(Surge) {
		failures = append(failures, r.surge(ctx))
	}
	var waiting []func() error
	for _, c := range r.drainers() {
		if r.wants(Cordon) {
			failures = append(failures, r.cordon(ctx, c))
		}
		for i, pods := range r.Pods {
			switch {
			case !r.wants(Drain):
			case c.paced && i > 0:
				waiting = append(waiting, func() error { return r.drain(ctx, c, pods, 1) })
			case c.paced || i > 0:
				failures = append(failures, r.drain(ctx, c, pods, 1))
			default:
				failures = append(failures, r.drain(ctx, c, pods, drainTrials))
			}
		}
		if r.wants(Budget) {
			waiting = append(waiting, func() error { return r.budget(ctx, c) })
		}
	}
	if r.wants(Drain) {
		failures = append(failures, blame(bare, Drain, r.bareEvictions(ctx, r.Pods[0])))
	}
	var background sync.WaitGroup
	waited := make([]error, len(waiting))
	for i, measure := range waiting {
		background.Go(func() { waited[i] = measure() })
	}
	if r.wants(Steady) {
		for _, pods := range r.Pods {
			failures = append(failures, r.steady(ctx, pods))
		}
	}
	background.Wait()
	r.say("done")
	if ctx.Err() != nil {
		return r.table, ctx.Err()
	}
	return r.table, errors.Join(append(failures, waited...)...)
}

func (r *run) wants(rows string) bool { return slices.Contains(r.Rows, rows) }

func (r *run) say(format string, args ...any) {
	fmt.Fprintf(r.Progress, "%4.0fs  %s\n", time.Since(r.began).Seconds(), fmt.Sprintf(format, args...))
}

func (r *run) addNode(ctx context.Context) (*lab.Node, error) {
	return r.cluster.AddNode(ctx, "bench-"+lab.RandomSuffix())
}

// fill adds a node with running pods, in a namespace that has the node's name.
func (r *run) fill(ctx context.Context, count int, build func(int, *lab.Node) *corev1.Pod) (*lab.Node, []*corev1.Pod, error) {
	node, err := r.addNode(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := r.cluster.CreateNamespace(ctx, node.Name); err != nil {
		return nil, nil, err
	}
	pods := make([]*corev1.Pod, count)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range pods {
		group.Go(func() (err error) {
			pods[i], err = r.cluster.Client.CoreV1().Pods(node.Name).Create(ctx, build(i, node), metav1.CreateOptions{})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	return node, pods, lab.Wait(ctx, lab.Patience+time.Duration(count)*time.Second/2, "the pods to run", func() error {
		running := len(slices.DeleteFunc(node.Runs(), func(run lab.PodRun) bool { return run.Pod.Status.Phase != corev1.PodRunning }))
		return lab.Want(running == count, "%d of %d do", running, count)
	})
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

func median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
