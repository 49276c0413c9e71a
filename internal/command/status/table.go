package status

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// PrintTable writes one line for each node.
func (f Fleet) PrintTable(w io.Writer) error {
	table := newTable(w)
	table.row("NODE", "TYPE", "AGE", "LIFE LEFT", "PROMISE", "NOTICE", "STEP", "PODS LEFT", "DEADLINE", "AGENT")
	for _, n := range f.Nodes {
		table.row(n.Name, n.machineType(), since(n.Born, f.Time), n.lifeLeft(f.Time), remaining(n.ProtectedUntil, f.Time),
			n.notice(), n.step(f.Time), n.podsLeft(), n.deadline(f.Time), n.agent())
	}
	return table.Flush()
}

// table escapes each cell, and shows an empty one as a dash.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(cli.Escape(cell), "-")
	}
	fmt.Fprintln(t, strings.Join(cells, "\t"))
}

func (n Node) machineType() string {
	if n.Purchase == "spot" {
		return strings.TrimSpace(n.Type + " spot")
	}
	return n.Type
}

func (n Node) lifeLeft(now time.Time) string {
	if !n.Ends.IsZero() && !n.Ends.After(now) {
		return "expired"
	}
	return remaining(n.Ends, now)
}

func (n Node) notice() string {
	if n.Departure == nil {
		return ""
	}
	return fmt.Sprintf("%s: %s", n.Departure.Cause, n.Departure.Action)
}

func (n Node) step(now time.Time) string {
	var progress departure.Progress
	if n.Departure != nil {
		progress = n.Departure.Progress
	}
	switch {
	case !n.Deleted.IsZero():
		return fmt.Sprintf("%s, deleted %s ago", cmp.Or(progress.Outcome, "outcome unknown"), since(n.Deleted, now))
	case progress.Waiting == departure.Blocked:
		return "blocked"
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

// agent summarizes the agent's last report. The agent may have stopped since.
func (n Node) agent() string {
	var failing []string
	for _, c := range n.Checks {
		if !c.OK {
			failing = append(failing, c.Name)
		}
	}
	switch {
	case len(n.Unreadable) > 0:
		return "unreadable"
	case !n.Deleted.IsZero():
		return ""
	case n.Release == "":
		return "no report"
	case len(failing) > 0:
		return "failing: " + strings.Join(failing, ",")
	}
	return n.Release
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
