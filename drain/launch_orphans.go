package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const errChanging = notYet("another launch is changing the group's size")

// launchUndo takes back what a launch has added to the group. It needs no run, because the launch may be another node's.
type launchUndo struct {
	launcher cloud.Launcher
	launches launches
	volumes  podAPI
}

func (c *Controller) newLaunchUndo() launchUndo { return launchUndo{c.Launcher, c.Launches, c.Pods} }

// EndOrphanedLaunches is a fleet.EndOrphans.
func (c *Controller) EndOrphanedLaunches(ctx context.Context) bool {
	err := c.newLaunchUndo().endOrphans(ctx)
	if err != nil && !isNotYet(err) && ctx.Err() == nil {
		c.Log.Warn("cannot shrink the group after another node's launch", "error", err)
	}
	return err == nil || errors.Is(err, retry.ErrPermanent)
}

// endOrphans ends the group's orphans one at a time, in the same order as any other agent. A group replaces a dead machine,
// old or new, and so keeps the capacity that the launch has added.
func (u launchUndo) endOrphans(ctx context.Context) error {
	// Without an orphan, the cloud is not asked.
	if all, err := u.launches.Launches(ctx); err != nil || !slices.ContainsFunc(all, fleet.Launch.IsOrphan) {
		return err
	}
	for {
		g, err := u.readGroup(ctx)
		i := slices.IndexFunc(g.others, fleet.Launch.IsOrphan)
		if err != nil || i < 0 {
			return err
		}
		if g.stale {
			return errChanging
		}
		orphan := g.others[i]
		g.others = slices.Delete(g.others, i, i+1)
		if orphan.Surplus && g.Has(orphan.Instance) {
			err = u.removeSurplus(ctx, orphan, g)
		} else {
			err = u.nameSurplus(ctx, orphan, g)
		}
		if err != nil {
			return err
		}
	}
}

// nameSurplus picks one instance if the group is too large. Another agent may pick the same one for another orphan,
// so it is removed only once a new reading of the group shows the name.
func (u launchUndo) nameSurplus(ctx context.Context, orphan fleet.Launch, g launchGroup) error {
	ids := g.newSince(orphan.Before)
	if g.Has(orphan.Replaces) { // the group may take minutes to find that the old machine is dead
		ids = slices.Insert(ids, 0, orphan.Replaces)
	}
	switch {
	case !g.grownSince(orphan.Before):
		return u.launches.EndOrphan(ctx, orphan)
	case g.isChanging():
		return errChanging
	case len(g.Instances) < g.Desired || len(ids) == 0:
		return notYet(fmt.Sprintf("the group %s wants %d instances, and has yet to launch one of them", g.Group, g.Desired))
	}
	surplus, err := u.leastUsed(ctx, ids)
	if err != nil {
		return err
	}
	return u.launches.NameSurplus(ctx, orphan, surplus.id)
}

// removeSurplus leaves an instance that serves pods for its own agent to drain first.
func (u launchUndo) removeSurplus(ctx context.Context, orphan fleet.Launch, g launchGroup) error {
	if slices.ContainsFunc(g.others, func(l fleet.Launch) bool { return !l.IsOrphan() && l.Instance == orphan.Instance }) {
		return errChanging // it leaves for that launch, and this one then needs another
	}
	surplus, err := u.inspect(ctx, orphan.Instance)
	switch {
	case err != nil:
		return err
	case surplus.inUse, surplus.id == g.Own:
		return notYet(surplus.id + " is surplus, and its agent has not answered")
	}
	if err := u.launcher.Remove(ctx, surplus.id); err != nil {
		return err
	}
	return u.launches.EndOrphan(ctx, orphan)
}

// candidate is a machine that may be the surplus one.
type candidate struct {
	id string
	// joined is zero if it has no Node.
	joined time.Time
	inUse  bool
}

// leastUsed prefers an instance with no Node, then one that serves nothing, and then the one that joined last.
func (u launchUndo) leastUsed(ctx context.Context, ids []string) (least candidate, _ error) {
	for i, id := range ids {
		found, err := u.inspect(ctx, id)
		if err != nil || found.joined.IsZero() {
			return found, err
		}
		if i == 0 || least.inUse && !found.inUse || least.inUse == found.inUse && found.joined.After(least.joined) {
			least = found
		}
	}
	return least, nil
}

func (u launchUndo) inspect(ctx context.Context, id string) (candidate, error) {
	n, err := u.launches.FindNode(ctx, id, "")
	if err != nil || n == nil {
		return candidate{id: id}, err
	}
	pods, err := u.launches.PodsOn(ctx, n.Name)
	if err != nil {
		return candidate{}, err
	}
	volumes, err := u.volumes.LocalVolumes(ctx, n)
	serves := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return workload.IsReady(pod) && !workload.BelongsToNode(pod) })
	return candidate{id, n.CreationTimestamp.Time, serves || len(volumes) > 0}, err
}
