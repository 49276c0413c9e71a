package drain

import (
	"context"
	"fmt"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// groupSteps have the autoscaling group replace the instance.
type groupSteps struct {
	*run
	group cloud.Group
	slot  slotSteps
}

// replace first hands the fleet slot over, so that it stays taken until the new node is Ready.
func (s groupSteps) replace(ctx context.Context) error {
	limited, cancel := s.withStepTimeout(ctx, departure.Survival)
	defer cancel()
	if err := s.slot.handOver(limited); err != nil {
		return err
	}
	// The Node may be gone before the result is stored, so it must show that this step has begun.
	s.withShortWait(ctx, "store the record", s.store.flush)
	if err := s.retry(limited, "ask for a replacement", s.slot.unlessPaused(s.group.Replace)); err != nil {
		s.slot.undoHandOver(ctx)
		return fmt.Errorf("the group did not replace the instance: %w", err)
	}
	return nil
}
