package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// groupSteps have the autoscaling group replace the instance.
type groupSteps struct {
	*run
	group    cloud.Group
	launcher cloud.Launcher
	launches launches
	slot     slotSteps
}

// replace first hands the fleet slot over, so that it stays taken until the new node is back with all that this one carried.
func (s groupSteps) replace(ctx context.Context) error {
	limited, cancel := s.withStepTimeout(ctx, retryTimeout)
	defer cancel()
	if err := s.retry(limited, "look for local volumes", s.keepsNoData); err != nil {
		return err
	}
	if s.Cause == departure.Surplus && s.launcher != nil {
		return s.leaveAsSurplus(limited)
	}
	if err := s.slot.handOver(limited); err != nil {
		return err
	}
	// The Node may be gone before the result is stored, so it must show that this step has begun.
	s.withShortWait(ctx, "store the record", s.store.flush)
	if err := s.retry(limited, "ask for a replacement", s.slot.whileAllowed(s.terminate)); err != nil {
		s.slot.undoHandOver(ctx)
		return fmt.Errorf("the group did not replace the instance: %w", err)
	}
	return nil
}

// leaveAsSurplus ends a machine that nothing is to follow. Its Lease goes last, because a restarted agent tries again only with that.
func (s groupSteps) leaveAsSurplus(ctx context.Context) error {
	notices := s.record().Notices
	var token string
	if i := slices.IndexFunc(notices, func(n departure.Notice) bool { return n.Source == departure.Surplus }); i >= 0 {
		token = notices[i].ID
	}
	return s.retry(ctx, "leave the group", func(ctx context.Context) error {
		size, err := s.launcher.Size(ctx)
		if err != nil {
			return err
		}
		return s.leave(ctx, size, token)
	})
}

// leave ends this machine and the launch. If the group is ending it already, it may replace it too.
// The Lease then stays, and is an orphan once this Node has gone.
func (s groupSteps) leave(ctx context.Context, size cloud.Size, token string) error {
	if !size.Has(size.Own) {
		return nil
	}
	s.withShortWait(ctx, "note that the group shrinks", func(ctx context.Context) error { return s.launches.NoteShrinking(ctx, token) })
	if err := s.launcher.Leave(ctx); err != nil {
		return err
	}
	s.withShortWait(context.WithoutCancel(ctx), "delete the launch's Lease", func(ctx context.Context) error {
		return s.launches.EndLaunch(ctx, token)
	})
	return nil
}

// terminate has the group launch another machine, unless one was launched first.
func (s groupSteps) terminate(ctx context.Context) error {
	if !s.record().HasLaunched() || s.launcher == nil {
		return s.group.Replace(ctx)
	}
	launch := s.record().ToUndo.Launch
	size, err := s.launcher.Size(ctx)
	if err != nil {
		return err
	}
	if !size.Has(launch.Instance) {
		return retry.Permanent(fmt.Errorf("the new instance %s has left the group", launch.Instance))
	}
	if err := s.leave(ctx, size, launch.Token); err != nil {
		return err
	}
	s.update(func(record *departure.Record) { record.ToUndo.Launch = departure.Launch{} })
	return nil
}

// shrink is for a machine that the cloud takes back after its successor was launched. The group would launch another.
func (s groupSteps) shrink(ctx context.Context) error {
	if s.record().HasLaunched() && s.launcher != nil && s.result(departure.StepEvict) == nil {
		s.withShortWait(ctx, "leave the group", s.terminate)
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
