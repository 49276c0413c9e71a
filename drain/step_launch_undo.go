package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// orphanWait is how long a group may take to replace an instance, and a new node's agent to see that its node is not wanted.
const orphanWait = 6 * time.Minute

// undo removes the new machine of a replacement that has ended. While another notice drains this node, its pods need that room.
func (s launchSteps) undo(ctx context.Context) {
	if s.noted().IsZero() || s.record().HasLaunched() || s.launcher == nil {
		return
	}
	err := retryAndLog(ctx, s.log, slowBackoff, "find the new instance", s.learnInstance)
	if s.noted().Instance == "" && errors.Is(err, retry.ErrPermanent) {
		s.forget(ctx) // nothing was launched
		return
	}
	if err == nil {
		err = retryAndLog(ctx, s.log, slowBackoff, "remove the new instance", s.removeOrOrphan)
	}
	if err == nil {
		err = s.waitForOrphan(ctx)
	}
	if err != nil && ctx.Err() == nil {
		s.reporter.Event(corev1.EventTypeWarning, "UndoFailed", fmt.Sprintf("Cannot undo the launch of %s: %s", s.noted().Instance, err))
	}
	if errors.Is(err, retry.ErrPermanent) {
		s.forget(ctx)
	}
	s.update(func(record *departure.Record) { record.ToUndo.Launch = departure.Launch{} })
}

// removeOrOrphan ends a new machine that serves nothing. In any other case, the launch is left to all the group's agents.
func (s launchSteps) removeOrOrphan(ctx context.Context) error {
	launch := s.noted()
	size, err := s.launcher.Size(ctx)
	switch {
	case err != nil:
		return err
	case !size.Has(size.Own), s.hasLeft(size, launch):
		return s.launches.OrphanLaunch(ctx, launch, false)
	case !size.Has(launch.Instance):
		return notYet("the group does not list the new instance yet")
	}
	found, err := s.inspect(ctx, launch.Instance)
	switch {
	case err != nil:
		return err
	case found.inUse:
		return s.launches.OrphanLaunch(ctx, launch, true)
	}
	if err := s.launcher.Remove(ctx, launch.Instance); err != nil {
		return err
	}
	return s.launches.EndLaunch(ctx, launch.Token)
}

// waitForOrphan returns once the launch has ended, or the surplus machine's agent has taken it over. The Lease outlasts a time-out.
func (s launchSteps) waitForOrphan(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, orphanWait)
	defer cancel()
	return retryAndLog(ctx, s.log, slowBackoff, "shrink the group", func(ctx context.Context) error {
		all, err := s.launches.Launches(ctx)
		if err != nil || !slices.ContainsFunc(all, func(l fleet.Launch) bool { return l.Token == s.noted().Token && l.IsOrphan() }) {
			return err
		}
		return s.endOrphans(ctx)
	})
}

func (s launchSteps) forget(ctx context.Context) {
	if launch := s.noted(); !launch.IsZero() {
		end := func(ctx context.Context) error { return s.launches.EndLaunch(ctx, launch.Token) }
		s.retryUndo(ctx, "delete the launch's Lease", end, func(u *departure.ToUndo) { u.Launch = departure.Launch{} })
	}
}
