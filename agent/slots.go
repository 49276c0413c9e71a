package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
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
			surplus, err := a.slots.FreeReplaced(ctx, n)
			if surplus != "" {
				err = a.leaveAsSurplus(ctx, surplus)
			}
			if err != nil && ctx.Err() == nil {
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

// leaveAsSurplus answers the agent that launched this machine, once the notice is on the Node and so outlasts a restart.
func (a *agent) leaveAsSurplus(ctx context.Context, token string) error {
	a.drain.Observe(departure.Surplus, departure.Only(departure.Notice{Source: departure.Surplus, ID: token}))
	return retry.Every(time.Second).Do(ctx, func(ctx context.Context) error {
		n := a.node.Node()
		if n == nil {
			return retry.Permanent(a.node.Err())
		}
		if state, _ := node.Load(n); !state.Record.Holds(departure.Surplus, token) {
			return errors.New("the notice is not stored yet")
		}
		return a.slots.EndLaunch(ctx, token)
	})
}
