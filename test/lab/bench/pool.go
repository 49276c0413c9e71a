package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

const poolLabel = "lab.nodesteward.dev/pool"

// pool is a node with Deployments that are slow to start, and an empty spare node that only they may use.
// Their namespace has the first node's name.
type pool struct {
	cluster     *lab.Cluster
	node, spare *lab.Node
	pods        int
}

func deploymentName(i int) string { return fmt.Sprint(app, "-", i) }

func (r *run) newPool(ctx context.Context, deployments int, replicas int32) (p *pool, err error) {
	name := "bench-" + lab.RandomSuffix()
	p = &pool{cluster: r.cluster, pods: deployments * int(replicas)}
	if p.node, err = r.cluster.AddNode(ctx, name, lab.NodeLabel(poolLabel, name)); err != nil {
		return nil, err
	}
	if err := r.cluster.CreateNamespace(ctx, name); err != nil {
		return nil, err
	}
	api := r.cluster.Client.AppsV1().Deployments(name)
	for i := range deployments {
		deployment := lab.Deployment(deploymentName(i), replicas, lab.Select(poolLabel, name), lab.ReadyAfter(slowStart))
		if _, err := api.Create(ctx, deployment, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	err = lab.Wait(ctx, lab.Patience, "the Deployments to be available", func() error {
		list, err := api.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		waiting := slices.DeleteFunc(list.Items, func(d appsv1.Deployment) bool { return d.Status.AvailableReplicas == replicas })
		return lab.Want(len(waiting) == 0, "%d are not", len(waiting))
	})
	if err != nil {
		return nil, err
	}
	p.spare, err = r.cluster.AddNode(ctx, "spare-"+lab.RandomSuffix(), lab.NodeLabel(poolLabel, name))
	return p, err
}

// moved reports whether every pod serves on the spare node, and none on the first.
func (p *pool) moved() bool { return serving(p.spare) >= p.pods && serving(p.node) == 0 }

func serving(node *lab.Node) int {
	return len(slices.DeleteFunc(node.Runs(), func(run lab.PodRun) bool { return !run.Serving() }))
}

// waitMoved also returns, without an error, at the limit.
func (p *pool) waitMoved(ctx context.Context, limit time.Time) (err error) {
	for err == nil && !p.moved() && time.Now().Before(limit) {
		err = pause(ctx, min(250*time.Millisecond, time.Until(limit)))
	}
	return err
}

// remove keeps the controllers' work on these pods from weighing on later rows.
func (p *pool) remove(ctx context.Context) error {
	apps, all := p.cluster.Client.AppsV1(), metav1.ListOptions{}
	return errors.Join(
		apps.Deployments(p.node.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, all),
		apps.ReplicaSets(p.node.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, all),
		p.node.Remove(ctx), p.spare.Remove(ctx))
}
