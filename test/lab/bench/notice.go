package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

const (
	spotWarning = 2 * time.Minute
	// pollCycle is NTH's polling period, and a whole number of the agent's.
	pollCycle = 2 * time.Second
	// midCycle is a point near the middle of NTH's polling period, and in the middle of the agent's.
	midCycle    = 0.5 + 1.0/16
	blockedPods = 10
	// drainTrials puts one notice between each two of the agent's polls in a cycle.
	drainTrials = 7
)

// notify gives a spot notice at a set point of the polling cycle, from 0 to 1, counted from the program's next poll.
// Trials spread their points evenly, so that the luck of a few draws does not decide the median.
func notify(ctx context.Context, node *lab.Node, phase float64) (given, deadline time.Time, err error) {
	for polls := node.IMDS.Requests(imdsfake.SpotPath); node.IMDS.Requests(imdsfake.SpotPath) == polls; {
		if err := pause(ctx, 5*time.Millisecond); err != nil {
			return given, deadline, fmt.Errorf("wait for a poll: %w", err)
		}
	}
	if err := pause(ctx, time.Duration(phase*float64(pollCycle))); err != nil {
		return given, deadline, err
	}
	given = time.Now()
	return given, node.IMDS.SetSpot("terminate", given.Add(spotWarning)), nil
}

// cordon times a notice on each of several empty nodes.
func (r *run) cordon(ctx context.Context, d drainer) error {
	r.say("%s: %d notices to cordon", d.name, r.Notices)
	ctx, cancel := context.WithTimeout(ctx, 2*lab.Patience)
	defer cancel()
	nodes, processes := make([]*lab.Node, r.Notices), make([]*lab.Process, r.Notices)
	var starts, trials errgroup.Group
	for i := range nodes {
		starts.Go(func() (err error) {
			if nodes[i], err = r.addNode(ctx); err == nil {
				processes[i], err = d.start(ctx, nodes[i])
			}
			return err
		})
	}
	err := starts.Wait()
	times := make([]time.Duration, r.Notices)
	for i := 0; i < len(nodes) && err == nil; i++ {
		trials.Go(func() (err error) {
			times[i], err = r.timeCordon(ctx, nodes[i], (float64(i)+0.5)/float64(r.Notices))
			return err
		})
		err = pause(ctx, 100*time.Millisecond+rand.N(100*time.Millisecond))
	}
	if err = errors.Join(err, trials.Wait()); err == nil {
		r.table.set(row{measure: cordonTime}, d.name, "%s (%s)", duration(median(times)), duration(slices.Max(times)))
	}
	for _, process := range processes {
		if process != nil {
			process.Kill()
		}
	}
	return blame(d.name, Cordon, err)
}

func (r *run) timeCordon(ctx context.Context, node *lab.Node, phase float64) (time.Duration, error) {
	watch, err := r.cluster.Client.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + node.Name, ResourceVersion: "0"})
	if err != nil {
		return 0, err
	}
	defer watch.Stop()
	given, _, err := notify(ctx, node, phase)
	if err != nil {
		return 0, err
	}
	for event := range watch.ResultChan() {
		if seen, ok := event.Object.(*corev1.Node); ok && seen.Spec.Unschedulable {
			return time.Since(given), nil
		}
	}
	return 0, fmt.Errorf("%s was not cordoned", node.Name)
}

// outcome is how one drain went.
type outcome struct {
	signalled int // before the deadline
	took      time.Duration
	requests  int
}

// drain times a notice on a full node, and reports the middle one of the trials.
func (r *run) drain(ctx context.Context, d drainer, pods, trials int) error {
	r.say("%s: draining %d pods", d.name, pods)
	var outcomes []outcome
	for i := range trials {
		// A sixteenth of the cycle is half of the agent's period, and keeps each point midway between two of its polls.
		o, err := r.drainOnce(ctx, d, pods, false, float64(i+1)/float64(trials+1)+1.0/16)
		if err != nil {
			return blame(d.name, Drain, err)
		}
		outcomes = append(outcomes, o)
	}
	slices.SortFunc(outcomes, func(a, b outcome) int { return int(a.took - b.took) })
	middle := outcomes[trials/2]
	if middle.signalled < pods {
		r.table.set(row{measure: signalTime, pods: pods}, d.name, "only %d by the deadline", middle.signalled)
		return nil
	}
	r.table.set(row{measure: signalTime, pods: pods}, d.name, "%s", duration(middle.took))
	r.table.set(row{measure: drainRequests, pods: pods}, d.name, "%.2f", float64(middle.requests)/float64(pods))
	return nil
}

// budget gives a notice to a node whose pods' budget allows no disruption.
func (r *run) budget(ctx context.Context, d drainer) error {
	r.say("%s: %d pods that a budget protects", d.name, blockedPods)
	o, err := r.drainOnce(ctx, d, blockedPods, true, 0)
	if err == nil {
		r.table.set(row{measure: budgetSignals}, d.name, "%d of %d", o.signalled, blockedPods)
	}
	return blame(d.name, Budget, err)
}

func (r *run) drainOnce(ctx context.Context, d drainer, pods int, protected bool, phase float64) (o outcome, err error) {
	node, _, err := r.fill(ctx, pods, plainPod)
	if err == nil && protected {
		err = r.cluster.ApplyBudget(ctx, node.Name, lab.Budget(app, int32(pods)))
	}
	if err != nil {
		return o, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*lab.Patience+spotWarning)
	defer cancel()
	process, err := d.start(ctx, node)
	if err != nil {
		return o, err
	}
	defer process.Kill()
	given, deadline, err := notify(ctx, node, phase)
	for err == nil && o.signalled < pods && time.Now().Before(deadline) {
		err = pause(ctx, 250*time.Millisecond)
		o.signalled = 0
		for _, run := range node.Runs() {
			if !run.Signalled.IsZero() && run.Signalled.Before(deadline) {
				o.signalled++
				o.took = max(o.took, run.Signalled.Sub(given))
			}
		}
	}
	// One more second takes in what follows the last eviction.
	if err = errors.Join(err, pause(ctx, time.Second)); err != nil {
		return o, err
	}
	requests, err := requestsSince(node, given)
	o.requests = len(requests)
	process.Kill()
	if o.signalled == pods {
		err = errors.Join(err, r.waitEmpty(ctx, node))
	}
	return o, errors.Join(err, lab.Want(o.requests > 0, "it made no request. Its log ends:\n%s", lab.Tail(process.Logs(), 15)))
}

func requestsSince(node *lab.Node, since time.Time) ([]lab.Request, error) {
	requests, err := node.Requests()
	return slices.DeleteFunc(requests, func(request lab.Request) bool { return request.At.Before(since) }), err
}

func blame(name, rows string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, in the %s rows: %w", name, rows, err)
}
