package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	timedEvictions = 300
	burstPods      = 500
	// crowdPods are added to the cluster before the webhook's memory is read again.
	crowdPods = 5000
)

// webhook has a control plane of its own, so that its crowd weighs on no other row.
func (r *run) webhook(ctx context.Context) (err error) {
	r.say("%s: the webhook", ours)
	defer func() { err = blame(ours, Webhook, err) }()
	own := *r
	if own.cluster, err = lab.Start(ctx, lab.Options{}); err != nil {
		return err
	}
	defer own.cluster.Close()
	checked, err1 := own.replicaNode(ctx, 1)
	unchecked, err2 := own.replicaNode(ctx, 1)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := own.timeEvictions(ctx, checked, unchecked, 2); err != nil {
		return err
	}
	if err := own.burst(ctx); err != nil {
		return err
	}
	if err := own.addCrowd(ctx); err != nil {
		return err
	}
	return own.timeEvictions(ctx, checked, unchecked, 2+burstPods+crowdPods)
}

// replicaNode adds a node with a ReplicaSet's pods, under a budget that refuses every eviction after the webhook has seen it.
// Its agent has reported, and is then killed, so that only the webhook works.
func (r *run) replicaNode(ctx context.Context, pods int32) (*lab.Node, error) {
	node, err := r.addNode(ctx)
	if err != nil {
		return nil, err
	}
	agent, err := r.startAgent(ctx, node)
	if err != nil {
		return nil, err
	}
	agent.Kill()
	return node, errors.Join(
		r.cluster.CreateNamespace(ctx, node.Name),
		r.cluster.RunReplicaSet(ctx, node.Name, lab.ReplicaSet(app, pods, lab.OnNode(node))),
		r.cluster.ApplyBudget(ctx, node.Name, lab.Budget(app, pods)))
}

// evict returns how long the refusal took, which must be in these words.
func (r *run) evict(ctx context.Context, pod *corev1.Pod, words string) (time.Duration, error) {
	start := time.Now()
	warnings, err := r.cluster.Evict(ctx, pod.Namespace, pod.Name, metav1.DeleteOptions{})
	refused := apierrors.IsTooManyRequests(err) && strings.Contains(err.Error(), words) && len(warnings) == 0
	return time.Since(start), lab.Want(refused, "an eviction gives %v and the warnings %v", err, warnings)
}

// timeEvictions takes turns between a namespace that a new webhook sees and one that none does.
func (r *run) timeEvictions(ctx context.Context, checked, unchecked *lab.Node, pods int) (err error) {
	webhook, err := r.cluster.StartWebhook(ctx, lab.WebhookOptions{Namespace: checked.Name, Binary: r.Binary})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, webhook.Remove(ctx)) }()
	times := map[string][]time.Duration{}
	for range timedEvictions {
		for column, node := range map[string]*lab.Node{ours: checked, without: unchecked} {
			took, err := r.evict(ctx, node.Run(app).Pod, "disruption budget")
			if err != nil {
				return err
			}
			times[column] = append(times[column], took)
		}
	}
	reviews, err := lab.Scrape(ctx, webhook.Metrics, "nodesteward_webhook_requests_total", "result=allowed")
	if err := errors.Join(err, lab.Want(reviews >= timedEvictions, "the webhook saw %v evictions", reviews)); err != nil {
		return err
	}
	for column, took := range times {
		r.table.set(row{measure: evictionTime, pods: pods}, column, "%.1f ms", median(took).Seconds()*1000)
	}
	peak, err := peakResident(webhook.Process)
	r.table.set(row{measure: webhookMemory, pods: pods}, ours, "%.1f MiB", peak)
	return err
}

// burst fails if the API server went on without one of the webhook's answers.
func (r *run) burst(ctx context.Context) (err error) {
	node, err := r.replicaNode(ctx, burstPods)
	if err != nil {
		return err
	}
	webhook, err := r.cluster.StartWebhook(ctx, lab.WebhookOptions{Namespace: node.Name, Binary: r.Binary})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, webhook.Remove(ctx)) }()
	if err := node.Update(ctx, func(n *corev1.Node) { n.Spec.Unschedulable = true }); err != nil {
		return err
	}
	var group errgroup.Group
	times := make([]time.Duration, burstPods)
	for i, run := range node.RunsOf(app) {
		group.Go(func() (err error) {
			times[i], err = r.evict(ctx, run.Pod, "replacement")
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	peak, err := peakResident(webhook.Process)
	r.table.set(row{measure: burstTime, pods: burstPods}, ours, "%s, at a peak of %.1f MiB", duration(slices.Max(times)), peak)
	return err
}

// addCrowd adds pods that the scheduler leaves alone.
func (r *run) addCrowd(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range crowdPods {
		group.Go(func() error {
			pod := lab.Pod(fmt.Sprint("crowd-", i))
			pod.Spec.SchedulerName = "none"
			_, err := r.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{})
			return err
		})
	}
	return group.Wait()
}
