// Package keeper is the agent's side of the lifespan: it keeps one Node's taint,
// promises and protection current.
package keeper

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// resyncInterval is how often the loops look for changes that time alone causes. That makes no request.
	resyncInterval = 5 * time.Second
	// writeInterval is the least time between writes, so that a burst of pod changes causes only one.
	writeInterval = 200 * time.Millisecond
)

var backoff = retry.Backoff{First: time.Second, Max: 30 * time.Second}

// Config holds the lifespan flags.
type Config struct {
	Mode   lifespan.Mode
	Policy lifespan.Policy
	// Protect sets the autoscalers' annotations while a promise holds, and ProtectInGroup adds scale-in protection.
	Protect, ProtectInGroup bool
}

// Facts is what the Keeper needs from the rest of the agent.
type Facts struct {
	// InstanceID and Launched are empty while they are unknown.
	InstanceID string
	Launched   time.Time
	// Stops is the next scheduled stop, retirement or reboot, or zero.
	// While StopsKnown is false, a stop that is already stored on the Node counts too.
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

// Host holds the Keeper's dependencies.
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

// Keeper maintains one node's lifespan taint, annotations and protection. It is a prometheus.Collector.
type Keeper struct {
	config  Config
	host    Host
	metrics metrics

	mu         sync.Mutex
	daemonSets lifespan.DaemonSetTracker
	// stored is the last State read from the Node. It is kept if the annotation or the Node is deleted.
	stored lifespan.State
}

// View is a node's lifespan at one moment.
type View struct {
	State     lifespan.State
	Remaining lifespan.Days
	// Promises are those that hold, the latest first.
	Promises []lifespan.Promise
	// Facts are the ones from which the View was computed.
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

// Run works until ctx ends. The loops are separate so that a slow AWS or API server delays only its own.
func (k *Keeper) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { k.repeat(ctx, writeInterval, k.publisher()) })
	loops.Go(func() { k.repeat(ctx, 0, k.outcomeCounter()) })
	if k.host.Group != nil {
		loops.Go(func() { k.repeat(ctx, writeInterval, k.protector()) })
	}
	loops.Wait()
}

// Follow calls observe with the View whenever it may have changed, until ctx ends.
func (k *Keeper) Follow(ctx context.Context, observe func(View)) {
	k.repeat(ctx, writeInterval, func(_ context.Context, view View) error {
		observe(view)
		return nil
	})
}

// repeat calls step after every change and every resyncInterval, once the Node and its pods are known.
// It backs off after every failure. Backoff.Do would not after a permanent one, such as a denied AWS call.
func (k *Keeper) repeat(ctx context.Context, spacing time.Duration, step func(context.Context, View) error) {
	ticker := time.NewTicker(resyncInterval)
	defer ticker.Stop()
	pauses := backoff.Pauses()
	for delay := spacing; wake.Sleep(ctx, delay); {
		changed, start := k.host.Node.Changed(), time.Now()
		if view, known := k.View(); known && step(ctx, view) != nil {
			delay = pauses()
			continue
		}
		delay, pauses = spacing, backoff.Pauses()
		wake.Throttle(ctx, start)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-ticker.C:
		}
	}
}

// View computes the View from the watch caches. known is false until they hold the Node and its pods.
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
			k.daemonSets.Remember(stored.HeldBackBy...)
		}
		k.stored = stored
	}

	state := lifespan.State{Version: lifespan.Version, Mode: k.config.Mode, Policy: k.config.Policy, Own: k.stored.Own}
	// Stopping an instance resets its launch time, and deleting a Node resets its creation time, so the earliest counts.
	state.Born = lifespan.Earliest(cmp.Or(k.stored.Born, n.CreationTimestamp.Time), facts.Launched)
	state.InstanceID = cmp.Or(facts.InstanceID, k.stored.InstanceID)
	if k.stored.InstanceID != "" && k.stored.InstanceID != state.InstanceID {
		state.Born = lifespan.Earliest(now, facts.Launched) // a new machine has taken over the Node
	}
	if !facts.StopsKnown && k.stored.Ends.Before(k.stored.Expires()) {
		facts.Stops = lifespan.Earliest(facts.Stops, k.stored.Ends)
	}
	state.Ends = lifespan.Earliest(state.Expires(), facts.Stops)

	switch {
	case (state.Mode == lifespan.Auto || state.Mode == lifespan.Report) && node.IsKarpenters(n):
		state.Mode = lifespan.Label
	case state.Mode == lifespan.Auto:
		state.Mode = lifespan.Prefer
	case state.Mode == lifespan.Enforce:
		state.HeldBackBy = k.daemonSets.LockedOut(state.Policy, pods, now)
		if len(state.HeldBackBy) > 0 {
			state.Mode = lifespan.Prefer
		}
	}
	return View{State: state, Remaining: state.Remaining(now), Promises: state.Promises(pods, now), Facts: facts}
}
