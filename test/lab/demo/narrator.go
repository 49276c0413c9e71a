package demo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/test/lab"
)

// narrator fills a Timeline from what it sees, and prints each thing once.
type narrator struct {
	*stage
	timeline *Timeline
	told     map[string]bool
	untold   []line
	// seen is when each replacement was first seen on its node.
	seen map[types.UID]time.Time
}

type line struct {
	at        time.Time
	who, what string
}

func (n *narrator) followUntil(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	for {
		if err := n.lookAtNode(ctx); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		n.lookAtPods()
		n.lookAtRequests()
		n.print()
		if done() {
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (n *narrator) lookAtNode(ctx context.Context) error {
	t := n.timeline
	node, err := n.doomed().Get(ctx)
	gone := apierrors.IsNotFound(err)
	if err != nil && !gone {
		return err
	}
	firstSeen := func(at *time.Time, holds bool) time.Time {
		if at.IsZero() && holds {
			*at = time.Now()
		}
		return *at
	}
	t.KubeletStopped = n.doomed().KubeletStopped()
	down := strings.Contains(n.traffic[ingress].haproxy.Logs(), "is DOWN")
	n.note(firstSeen(&t.Marked, !gone && node.Spec.Unschedulable), t.Node, "cordoned, tainted and labelled in one write; /lb-health is 503")
	n.note(firstSeen(&t.OutOfBalancer, down), "HAProxy", "sends "+t.Node+" no more requests")
	n.note(t.KubeletStopped, t.Node, "kubelet stopped over D-Bus, with a timer to start it if the machine lives on")
	n.note(firstSeen(&t.Deleted, gone), t.Node, "Node deleted")
	return nil
}

func (n *narrator) lookAtPods() {
	t := n.timeline
	t.Pods = nil
	for _, run := range n.doomed().Runs() {
		if !run.Signalled.IsZero() {
			t.Pods = append(t.Pods, Move{PodRun: run, App: run.Pod.Labels[lab.AppLabel], Overridden: overridden(run.Pod)})
		}
	}
	slices.SortFunc(t.Pods, func(a, b Move) int { return a.Signalled.Compare(b.Signalled) })

	arrivals := n.arrivals()
	for _, run := range arrivals {
		pod := run.Pod
		if n.seen[pod.UID].IsZero() {
			n.seen[pod.UID] = time.Now()
		}
		if pod.Labels[lab.AppLabel] == surgeOn {
			n.note(n.seen[pod.UID], shortName(pod), "replacement starts on "+pod.Spec.NodeName+" while the old pod still serves")
		}
		n.note(run.Started, shortName(pod), "  replacement ready on "+pod.Spec.NodeName)
	}
	for i := range t.Pods {
		move := &t.Pods[i]
		how := "evicted"
		if move.Overridden {
			how = "deleted at the last safe moment"
		}
		n.note(move.Signalled, shortName(move.Pod), how+": "+roles[move.App])
		n.note(move.Exited, shortName(move.Pod), "  exited")
		if j := slices.IndexFunc(arrivals, func(run lab.PodRun) bool { return run.Pod.Labels[lab.AppLabel] == move.App }); j >= 0 {
			next := arrivals[j]
			move.To, move.Scheduled, move.Replaced = next.Pod.Spec.NodeName, n.seen[next.Pod.UID], next.Started
			arrivals = slices.Delete(arrivals, j, j+1)
		}
	}
}

func (n *narrator) lookAtRequests() {
	n.timeline.Requests = map[string]Requests{}
	for app, t := range n.traffic {
		var r Requests
		r.Served, r.Failed = t.load.Replies()
		n.timeline.Requests[app] = r
		if len(r.Failed) == 0 {
			continue
		}
		first, last := r.outage()
		n.note(first, "HAProxy", "requests to "+app+" FAIL")
		if i := slices.IndexFunc(r.Served, func(reply lab.Reply) bool { return reply.At.After(last) }); i >= 0 {
			n.note(r.Served[i].At, "HAProxy", "requests to "+app+" are served again")
		}
	}
}

// arrivals returns the pods that have come to other nodes since the notice, in the order in which they were ready.
func (n *narrator) arrivals() (runs []lab.PodRun) {
	for _, node := range n.nodes[1:] {
		runs = append(runs, node.Runs()...)
	}
	runs = slices.DeleteFunc(runs, func(run lab.PodRun) bool { return !run.Started.IsZero() && run.Started.Before(n.timeline.Notice) })
	slices.SortFunc(runs, func(a, b lab.PodRun) int { return a.Started.Compare(b.Started) })
	return runs
}

// note queues a line, unless the thing has not happened or was told before.
func (n *narrator) note(at time.Time, who, what string) {
	if !at.IsZero() && !n.told[who+what] {
		n.told[who+what] = true
		n.untold = append(n.untold, line{at, who, what})
	}
}

func (n *narrator) print() {
	slices.SortStableFunc(n.untold, func(a, b line) int { return a.at.Compare(b.at) })
	for _, l := range n.untold {
		fmt.Fprintf(n.out, "  %5.1f s  %-15s %s\n", n.timeline.since(l.at), l.who, l.what)
	}
	n.untold = nil
}

func overridden(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason != "EvictionByEvictionAPI"
	})
}

// shortName leaves out the ReplicaSet's hash.
func shortName(pod *corev1.Pod) string {
	return pod.Labels[lab.AppLabel] + pod.Name[strings.LastIndex(pod.Name, "-"):]
}
