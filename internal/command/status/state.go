package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// State sorts a node by what it asks of a person.
type State string

// The states. A node has the first that applies.
const (
	Attention State = "attention"  // it has a problem
	Leaving   State = "leaving"    // its drain has begun
	Waiting   State = "waiting"    // it has a notice, and its drain has not begun
	InService State = "in-service" // it has neither
	Deleted   State = "deleted"    // only its record is left
)

func states() []State { return []State{Attention, Leaving, Waiting, InService, Deleted} }

// counted says how many nodes have the state.
func (s State) counted(n int) string {
	switch s {
	case Attention:
		return cli.CountAs(n, "needs attention", "need attention")
	case InService:
		return fmt.Sprint(n, " in service")
	}
	return fmt.Sprint(n, " ", s)
}

// Totals counts the nodes in each state.
type Totals map[State]int

// assess gives each node its problems and its state, and counts them.
func (f *Fleet) assess() {
	f.Totals = Totals{}
	for _, state := range states() {
		f.Totals[state] = 0
	}
	for i := range f.Nodes {
		n := &f.Nodes[i]
		// On a node that is down or starting itself, a missing agent is no news.
		expected := n.Release != "" && !n.notReady() && !n.Gated && !n.reportDue.IsZero()
		n.AgentDown = expected && f.Pods != nil && !f.noAgentPods() && !f.Pods.served[n.Name]
		n.Problems = n.problems(f.Time)
		n.State = n.state()
		f.Totals[n.State]++
	}
	f.Wrong = f.wrong()
}

func (n Node) state() State {
	switch {
	case !n.Deleted.IsZero():
		return Deleted
	case len(n.Problems) > 0:
		return Attention
	case n.Departure.IsLeaving(), !n.OtherDrain.IsZero():
		return Leaving
	case n.Departure != nil && n.Departure.Action > departure.Ignore:
		return Waiting
	}
	return InService
}

// problems are what a person should look at. They hold no times, so they change only when the node does.
func (n Node) problems(now time.Time) (problems []string) {
	if !n.Deleted.IsZero() {
		return nil
	}
	add := func(applies bool, problem string) {
		if applies {
			problems = append(problems, problem)
		}
	}
	add(n.notReady(), notReady)
	add(n.AgentDown, "agent down")
	add(n.Gated, "waiting for start-up")
	if r := n.Departure; r != nil {
		add(r.Progress.Waiting == departure.Blocked, "drain blocked"+byPods(r.Progress.Blockers))
		add(r.Progress.Outcome == departure.Incomplete, "drain incomplete")
		add(r.Progress.Outcome == "" && !r.Deadline.IsZero() && now.After(r.Deadline), "past its deadline")
		for _, step := range slices.Sorted(maps.Keys(r.Progress.Steps)) {
			add(r.Progress.Steps[step].State == departure.Failed, "step "+string(step)+" failed")
		}
	} else {
		// A request, such as a roll's, is not tried again, so it has no RetryAt.
		failedRequest := n.Last.Request != "" && n.Last.Outcome == departure.GaveUp && now.Sub(n.Last.Ended) < failedRequestShown
		add(n.RetryAt.After(now) || failedRequest, gaveUp)
		add(n.Cordoned && n.OtherDrain.IsZero(), "cordoned")
	}
	add(len(n.Unreadable) > 0, "unreadable annotation")
	add(len(n.failing()) > 0, "agent fails "+strings.Join(n.failing(), ", "))
	add(n.Release == "" && len(n.Unreadable) == 0 && !n.reportDue.IsZero() && now.After(n.reportDue), "no report from an agent")
	return problems
}

const (
	notReady = "NotReady"
	gaveUp   = "last drain gave up"

	failedRequestShown = 24 * time.Hour
)

func (n Node) notReady() bool { return n.Ready != nil && !*n.Ready }

func byPods(blockers []departure.Blocker) string {
	switch len(blockers) {
	case 0:
		return ""
	case 1:
		return " by " + blockers[0].Pod
	}
	return " by " + blockers[0].Pod + " and others"
}

// ranked is the nodes in the order in which a person wants them. Fleet.Nodes keeps its own, for scripts.
func (f Fleet) ranked() []Node {
	order, nodes := states(), slices.Clone(f.Nodes)
	slices.SortStableFunc(nodes, func(a, b Node) int {
		return cmp.Or(
			cmp.Compare(slices.Index(order, a.State), slices.Index(order, b.State)),
			b.Deleted.Compare(a.Deleted),
			cmp.Compare(a.urgency(), b.urgency()),
			soonest(a.hardDeadline(), b.hardDeadline()),
			soonest(a.Ends, b.Ends),
		)
	})
	return nodes
}

// urgency keeps a fault of the whole fleet's agents from burying the one node that is down or stuck. Lower comes first.
func (n Node) urgency() int {
	switch {
	case n.notReady():
		return 0
	case n.Departure != nil, n.AgentDown:
		return 1
	case n.Cordoned || slices.Contains(n.Problems, gaveUp):
		return 2
	}
	return 3
}

func (n Node) hardDeadline() time.Time {
	if n.Departure == nil {
		return time.Time{}
	}
	return n.Departure.Deadline
}

// soonest takes the zero time for never.
func soonest(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}
