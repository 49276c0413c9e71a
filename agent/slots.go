package agent

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/node"
)

// newNodeFor is how long a Node counts as new, so that a rollout of the agent does not have every node list the slots.
const newNodeFor = time.Hour

// freeReplacedSlot waits until a new Node takes pods, and frees the fleet slot that was kept for it, if there is one.
func (a *agent) freeReplacedSlot(ctx context.Context) {
	for ctx.Err() == nil {
		changed := a.node.Changed()
		switch n := a.node.Node(); {
		case n == nil:
		case time.Since(n.CreationTimestamp.Time) > newNodeFor:
			return
		case node.TakesPods(n):
			if err := a.slots.FreeReplaced(ctx, n); err != nil && ctx.Err() == nil {
				a.Log.Warn("cannot tell whether a fleet slot waits for this node; the next drain will look", "error", err)
			}
			return
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}
