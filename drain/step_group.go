package drain

import (
	"context"
	"fmt"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// groupSteps have the autoscaling group replace the instance.
type groupSteps struct {
	*run
	group cloud.Group
	slot  slotSteps
}

// replace first hands the fleet slot over, so that it stays taken until the new node is back with all that this one carried.
func (s groupSteps) replace(ctx context.Context) error {
	limited, cancel := s.withStepTimeout(ctx, retryTimeout)
	defer cancel()
	if err := s.retry(limited, "look for local volumes", s.keepsNoData); err != nil {
		return err
	}
	if err := s.slot.handOver(limited); err != nil {
		return err
	}
	// The Node may be gone before the result is stored, so it must show that this step has begun.
	s.withShortWait(ctx, "store the record", s.store.flush)
	if err := s.retry(limited, "ask for a replacement", s.slot.whileAllowed(s.group.Replace)); err != nil {
		s.slot.undoHandOver(ctx)
		return fmt.Errorf("the group did not replace the instance: %w", err)
	}
	return nil
}

// keepsNoData holds under a deadline too. No deadline calls for a replacement, since a machine comes back from its maintenance.
func (s groupSteps) keepsNoData(ctx context.Context) error {
	found := s.slot.check.localVolumes(ctx)
	switch {
	case len(found.blockers) == 0:
		return nil
	case found.wayOut == 0:
		return found.err("")
	}
	return retry.Permanent(found.err("the instance is not replaced: "))
}
