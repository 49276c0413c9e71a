package bench

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// bareEvictions finds the control plane's limit. The client knows the pods beforehand, polls nothing, and sends all evictions at once.
func (r *run) bareEvictions(ctx context.Context, count int) error {
	r.say("%s: evicting %d pods", bare, count)
	times := make([]time.Duration, 3)
	for trial := range times {
		node, pods, err := r.fill(ctx, count, plainPod)
		if err = errors.Join(err, pause(ctx, pollCycle)); err != nil {
			return err
		}
		var calls errgroup.Group
		start := time.Now()
		for _, pod := range pods {
			calls.Go(func() error {
				_, err := r.cluster.Evict(ctx, pod.Namespace, pod.Name, metav1.DeleteOptions{})
				return err
			})
		}
		if err := errors.Join(calls.Wait(), r.waitEmpty(ctx, node)); err != nil {
			return err
		}
		for _, run := range node.Runs() {
			times[trial] = max(times[trial], run.Signalled.Sub(start))
		}
	}
	r.table.set(row{measure: signalTime, pods: count}, bare, "%s", duration(median(times)))
	return nil
}

// waitEmpty keeps the kubelet's work on one trial's pods from weighing on the next.
func (r *run) waitEmpty(ctx context.Context, node *lab.Node) error {
	return lab.Wait(ctx, lab.Patience, "the signalled pods to go", func() error {
		left, err := r.cluster.Client.CoreV1().Pods(node.Name).List(ctx, metav1.ListOptions{Limit: 1})
		return errors.Join(err, lab.Want(err != nil || len(left.Items) == 0, "some are left"))
	})
}
