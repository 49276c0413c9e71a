package agent

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// publishConditions keeps the Node's conditions in line with the departure. No step waits for it.
func (a *agent) publishConditions(ctx context.Context) {
	backoff := retry.Backoff{First: time.Second, Max: time.Minute}
	wake.OnChange(ctx, a.drain.Changed, func() {
		_ = backoff.Do(ctx, func(ctx context.Context) (err error) {
			if n, status := a.node.Node(), a.drain.Status(); n != nil && status.Loaded {
				err = a.node.PatchConditions(ctx, node.ConditionChanges(n, status.Record))
			}
			if ctx.Err() == nil {
				a.checks.set(departure.CheckConditions, err)
			}
			return err
		})
	})
}
