package cleanup

import (
	"context"
	"fmt"
	"slices"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

// removeLaunched ends the instance of a replacement that was cut short, unless it may have joined the cluster.
// Then it may run pods, and no agent is left to drain it.
func (c *Cleaner) removeLaunched(ctx context.Context, work *nodeCleanup, nodes []*nodeCleanup, allKnown bool) error {
	id, entry := work.toUndo.Launch.Instance, &work.entry
	command := "aws autoscaling terminate-instance-in-auto-scaling-group --should-decrement-desired-capacity --instance-id " + id
	switch {
	case work.toUndo.Launch.IsZero():
		return nil
	case id == "":
		entry.note("an instance may have been launched to replace it, which leaves its Auto Scaling group one larger")
	case !allKnown || slices.ContainsFunc(nodes, func(n *nodeCleanup) bool { return fleet.IsInstance(n.listed, id) }):
		entry.note("the instance that was launched to replace it stays; to remove that, drain it and run: %s", command)
	default:
		if !c.DryRun {
			if err := asg.New(c.AWS.instance(work.listed), "").Remove(ctx, id); err != nil {
				return fmt.Errorf("the instance that was launched to replace it stays (%w); remove it with: %s", err, command)
			}
		}
		entry.Removed = append(entry.Removed, "instance "+id+", which was launched to replace it")
	}
	return c.strikeOff(ctx, work, func(u *departure.ToUndo) { u.Launch = departure.Launch{} })
}

func orphanedLaunch(l *lease, nodes []*nodeCleanup) *fleet.Launch {
	launch, found := fleet.LaunchIn(l.ObjectMeta)
	hasIt := func(n *nodeCleanup) bool { return n.toUndo.Launch.Token == launch.Token }
	if !found || launch.Before.Desired == 0 || slices.ContainsFunc(nodes, hasIt) {
		return nil
	}
	return &launch
}
