// Package keeper is the agent's side of the lifespan: it keeps one Node's taint,
// promises and protection current.
package keeper

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube/node"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// tick is how late a change that comes from the clock alone may be. Looking costs no request.
	tick = 5 * time.Second
	// pause spaces writes, so that a burst of pod changes makes one.
	pause      = 200 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// Config is what the flags say.
type Config struct {
	Mode   lifespan.Mode
	Policy lifespan.Policy
	// Protect sets the autoscalers' annotations while a promise holds, and ProtectInGroup adds scale-in protection.
	Protect, ProtectInGroup bool
}

// Facts is what the rest of the agent knows.
type Facts struct {
	// Launched is zero while it is unknown.
	Launched time.Time
	// Stops is the next scheduled stop, retirement or reboot, or zero. Unless StopsKnown, one that is on the Node counts too.
	Stops      time.Time
	StopsKnown bool
	// Departure is the one in force, or nil.
	Departure *departure.Record
}

// Node is the part of node.Client that a Keeper uses.
type Node interface {
	Node() *corev1.Node
	Pods() (pods []*corev1.Pod, known bool)
	Changed() <-chan struct{}
	Update(context.Context, func(*corev1.Node) error) error
}

// Host is the agent that a Keeper works in.
type Host struct {
	Node Node
	// Group is nil if no call to AWS may be made.
	Group Group
	Facts func() Facts
	// Check reports whether a part works, and Warn raises an Event on the Node.
	Check func(name string, err error)
	Warn  func(reason, message string)
	Log   *slog.Logger
}

// Keeper keeps one node's lifespan. It is a prometheus.Collector.
type Keeper struct {
	config  Config
	host    Host
	metrics metrics

	mu    sync.Mutex
	guard lifespan.DaemonSetTracker
	// stored is the last State read from the Node. It outlasts the annotation's removal, and the Node's.
	stored lifespan.State
}

// View is a node's life at one moment.
type View struct {
	State     lifespan.State
	Remaining lifespan.Days
	// Promises are those that hold, the latest first.
	Promises []lifespan.Promise
	// Facts are those that it was made from.
	Facts Facts
}

// ProtectedUntil is the end of the latest promise, or zero.
func (v View) ProtectedUntil() time.Time {
	if len(v.Promises) == 0 {
		return time.Time{}
	}
	return v.Promises[0].Until
}

// New returns a Keeper, which writes nothing until Run.
func New(config Config, host Host) *Keeper {
	return &Keeper{config: config, host: host, metrics: newMetrics()}
}

// Run works until ctx ends. The loops are apart so that neither AWS nor the API server holds up the others.
func (k *Keeper) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { k.repeat(ctx, pause, k.publisher()) })
	loops.Go(func() { k.repeat(ctx, 0, k.bookkeeper()) })
	if k.host.Group != nil {
		loops.Go(func() { k.repeat(ctx, pause, k.protector()) })
	}
	loops.Wait()
}

// Follow shows look the View whenever it may have changed, until ctx ends.
func (k *Keeper) Follow(ctx context.Context, look func(View)) {
	k.repeat(ctx, pause, func(_ context.Context, view View) error {
		look(view)
		return nil
	})
}

// repeat calls step after every change and every tick, once the Node and its pods are known.
func (k *Keeper) repeat(ctx context.Context, spacing time.Duration, step func(context.Context, View) error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for delay := spacing; wake.Sleep(ctx, delay); {
		changed, start := k.host.Node.Changed(), time.Now()
		if view, known := k.View(); known && step(ctx, view) != nil {
			delay = min(max(2*delay, time.Second), maxBackoff)
			continue
		}
		delay = spacing
		wake.Rest(ctx, start)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-ticker.C:
		}
	}
}

// View works from the watches, so it is never behind them. It is unknown while there is no Node or no list of pods.
func (k *Keeper) View() (view View, known bool) {
	n := k.host.Node.Node()
	pods, known := k.host.Node.Pods()
	if n == nil || !known {
		return View{}, false
	}
	return k.view(n, pods), true
}

func (k *Keeper) view(n *corev1.Node, pods []*corev1.Pod) View {
	facts, now := k.host.Facts(), time.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	if stored, err := lifespan.Read(n); err == nil {
		if k.stored.Born.IsZero() {
			k.guard.Remember(stored.HeldBackBy...)
		}
		k.stored = stored
	}

	state := lifespan.State{Version: lifespan.Version, Mode: k.config.Mode, Policy: k.config.Policy, Own: k.stored.Own}
	// The launch time starts afresh when an instance is stopped, and the creation time when a Node is deleted.
	state.Born = lifespan.Earliest(k.stored.Born, facts.Launched, n.CreationTimestamp.Time)
	if !facts.StopsKnown && k.stored.Ends.Before(k.stored.Expires()) {
		facts.Stops = lifespan.Earliest(facts.Stops, k.stored.Ends)
	}
	state.Ends = lifespan.Earliest(state.Expires(), facts.Stops)

	switch {
	case state.Mode == lifespan.Auto && node.IsKarpenters(n):
		state.Mode = lifespan.Label
	case state.Mode == lifespan.Auto:
		state.Mode = lifespan.Prefer
	case state.Mode == lifespan.Enforce:
		if state.HeldBackBy = k.guard.LockedOut(state.Policy, pods, now); len(state.HeldBackBy) > 0 {
			state.Mode = lifespan.Prefer
		}
	}
	return View{State: state, Remaining: state.Remaining(now), Promises: state.Promises(pods, now), Facts: facts}
}
