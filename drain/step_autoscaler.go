package drain

import (
	"context"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// autoscalerStep keeps the Node for as long as its machine is in its group. Otherwise cluster-autoscaler takes
// the machine for one that has yet to register, fits the evicted pods onto it, and buys no node for them.
type autoscalerStep struct {
	*run
	find func(context.Context) (bool, error)
}

func (s autoscalerStep) wait(ctx context.Context) error {
	end := s.Deadline.Add(-s.margin(lingerMargin))
	if s.find == nil || s.until(end) <= shortWait {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, shortWait)
	defer cancel()
	if found, err := s.find(limited); found {
		wake.Sleep(ctx, s.until(end))
	} else if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot tell whether cluster-autoscaler runs; going on as if it did not", "error", err)
	}
	return ctx.Err()
}
