package startup

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// Check is the agent's check that fails while the gate is overdue.
	Check = "startup"
	// DefaultTimeout is the default of Config.Timeout.
	DefaultTimeout = 10 * time.Minute
	// leastWait lets an agent that starts on an old Node finish its own checks before it calls the gate overdue.
	leastWait = 30 * time.Second
)

var writeBackoff = retry.Backoff{First: 100 * time.Millisecond, Max: 10 * time.Second, Jitter: 0.25}

// Config holds the gate's flags.
type Config struct {
	DaemonSets []types.NamespacedName
	// Timeout is the Node's age at which a gate that is still closed is reported.
	Timeout time.Duration
}

// Node is the part of node.Client that a Gate uses.
type Node interface {
	Node() *corev1.Node
	Pods() (pods []*corev1.Pod, known bool)
	Changed() <-chan struct{}
	Update(context.Context, func(*corev1.Node) error) error
}

// Host holds the Gate's dependencies.
type Host struct {
	Node       Node
	DaemonSets func(namespace string) kube.DaemonSets
	// Booted is zero if it is not known.
	Booted time.Time
	// AgentReady returns why the agent would miss a notice, or nil. AgentChanged says when to ask again.
	AgentReady   func() error
	AgentChanged func() <-chan struct{}
	// Check takes the result of the check, and Event raises an Event on the Node.
	Check func(error)
	Event func(eventType, reason, message string)
	Log   *slog.Logger
}

// Status is the state of a closed gate.
type Status struct {
	Missing []Missing `json:"missing"`
	Overdue bool      `json:"overdue"`
}

// Gate lifts one Node's start-up taint. It is a prometheus.Collector.
type Gate struct {
	config Config
	host   Host
	status atomic.Pointer[Status]
}

// New returns a Gate, which does nothing until Run.
func New(config Config, host Host) *Gate {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	return &Gate{config: config, host: host}
}

// Status returns nil unless the Node has the taint.
func (g *Gate) Status() *Status { return g.status.Load() }

// Run works until ctx ends. It makes no request while the Node lacks the taint.
func (g *Gate) Run(ctx context.Context) {
	wake.OnChange(ctx, g.host.Node.Changed, func() {
		if n := g.host.Node.Node(); n != nil && Gated(n) {
			g.open(ctx, n)
		}
	})
}

// open returns once this Node has lost the taint, or is no longer the one that it began with.
func (g *Gate) open(ctx context.Context, gated *corev1.Node) {
	ctx, stopWatches := context.WithCancel(ctx)
	defer stopWatches()
	defer g.clear()
	var sets []types.NamespacedName
	if LiftedAt(gated).IsZero() {
		sets = g.config.DaemonSets
	}
	templates := watchTemplates(ctx, g.host.DaemonSets, sets)
	timeout := time.After(max(time.Until(gated.CreationTimestamp.Add(g.config.Timeout)), min(g.config.Timeout, leastWait)))
	pause, overdue := writeBackoff.Pauses(), false

	for ctx.Err() == nil {
		nodeChanged, agentChanged, templateChanged := g.host.Node.Changed(), g.host.AgentChanged(), templates.changed.Next()
		if n := g.host.Node.Node(); n == nil || n.UID != gated.UID || !Gated(n) || !LiftedAt(n).Equal(LiftedAt(gated)) {
			return
		}
		missing, err := g.liftIfReady(ctx, templates)
		var again <-chan time.Time
		if err != nil && ctx.Err() == nil {
			missing = []Missing{{"agent", "it cannot remove the taint: " + err.Error()}}
			// Only the pause ends this wait, so that a busy node does not press a failing API server.
			nodeChanged, agentChanged, templateChanged, again = nil, nil, nil, time.After(pause())
		}
		if len(missing) == 0 {
			return
		}
		g.report(Status{Missing: missing, Overdue: overdue})
		select {
		case <-ctx.Done():
		case <-nodeChanged:
		case <-agentChanged:
		case <-templateChanged:
		case <-again:
		case <-timeout:
			overdue = true
		}
	}
}

// liftIfReady decides on the copy of the Node that it patches, so a retry after a conflict is safe.
func (g *Gate) liftIfReady(ctx context.Context, templates *templates) (missing []Missing, err error) {
	var event string
	err = g.host.Node.Update(ctx, func(n *corev1.Node) error {
		missing, event = nil, ""
		switch {
		case !Gated(n):
			return nil
		case !LiftedAt(n).IsZero():
			// Pods have started here by now, so waiting a second time would protect none of them.
			event = "Something put the start-up taint back, and it is lifted again"
		default:
			missing = g.missing(n, templates)
			if len(missing) > 0 {
				return nil
			}
			event = fmt.Sprintf("The node takes pods, %s after it registered", time.Since(n.CreationTimestamp.Time).Round(time.Second))
		}
		lift(n)
		return nil
	})
	if err == nil && event != "" {
		g.host.Event(corev1.EventTypeNormal, "StartupTaintLifted", event)
	}
	return missing, err
}

// report says what has changed since the last status.
func (g *Gate) report(status Status) {
	last := cmp.Or(g.status.Swap(&status), &Status{})
	switch {
	case status.Overdue == last.Overdue && slices.Equal(status.Missing, last.Missing):
	case !status.Overdue:
		g.host.Log.Info("the start-up taint stays", "missing", describe(status.Missing))
	default:
		g.host.Check(fmt.Errorf("the start-up taint stays, waiting for %s", describe(status.Missing)))
		// A daemon that crashes over and over must not use up the Node's allowance of Events.
		if !last.Overdue {
			g.host.Event(corev1.EventTypeWarning, "StartupTimedOut",
				"The node takes no pods, and goes on waiting for "+describe(status.Missing))
		}
	}
}

func (g *Gate) clear() {
	if last := g.status.Swap(nil); last != nil && last.Overdue {
		g.host.Check(nil)
	}
}
