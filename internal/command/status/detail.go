package status

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/drain"
)

// PrintDetail writes what the table has no room for: notices, steps, blockers and the agent's checks.
func (n Node) PrintDetail(w io.Writer, now time.Time) error {
	table := newTable(w)
	line := func(label string, parts ...string) {
		if text := joined(parts...); text != "" {
			table.row(label+":", text)
		}
	}
	when := func(prefix string, t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return fmt.Sprintf("%s%s (%s)", prefix, t.UTC().Format(time.RFC3339), relative(t, now))
	}

	line("Deleted", when("", n.Deleted))
	line("Machine", n.Instance, n.Type, n.Purchase, n.Zone)
	line("Lifespan", string(n.LifespanMode), when("ends ", n.Ends))
	line("Promise", when("until ", n.ProtectedUntil))
	if r := n.Departure; r != nil {
		for _, notice := range r.Notices {
			line("Notice", notice.String(), notice.Detail, when("seen ", notice.Seen))
		}
		line("Action", r.Action.String(), r.Limited, when("deadline ", r.Deadline))
		for _, step := range drain.Steps(nil) {
			if result, ended := r.Progress.Steps[step]; ended {
				line("Step", string(step)+" "+string(result.State), result.Reason)
			} else if step == r.Progress.Step && n.Deleted.IsZero() {
				line("Step", string(step)+" under way")
			}
		}
		if left := n.podsLeft(); left != "" {
			line("Pods", fmt.Sprintf("%d evicted, %d overridden, %s left", r.Progress.Evicted, r.Progress.Overridden, left))
		}
		for _, blocker := range r.Progress.Blockers {
			line("Held", blocker.String())
		}
		for _, surge := range r.Progress.Surges {
			line("Surge", surge.String())
		}
		line("Outcome", string(r.Progress.Outcome), r.Progress.Reason)
	}
	if last := n.Last; last.Outcome != "" {
		line("Last drain", string(last.Cause)+" "+string(last.Outcome), last.Reason, when("ended ", last.Ended))
	}
	if n.RetryAt.After(now) {
		line("Next try", when("", n.RetryAt))
	}
	var working []string
	for _, c := range n.Checks {
		if c.OK {
			working = append(working, c.Name)
		} else {
			line("Failing", c.Name+": "+c.Problem)
		}
	}
	line("Working", working...)
	for _, problem := range n.Unreadable {
		line("Unreadable", problem)
	}
	return table.Flush()
}

func joined(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
