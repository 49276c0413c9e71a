package drain

import (
	"context"
	"fmt"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// groupSteps have the autoscaling group replace the instance.
type groupSteps struct {
	*run
	group cloud.Group
	slots slots
}

// replace first hands the fleet slot over, so that it stays taken until the new node is Ready.
func (s groupSteps) replace(ctx context.Context) error {
	limited, cancel := s.withStepTimeout(ctx, departure.Survival)
	defer cancel()
	holdsSlot := s.record().ToUndo.Slot
	if holdsSlot {
		if err := s.retry(limited, "hand the fleet slot over", s.slots.HandOver); err != nil && s.MayGiveUp() {
			return fmt.Errorf("keep the fleet slot for the replacement: %w", err)
		}
	}
	if err := s.retry(limited, "ask for a replacement", s.group.Replace); err != nil {
		if holdsSlot {
			s.withShortWait(ctx, "take the fleet slot back", s.slots.UndoHandOver)
		}
		return fmt.Errorf("the group did not replace the instance: %w", err)
	}
	return nil
}

// giveUpUnlessTerminated ends with the run if the group's termination arrives, as a notice, in time.
func (s groupSteps) giveUpUnlessTerminated(ctx context.Context) {
	finished := departure.Earliest(s.record().Progress.Finished, s.now())
	if s.Action == departure.Replace && s.Voluntary && wake.Sleep(ctx, s.until(finished.Add(s.policy.DrainTimeout))) {
		s.conclude(departure.GaveUp, "the group agreed to replace the instance, but has not terminated it")
	}
}
