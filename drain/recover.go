package drain

import (
	"context"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// recoverTargets handles a machine that outlived the deletion of its Node. The Node that the kubelet
// has registered since has no record of the load balancers that were left, but its Lease has.
func (c *Controller) recoverTargets(ctx context.Context) {
	defer close(c.recovered)
	if c.Balancers == nil || c.Preview != nil {
		return
	}
	var earlier *departure.Record
	err := retryAndLog(ctx, c.Log, slowBackoff, "read the record of an earlier Node", func(ctx context.Context) (err error) {
		earlier, err = c.Departed.Load(ctx)
		return err
	})
	if err != nil || earlier == nil || len(earlier.ToUndo.Targets) == 0 {
		return
	}
	facts := c.snapshot()
	c.store.edit(func(state *departure.State) bool {
		if state.Record == nil {
			state.Record = &departure.Record{Started: facts.Now, NodeUID: facts.NodeUID}
		}
		state.Record.ToUndo.AddTargets(earlier.ToUndo.Targets)
		return true
	})
	if c.store.flush(ctx) != nil {
		return
	}
	earlier.ToUndo.Targets = nil
	_ = retryAndLog(ctx, c.Log, slowBackoff, "update the record of an earlier Node", func(ctx context.Context) error {
		return c.Departed.Save(ctx, earlier)
	})
}
