package drain

import (
	"context"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

// launchGroup is a group, and the launches in it, apart from the one at hand.
type launchGroup struct {
	cloud.Size
	others []fleet.Launch
	// stale is set if a launch changed while the cloud was asked, so that the size may not fit the launches.
	stale bool
}

// readGroup reads the Leases before and after it asks the cloud. A launch has its Lease before it has an instance,
// so none that the group shows is missed.
func (u launchUndo) readGroup(ctx context.Context) (launchGroup, error) {
	before, err := u.launches.Launches(ctx)
	if err != nil {
		return launchGroup{}, err
	}
	size, err := u.launcher.Size(ctx)
	if err != nil {
		return launchGroup{}, err
	}
	after, err := u.launches.Launches(ctx)
	elsewhere := func(l fleet.Launch) bool { return l.Group != size.Group }
	before, after = slices.DeleteFunc(before, elsewhere), slices.DeleteFunc(after, elsewhere)
	return launchGroup{size, after, !slices.EqualFunc(before, after, fleet.Launch.Equal)}, err
}

// isChanging reports whether another agent is about to change the desired capacity, or has just done so.
func (g launchGroup) isChanging() bool {
	return g.stale || slices.ContainsFunc(g.others, func(l fleet.Launch) bool {
		return !l.IsOrphan() && (!g.Has(l.Instance) || l.Before.Desired == 0)
	})
}

// unclaimed returns the instances that none of the other launches names.
func (g launchGroup) unclaimed() []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(g.Instances)), func(id string) bool {
		return slices.ContainsFunc(g.others, func(l fleet.Launch) bool { return l.Instance == id })
	})
}

// withoutOthers returns the size that the group would have without the other launches.
func (g launchGroup) withoutOthers() departure.GroupSize {
	ids := g.unclaimed()
	for i, id := range ids {
		ids[i] = idEnd(id)
	}
	return departure.GroupSize{Desired: g.Desired - len(g.Instances) + len(ids), Instances: strings.Join(ids, " ")}
}

func idEnd(id string) string { return id[max(0, len(id)-6):] }

// newSince returns the unclaimed instances that the group did not have then.
func (g launchGroup) newSince(before departure.GroupSize) []string {
	return slices.DeleteFunc(g.unclaimed(), func(id string) bool { return strings.Contains(before.Instances, idEnd(id)) })
}

// grownSince reports whether launches alone explain that the group wants more than it did. Otherwise someone has set its size since.
// Another launch whose instance has gone may still have its share of the capacity.
func (g launchGroup) grownSince(before departure.GroupSize) bool {
	more, shares := g.withoutOthers().Desired-before.Desired, 1
	for _, other := range g.others {
		if !g.Has(other.Instance) {
			shares++
		}
	}
	return before.Desired > 0 && more >= 1 && more <= shares
}
