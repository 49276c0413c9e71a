package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/unhealthy"
)

// UnhealthyCondition makes a node unhealthy once its Node has had that status for that long.
type UnhealthyCondition = unhealthy.Condition

func (a *agent) setUpUnhealthy(api *kube.Client) {
	gauge := promauto.With(a.registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "nodesteward_unhealthy",
		Help: "1 while an --unhealthy-condition has lasted: as the node's own fault, or as one of its group, on which no agent acts.",
	}, []string{"fault"})
	own, widespread := gauge.WithLabelValues("node"), gauge.WithLabelValues("group")
	source := &unhealthy.Source{Conditions: a.Unhealthy, Nodes: api.Nodes(), GroupLabel: a.GroupLabel}
	if a.Policy.OnUnhealthy == Ignore {
		source.Conditions = nil
	}
	var failed bool // a report lists the check only on a node that has needed it
	look := func(ctx context.Context, n *corev1.Node) time.Time {
		record, before := a.drain.Status().Record, source.Group
		reading, again, err := source.Read(ctx, n, record.HasBegun() && record.Cause == departure.Unhealthy, time.Now())
		if failed = failed || err != nil; failed {
			a.checks.set(departure.CheckUnhealthy, err)
		}
		// Unlike any other source, this one withdraws its notices on an error: the fault may have spread since the last count.
		a.drain.Observe(departure.Unhealthy, reading)
		own.Set(min(float64(len(reading.Notices)), 1))
		widespread.Set(0)
		if count := source.Group; count.Widespread() {
			if widespread.Set(1); !before.Widespread() {
				a.event(corev1.EventTypeWarning, "GroupUnhealthy", fmt.Sprintf(
					"%d of %d nodes of the group are unhealthy, so the agent leaves this one alone", count.Unhealthy, count.Nodes))
			}
		}
		return again
	}
	a.loop(func(ctx context.Context) {
		var seen *corev1.Node
		var due <-chan time.Time
		for ctx.Err() == nil {
			changed := a.node.Changed()
			if n := a.node.Node(); n != nil && n != seen {
				if again := look(ctx, n); again.IsZero() {
					seen, due = n, nil
				} else {
					seen, due = n, time.After(time.Until(again))
				}
			}
			select {
			case <-ctx.Done():
			case <-changed:
			case <-due:
				seen = nil
			}
		}
	})
}
