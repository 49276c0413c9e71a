package bench

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/parts"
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
	notifiers := map[string]notifier{kubectl: r.notifyKubectl}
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
func (r *run) notifyKubectl(ctx context.Context, node *lab.Node) (given, deadline time.Time, err error) {
	path, err := parts.Find(ctx, "kubectl")
	if err != nil {
		return given, deadline, err
	}
	cmd := exec.Command(path, "drain", node.Name, "--ignore-daemonsets", "--kubeconfig="+r.cluster.Kubeconfig)
	cmd.Env = []string{"HOME=" + r.cluster.Dir}
	given = time.Now()
	process, err := r.cluster.StartProcess(cmd, filepath.Join(r.cluster.Dir, "kubectl-"+node.Name+".log"))
	if err == nil {
		context.AfterFunc(ctx, process.Kill)
	}
	return given, given.Add(spotWarning), err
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
	short := timeShort(append(runs, p.spare.Runs()...), int(s.replicas), given, time.Now())
	r.table.set(row{measure: s.measure}, column, format, short.Seconds())
	return nil
}

// timeShort returns for how much of a period fewer pods than replicas were ready and not yet signalled.
func timeShort(runs []lab.PodRun, replicas int, from, to time.Time) (short time.Duration) {
	changes := []time.Time{from, to}
	for _, run := range runs {
		changes = append(changes, run.Started, run.Signalled)
	}
	changes = slices.DeleteFunc(changes, func(at time.Time) bool { return at.Before(from) || at.After(to) })
	slices.SortFunc(changes, time.Time.Compare)
	for i, at := range changes[:len(changes)-1] {
		happened := func(event time.Time) bool { return !event.IsZero() && !event.After(at) }
		serving := 0
		for _, run := range runs {
			if happened(run.Started) && !happened(run.Signalled) {
				serving++
			}
		}
		if serving < replicas {
			short += changes[i+1].Sub(at)
		}
	}
	return short
}
