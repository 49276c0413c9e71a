package drain

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

// launchGroup is a group, and the launches of other agents that take room in it.
type launchGroup struct {
	cloud.Size
	others []fleet.Launch
}

// readGroup asks the cloud first. A launch has its Lease before it has an instance, so none that the group shows is missed.
func (s launchSteps) readGroup(ctx context.Context) (launchGroup, error) {
	size, err := s.launcher.Size(ctx)
	if err != nil {
		return launchGroup{}, err
	}
	others, err := s.launches.OtherLaunches(ctx)
	return launchGroup{size, slices.DeleteFunc(others, func(l fleet.Launch) bool {
		return l.Group != size.Group || l.Surplus && !size.Has(l.Instance)
	})}, err
}

// without returns the size that the group would have without the other launches, and without these instances.
func (g launchGroup) without(ids ...string) departure.GroupSize {
	for _, other := range g.others {
		ids = append(ids, other.Instance)
	}
	left := slices.DeleteFunc(slices.Sorted(slices.Values(g.Instances)), func(id string) bool { return slices.Contains(ids, id) })
	return departure.GroupSize{
		Desired:   g.Desired - len(g.Instances) + len(left),
		Instances: fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(left, " ")))),
	}
}

// standIn returns the instance that the group has started in place of a launched one that has gone. It is known only
// if nothing else about the group has changed. Grown is false if the launched one took its share of the capacity with it.
func (g launchGroup) standIn(before departure.GroupSize) (id string, grown bool) {
	if g.without().Desired != before.Desired+1 {
		return "", false
	}
	if slices.ContainsFunc(g.others, func(l fleet.Launch) bool { return l.Instance == "" }) {
		return "", true // the one that is new may be that launch's
	}
	for _, id := range g.Instances {
		if g.without(id) == before {
			return id, true
		}
	}
	return "", true
}
