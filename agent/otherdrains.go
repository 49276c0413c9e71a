package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// otherDrainPoll is for the end that time alone brings to a drain that has been abandoned.
const otherDrainPoll = 10 * time.Second

// otherDrains puts the drains that other tools run in the report, the history, Events and metrics. It acts on none.
type otherDrains struct {
	*reporter
	started *prometheus.CounterVec
	changed wake.Signal

	mu sync.Mutex
	// follower is nil until the Node has been read, whose report may have a drain that an earlier agent saw begin.
	follower *otherdrain.Follower
}

func newOtherDrains(r *reporter) *otherDrains {
	started := promauto.With(r.registry).NewCounterVec(prometheus.CounterOpts{
		Name: "nodesteward_other_drains_total", Help: "Drains of the node that another tool began.",
	}, []string{"tool"})
	for _, tool := range otherdrain.Tools() {
		started.WithLabelValues(tool)
	}
	return &otherDrains{reporter: r, started: started}
}

// current returns zero while there is none.
func (o *otherDrains) current() departure.OtherDrain {
	o.mu.Lock()
	defer o.mu.Unlock()
	if n := o.node.Node(); o.follower == nil && n != nil {
		o.follower = &otherdrain.Follower{Drain: departure.ReportIn(n.Annotations).OtherDrain}
	}
	if o.follower == nil {
		return departure.OtherDrain{}
	}
	return o.follower.Drain
}

func (o *otherDrains) run(ctx context.Context) {
	for ctx.Err() == nil {
		changed, start := o.node.Changed(), time.Now()
		var again <-chan time.Time
		if o.look(start) {
			again = time.After(otherDrainPoll)
		}
		wake.Throttle(ctx, start)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-again:
		}
	}
}

// look reports whether a drain is under way.
func (o *otherDrains) look(now time.Time) bool {
	before, n := o.current(), o.node.Node()
	pods, known := o.node.Pods()
	ownDrain := n != nil && o.isLeaving(n)
	leaving := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		needs, leaves := eviction.Classify(pod, o.self())
		return !leaves || needs.Tier == eviction.Daemon || workload.Finished(pod)
	})

	o.mu.Lock()
	defer o.mu.Unlock()
	if !known || o.follower == nil {
		return false
	}
	if !before.IsZero() {
		o.history.OtherDrain(before, now) // a restarted agent takes its record up again, if only to end it
	}
	end := o.follower.Look(n, leaving, ownDrain, now)
	after := o.follower.Drain
	if after != before {
		o.announce(before, after, end, now)
		o.changed.Fire()
	}
	return !after.IsZero()
}

// isLeaving goes by the Node too, because a restarted agent has no record in memory until its first decision.
func (o *otherDrains) isLeaving(n *corev1.Node) bool {
	stored, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	return stored.IsLeaving() || o.drain.Status().Record.IsLeaving()
}

func (o *otherDrains) announce(before, after departure.OtherDrain, end *otherdrain.End, now time.Time) {
	if before.IsZero() {
		o.started.WithLabelValues(after.Tool).Inc()
		o.event(corev1.EventTypeNormal, "OtherDrainStarted", "The node is being drained by "+after.Who())
	}
	if end == nil {
		o.history.OtherDrain(after, now)
	} else {
		o.history.OtherDrainEnded(before, *end, now)
	}
	if before.Emptied.IsZero() && (end != nil || !after.Emptied.IsZero()) {
		end = cmp.Or(end, &otherdrain.End{Outcome: departure.Drained})
		text := fmt.Sprintf("Outcome %s, drained by %s", end.Outcome, cmp.Or(after, before).Who())
		if end.Reason != "" {
			text += "; " + end.Reason
		}
		o.event(corev1.EventTypeNormal, "OtherDrainFinished", text)
	}
}
