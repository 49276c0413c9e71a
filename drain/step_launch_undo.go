package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// surplusAnswer is how long a new node's agent may take to see that its node is not wanted. It looks less often in a larger cluster.
	surplusAnswer = 6 * time.Minute
	// replacedWithin is how long a group may take to start an instance in place of one that has gone.
	replacedWithin = 5 * time.Minute
)

// undo removes the new machine of a replacement that has ended. While another notice drains this node, its pods need that room.
func (s launchSteps) undo(ctx context.Context) {
	if s.noted().IsZero() || s.record().HasLaunched() || s.launcher == nil {
		return
	}
	var surplus bool
	err := retryAndLog(ctx, s.log, slowBackoff, "find the new instance", s.learnInstance)
	if s.noted().Instance != "" {
		surplus, err = s.remove(ctx)
	} else if errors.Is(err, retry.ErrPermanent) {
		err = nil // nothing was launched
	}
	if surplus {
		err = s.waitForAgent(ctx)
	}
	if err != nil && ctx.Err() == nil {
		s.reporter.Event(corev1.EventTypeWarning, "UndoFailed", fmt.Sprintf("Cannot undo the launch of %s: %s", s.noted().Instance, err))
	}
	if surplus {
		s.update(func(record *departure.Record) { record.ToUndo.Launch = departure.Launch{} })
	}
	s.forget(ctx)
}

// remove ends a machine that serves nothing. Any other is marked as surplus, for its own agent to drain first.
func (s launchSteps) remove(ctx context.Context) (surplus bool, _ error) {
	began := s.now()
	err := retryAndLog(ctx, s.log, slowBackoff, "remove the new instance", func(ctx context.Context) error {
		launch, err := s.findUnwanted(ctx, began)
		if err != nil || launch.IsZero() {
			return err
		}
		inUse, err := s.isInUse(ctx, launch)
		switch {
		case err != nil:
			return err
		case !inUse:
			return s.launcher.Remove(ctx, launch.Instance)
		}
		err = s.launches.NoteLaunch(ctx, launch, true)
		surplus = err == nil
		return err
	})
	return surplus, err
}

// findUnwanted returns the launch with the instance that makes the group too large, or the zero value if none does.
func (s launchSteps) findUnwanted(ctx context.Context, began time.Time) (none departure.Launch, _ error) {
	launch := s.noted()
	g, err := s.readGroup(ctx)
	switch {
	case err != nil, !g.Has(g.Own): // this machine is going after all
		return none, err
	case g.Has(launch.Instance):
		return launch, nil
	case !s.hasLeft(g.Size, launch):
		return none, notYet("the group does not list the new instance yet")
	}
	id, grown := g.standIn(launch.Before)
	switch {
	case !grown:
		return none, nil
	case id != "":
		launch.Instance, launch.Node = id, ""
		return launch, s.commit(ctx, func(record *departure.Record) { record.ToUndo.Launch = launch })
	case s.now().Sub(began) < replacedWithin:
		return none, notYet("the group has yet to replace the new instance")
	}
	return none, retry.Permanent(fmt.Errorf("it has gone, and the group %s still wants %d instances", g.Group, g.Desired))
}

func (s launchSteps) isInUse(ctx context.Context, launch departure.Launch) (bool, error) {
	n, err := s.launches.FindNode(ctx, launch.Instance, "")
	if err != nil || n == nil {
		return false, err
	}
	pods, err := s.launches.PodsOn(ctx, n.Name)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return workload.IsReady(pod) && !workload.BelongsToNode(pod) }) {
		return true, nil
	}
	volumes, err := s.check.api.LocalVolumes(ctx, n)
	return len(volumes) > 0, err
}

// waitForAgent returns once the surplus machine's agent has taken the Lease over. The Lease stays for one that comes later.
func (s launchSteps) waitForAgent(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, surplusAnswer)
	defer cancel()
	return retryAndLog(ctx, s.log, nodePoll, "wait for the new node's agent", func(ctx context.Context) error {
		if holds, err := s.launches.HoldsLaunch(ctx, s.noted().Token); err != nil || !holds {
			return err
		}
		if size, err := s.launcher.Size(ctx); err == nil && !size.Has(s.noted().Instance) {
			return s.launches.EndLaunch(ctx, s.noted().Token)
		}
		return notYet("it runs pods, and its agent has not answered")
	})
}

func (s launchSteps) forget(ctx context.Context) {
	if launch := s.noted(); !launch.IsZero() {
		end := func(ctx context.Context) error { return s.launches.EndLaunch(ctx, launch.Token) }
		s.retryUndo(ctx, "delete the launch's Lease", end, func(u *departure.ToUndo) { u.Launch = departure.Launch{} })
	}
}
