package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
)

// table is for a pipe or a file: one whole line for each node, however wide.
func (f Fleet) table() []string {
	rows := [][]string{
		{"NODE", "TYPE", "AGE", "LIFE LEFT", "PROMISE", "NOTICE", "STEP", "PODS LEFT", "DEADLINE", "AGENT", "GROUP", "STATE"},
	}
	for _, n := range f.ranked() {
		rows = append(rows, []string{
			n.Name, n.machineType(), since(n.Born, f.Time), n.lifeLeft(f.Time), remaining(n.ProtectedUntil, f.Time),
			n.notice(), n.step(f.Time), n.podsLeft(), n.deadline(f.Time), n.agent(), n.Group, n.stateAndProblems(),
		})
	}
	if !f.anyNode((*Node).hasLifespan) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], lifeLeftColumn, lifeLeftColumn+2)
		}
	}
	return aligned(rows)
}

// lifeLeftColumn comes before PROMISE, which needs a lifespan too.
const lifeLeftColumn = 3

// hasLifespan reports whether the node's maximum age means anything: whether it steers pods, or ends the node's service.
func (n *Node) hasLifespan() bool {
	return n.expires || !n.ProtectedUntil.IsZero() || !slices.Contains([]lifespan.Mode{"", lifespan.Off, lifespan.Report}, n.LifespanMode)
}

// aligned escapes each cell, shows an empty one as a dash, and returns a line for each row.
func aligned(rows [][]string) []string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(cli.Escape(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

func (n Node) stateAndProblems() string {
	if len(n.Problems) == 0 {
		return string(n.State)
	}
	return string(n.State) + ": " + strings.Join(n.Problems, "; ")
}

func (n Node) machineType() string {
	if n.Purchase == node.Spot {
		return strings.TrimSpace(n.Type + " spot")
	}
	return n.Type
}

func (n Node) lifeLeft(now time.Time) string {
	if !n.hasLifespan() {
		return ""
	}
	if !n.Ends.IsZero() && !n.Ends.After(now) {
		return "expired"
	}
	return remaining(n.Ends, now)
}

func (n Node) notice() string {
	if !n.OtherDrain.IsZero() {
		return fmt.Sprintf("%s: %s", departure.OtherTool, departure.ShortUser(n.OtherDrain.Who()))
	}
	if n.Departure == nil {
		return ""
	}
	return fmt.Sprintf("%s: %s", n.Departure.Cause, n.Departure.Action)
}

const blocked = string(departure.Blocked)

func (n Node) step(now time.Time) string {
	var progress departure.Progress
	if n.Departure != nil {
		progress = n.Departure.Progress
	}
	switch {
	case !n.Deleted.IsZero():
		return fmt.Sprintf("%s, deleted %s ago", cmp.Or(progress.Outcome, "outcome unknown"), since(n.Deleted, now))
	case !n.OtherDrain.Emptied.IsZero():
		return string(departure.Drained)
	case !n.OtherDrain.IsZero():
		return string(departure.StepEvict)
	case n.Departure != nil && n.Departure.Rebooted:
		return "rebooted, waiting to be Ready"
	case progress.Rebooting != "" && progress.Steps[departure.StepReboot].State == departure.Done:
		return "rebooting"
	case progress.Waiting == departure.Blocked:
		return blocked
	case progress.Waiting == departure.ForPause:
		return "waiting for the pause to end"
	case progress.Waiting == departure.ForNewNode:
		return "waiting for the new node to take pods"
	case progress.Waiting == departure.ForHalt:
		return "waiting for its group to recover"
	case progress.Waiting == departure.ForWorkloads && n.Departure.Action == departure.Ignore:
		return "rebooted, waiting for its workloads to be back"
	case progress.Waiting == departure.ForWorkloads:
		return "waiting for its workloads to be ready elsewhere"
	case progress.Waiting != "":
		return "waiting for " + string(progress.Waiting)
	case !progress.Finished.IsZero():
		return cmp.Or(string(progress.Outcome), "finished")
	case progress.Step != "":
		return string(progress.Step)
	case n.RetryAt.After(now):
		return fmt.Sprintf("%s, retry in %s", departure.GaveUp, remaining(n.RetryAt, now))
	}
	return ""
}

// progress is the step, the pods and the deadline in one phrase.
func (n Node) progress(now time.Time) string {
	var pods, deadline string
	if n.Departure != nil && n.Departure.Progress.PodsLeft > 0 {
		pods = cli.Count(n.Departure.Progress.PodsLeft, "pod") + " left"
	}
	if when := n.deadline(now); when != "" {
		deadline = "deadline " + when
	}
	return joined(n.step(now), pods, deadline)
}

// podsLeft is empty until evictions have begun, because until then 0 only means that no pod was counted.
func (n Node) podsLeft() string {
	if n.Departure == nil {
		return ""
	}
	p := n.Departure.Progress
	if _, evicted := p.Steps[departure.StepEvict]; p.PodsLeft == 0 && p.Outcome == "" && !evicted {
		return ""
	}
	return strconv.Itoa(p.PodsLeft)
}

func (n Node) deadline(now time.Time) string {
	if n.Departure == nil || n.Departure.Deadline.IsZero() || !n.Deleted.IsZero() {
		return ""
	}
	return relative(n.Departure.Deadline, now)
}

// agent summarizes the agent's last report.
func (n Node) agent() string {
	switch failing := n.failing(); {
	case len(n.Unreadable) > 0:
		return "unreadable"
	case !n.Deleted.IsZero():
		return ""
	case n.AgentDown:
		return "down"
	case n.Release == "":
		return "no report"
	case len(failing) > 0:
		return "failing: " + strings.Join(failing, ",")
	}
	return n.Release
}

func (n Node) failing() (checks []string) {
	for _, c := range n.Checks {
		if !c.OK {
			checks = append(checks, c.Name)
		}
	}
	return checks
}

func since(t, now time.Time) string {
	if t.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(now.Sub(t), 0))
}

func remaining(t, now time.Time) string {
	if !t.After(now) {
		return ""
	}
	return duration.HumanDuration(t.Sub(now))
}

func relative(t, now time.Time) string {
	if t.After(now) {
		return "in " + remaining(t, now)
	}
	return since(t, now) + " ago"
}
