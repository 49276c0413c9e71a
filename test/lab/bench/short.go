package bench

import (
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	slowStart = 15 * time.Second
	// afterDeadline ends the count. Kubernetes itself takes over 5 minutes to replace a dead node's pods.
	afterDeadline = 30 * time.Second
)

// service is a Deployment with all its replicas on the node. It has a budget if minAvailable is set.
type service struct {
	measure                measure
	replicas, minAvailable int32
}

// notifier gives a node its spot notice, with a program there to act on it.
type notifier func(context.Context, *lab.Node) (given, deadline time.Time, err error)

// short runs every case at once, since each mostly waits.
func (r *run) short(ctx context.Context) error {
	r.say("time below the replica count, with pods that take %s to be ready", slowStart)
	notifiers := map[string]notifier{kubectl: notifyKubectl, kubectlWithOurs: r.notifyKubectlWithOurs}
	for _, d := range r.drainers() {
		notifiers[d.name] = d.startAndNotify
	}
	var group sync.WaitGroup
	var mu sync.Mutex
	var failures error
	for name, notify := range notifiers {
		for _, s := range []service{{shortSingle, 1, 0}, {shortSingleBudget, 1, 1}, {shortThreeBudget, 3, 2}} {
			group.Go(func() {
				err := blame(name, Short, r.shortOnce(ctx, name, notify, s))
				mu.Lock()
				defer mu.Unlock()
				failures = errors.Join(failures, err)
			})
		}
	}
	group.Wait()
	return failures
}

func (d drainer) startAndNotify(ctx context.Context, node *lab.Node) (given, deadline time.Time, err error) {
	process, err := d.start(ctx, node)
	if err != nil {
		return given, deadline, err
	}
	node.OnPowerOff(process.Kill)
	return notify(ctx, node, midCycle)
}

// notifyKubectl stands for a person or a script elsewhere that learns of the notice at once.
func notifyKubectl(ctx context.Context, node *lab.Node) (given, deadline time.Time, err error) {
	given = time.Now()
	_, err = node.KubectlDrain(ctx)
	return given, given.Add(spotWarning), err
}

// notifyKubectlWithOurs gives the agent no notice.
func (r *run) notifyKubectlWithOurs(ctx context.Context, node *lab.Node) (given, deadline time.Time, err error) {
	if _, err := r.startAgent(ctx, node); err != nil {
		return given, deadline, err
	}
	webhook, err := r.cluster.StartWebhook(ctx, lab.WebhookOptions{Namespace: node.Name, Binary: r.Binary})
	if err != nil {
		return given, deadline, err
	}
	node.OnPowerOff(webhook.Kill)
	return notifyKubectl(ctx, node)
}

func (r *run) shortOnce(ctx context.Context, column string, notify notifier, s service) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*lab.Patience+spotWarning+afterDeadline)
	defer cancel()
	p, err := r.newPool(ctx, 1, s.replicas)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.remove(ctx)) }()
	if s.minAvailable > 0 {
		if err := r.cluster.ApplyBudget(ctx, p.node.Name, lab.Budget(deploymentName(0), s.minAvailable)); err != nil {
			return err
		}
	}
	given, deadline, err := notify(ctx, p.node)
	if err != nil {
		return err
	}
	if err := p.waitMoved(ctx, deadline); err != nil {
		return err
	}
	p.node.PowerOff()
	ended, runs := time.Now(), p.node.Runs()
	left := false
	for i := range runs {
		if runs[i].Serving() {
			runs[i].Signalled, left = ended, true
		}
	}
	if err := p.waitMoved(ctx, deadline.Add(afterDeadline)); err != nil {
		return err
	}

	// A program that never saw the notice would look like one that could not move the pod.
	node, err := r.cluster.Client.CoreV1().Nodes().Get(ctx, p.node.Name, metav1.GetOptions{})
	if err != nil || !node.Spec.Unschedulable {
		return errors.Join(err, errors.New("the node was not seen cordoned"))
	}
	format := "%.1f s"
	switch {
	case !p.moved() && left:
		format = "over %.0f s: not moved by the deadline"
	case !p.moved():
		format = "over %.0f s: not replaced"
	}
	short := lab.TimeShort(append(runs, p.spare.Runs()...), int(s.replicas), given, time.Now())
	r.table.set(row{measure: s.measure}, column, format, short.Seconds())
	return nil
}
