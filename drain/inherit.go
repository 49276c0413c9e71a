package drain

import (
	"context"
	"slices"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// inherit looks for the record of a Node that was deleted from under this machine. The Node that
// the kubelet registered since knows nothing of the balancers that its predecessor left.
func (c *Controller) inherit(ctx context.Context) {
	defer close(c.inherited)
	if c.Balancers == nil || c.Preview != nil {
		return
	}
	var left *departure.Record
	err := c.retry(ctx, slowRetries, "read the record of an earlier Node", func(ctx context.Context) (err error) {
		left, err = c.Farewell.Load(ctx)
		return err
	})
	if err != nil || left == nil || len(left.ToUndo.Targets) == 0 {
		return
	}
	c.adopt(left.ToUndo.Targets)
	if c.journal.flush(ctx) != nil {
		return
	}
	left.ToUndo.Targets = nil
	_ = c.retry(ctx, slowRetries, "settle the record of an earlier Node", func(ctx context.Context) error {
		return c.Farewell.Save(ctx, left)
	})
}

// adopt adds registrations to those that the record owes.
func (c *Controller) adopt(targets []departure.Target) {
	facts := c.snapshot()
	c.journal.edit(func(state *departure.State) bool {
		if state.Record == nil {
			state.Record = &departure.Record{Started: facts.Now, NodeUID: facts.NodeUID}
		}
		owe(&state.Record.ToUndo, targets)
		return true
	})
}

func owe(owes *departure.ToUndo, targets []departure.Target) {
	for _, target := range targets {
		if !slices.Contains(owes.Targets, target) {
			owes.Targets = append(owes.Targets, target)
		}
	}
}
