package agent

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// newNodeFor is how long a Node counts as new, so that a rollout of the agent does not have every node list the slots.
const newNodeFor = time.Hour

func isNew(n *corev1.Node) bool {
	return n != nil && time.Since(n.CreationTimestamp.Time) <= newNodeFor
}

// freeReplacedSlot waits until a new Node takes pods, and frees the fleet slot that was kept for it, if there is one.
// A machine that another agent may have launched looks at any age and in any state, because it may be surplus.
func (a *agent) freeReplacedSlot(ctx context.Context) {
	for ctx.Err() == nil {
		changed := a.node.Changed()
		switch n := a.node.Node(); {
		case n == nil:
		case a.launcher.inUse, isNew(n) && node.TakesPods(n):
			surplus, err := a.slots.FreeReplaced(ctx, n, a.endOrphanedLaunches)
			if surplus != "" {
				a.drain.Observe(departure.Surplus, departure.Only(departure.Notice{Source: departure.Surplus, ID: surplus}))
			}
			if err != nil && ctx.Err() == nil {
				a.Log.Warn("cannot tell whether a fleet slot waits for this node; the next drain will look", "error", err)
			}
			return
		case !isNew(n):
			return
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

func (a *agent) endOrphanedLaunches(ctx context.Context) bool {
	return !a.launcher.inUse || a.drain.EndOrphanedLaunches(ctx)
}
