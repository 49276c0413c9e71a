package bench

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/test/lab"
)

// bareEvictions finds the control plane's limit. The client knows the pods beforehand, polls nothing, and sends all evictions at once.
func (r *run) bareEvictions(ctx context.Context, count int) error {
	r.say("%s: evicting %d pods", bare, count)
	times := make([]time.Duration, drainTrials)
	for trial := range times {
		node, pods, err := r.fill(ctx, count, plainPod)
		if err != nil {
			return err
		}
		client, err := r.connectAsAgent(ctx, node)
		if err = errors.Join(err, pause(ctx, pollCycle)); err != nil {
			return err
		}
		var calls errgroup.Group
		start := time.Now()
		for _, pod := range pods {
			calls.Go(func() error {
				named := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}
				return client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: named})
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

// connectAsAgent uses the agent's account, because an administrator's calls skip RBAC, priority and fairness, and the audit log.
func (r *run) connectAsAgent(ctx context.Context, node *lab.Node) (*kubernetes.Clientset, error) {
	token, err := node.AgentToken(ctx, lab.AgentNamespace)
	if err != nil {
		return nil, err
	}
	config := rest.CopyConfig(r.cluster.Config)
	config.BearerToken, config.ContentType = token, runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	// The agent's connection is open before a notice, too.
	_, err = client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
	return client, err
}

// waitEmpty keeps the kubelet's work on one trial's pods from weighing on the next.
func (r *run) waitEmpty(ctx context.Context, node *lab.Node) error {
	return lab.Wait(ctx, lab.Patience, "the signalled pods to go", func() error {
		left, err := r.cluster.Client.CoreV1().Pods(node.Name).List(ctx, metav1.ListOptions{Limit: 1})
		return errors.Join(err, lab.Want(err != nil || len(left.Items) == 0, "some are left"))
	})
}
