package unhealthy

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

const (
	// The group is counted again after recount, and perPair more for each pair of an unhealthy node and another.
	// So all its agents together read about a thousand Nodes a second at most.
	recount = 10 * time.Second
	perPair = time.Millisecond
	// A count ends early once half of a page is unhealthy, or a fault of a large cluster would have each agent read all of it.
	pageSize = 50
)

// Source reads a Node's conditions. It is not safe for concurrent use.
type Source struct {
	Conditions []Condition
	Nodes      kube.Nodes
	// GroupLabel is empty for the usual labels.
	GroupLabel string

	// Group is the last count. It is zero while the node is healthy.
	Group Count
	// firstSeen stands in for the time of a condition that has none.
	firstSeen map[corev1.NodeConditionType]time.Time
	counted   time.Time
}

// Count is how many of a group's nodes have one of the conditions, for however long.
type Count struct{ Unhealthy, Nodes int }

// Widespread reports whether the fault is taken not to be the node's own.
func (c Count) Widespread() bool { return c.Unhealthy > 1 && c.Unhealthy*5 > c.Nodes }

// Read returns the conditions that have lasted, and when to read again if the Node does not change.
// It withholds them while the fault is widespread, unless a drain for them has begun.
func (s *Source) Read(ctx context.Context, n *corev1.Node, begun bool, now time.Time) (_ departure.Reading, again time.Time, _ error) {
	notices, again := s.lasting(n, now)
	if len(notices) == 0 || begun {
		s.Group, s.counted = Count{}, time.Time{}
		return departure.Reading{Notices: notices}, again, nil
	}
	if !now.Before(s.countAgain()) {
		count, err := s.count(ctx, n)
		if err != nil {
			return departure.Reading{}, now.Add(recount), fmt.Errorf("count the unhealthy nodes of the group: %w", err)
		}
		s.Group, s.counted = count, now
	}
	if s.Group.Widespread() {
		notices = nil
	}
	return departure.Reading{Notices: notices}, departure.Earliest(again, s.countAgain()), nil
}

func (s *Source) countAgain() time.Time {
	return s.counted.Add(recount + time.Duration(s.Group.Unhealthy*s.Group.Nodes)*perPair)
}

func (s *Source) lasting(n *corev1.Node, now time.Time) (notices []departure.Notice, next time.Time) {
	seen := map[corev1.NodeConditionType]time.Time{}
	for _, c := range s.Conditions {
		has := c.on(n)
		if has == nil {
			continue
		}
		seen[has.Type] = departure.Earliest(s.firstSeen[has.Type], has.LastTransitionTime.Time, now)
		due, id := seen[has.Type].Add(c.For), string(has.Type)
		if now.Before(due) {
			next = departure.Earliest(next, due)
		} else if !slices.ContainsFunc(notices, func(n departure.Notice) bool { return n.ID == id }) {
			notices = append(notices, departure.Notice{
				Source: departure.Unhealthy, ID: id, Kind: id + "=" + string(has.Status),
				Detail: fmt.Sprintf("%.200s", has.Reason), At: due,
			})
		}
	}
	s.firstSeen = seen
	return notices, next
}

// count pages by hand, so that it can stop. Nodes with no group label are one group.
func (s *Source) count(ctx context.Context, own *corev1.Node) (count Count, _ error) {
	group, options := fleet.GroupOf(own, s.GroupLabel), metav1.ListOptions{Limit: pageSize}
	if group.Name != "" {
		options.LabelSelector = group.Label + "=" + group.Name
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		page, err := s.Nodes.List(ctx, options)
		if err != nil {
			return Count{}, err
		}
		for i := range page.Items {
			if n := &page.Items[i]; node.Group(n, s.GroupLabel) == group.Name {
				count.Nodes++
				if slices.ContainsFunc(s.Conditions, func(c Condition) bool { return c.on(n) != nil }) {
					count.Unhealthy++
				}
			}
		}
		if options.Continue = page.Continue; page.Continue == "" || count.Unhealthy >= pageSize/2 && count.Unhealthy*2 >= count.Nodes {
			return count, nil
		}
	}
}
