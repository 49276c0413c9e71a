package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cli"
)

// detail is all that is known of one node: its notices, steps and blockers, and the agent's checks.
func (n Node) detail(screen cli.Screen, now time.Time) (lines []string) {
	line := func(label string, parts ...string) {
		if text := joined(parts...); text != "" {
			lines = append(lines, screen.Wrap(fmt.Sprintf("%-12s", label+":"), text)...)
		}
	}
	when := func(prefix string, t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return fmt.Sprintf("%s%s (%s)", prefix, t.UTC().Format(time.RFC3339), relative(t, now))
	}

	line("Node", n.Name)
	line("State", n.stateAndProblems())
	line("Group", n.Group)
	line("Age", since(n.Born, now))
	line("Deleted", when("", n.Deleted))
	line("Machine", n.Instance, n.Type, n.Purchase, n.Zone)
	line("Lifespan", string(n.LifespanMode), when("ends ", n.Ends))
	line("Promise", when("until ", n.ProtectedUntil))
	if d := n.OtherDrain; !d.IsZero() {
		line("Drained by", d.Who(), when("since ", d.Started), when("empty since ", d.Emptied))
	}
	if r := n.Departure; r != nil {
		for _, notice := range r.Notices {
			line("Notice", notice.String(), notice.Detail, when("seen ", notice.Seen))
		}
		line("Action", r.Action.String(), r.Limited, when("deadline ", r.Deadline))
		for _, step := range drain.Steps(nil) {
			if result, ended := r.Progress.Steps[step]; ended {
				line("Step", string(step)+" "+string(result.State), result.Reason)
			} else if step == r.Progress.Step && r.Progress.Waiting == "" && n.Deleted.IsZero() {
				line("Step", string(step)+" under way")
			}
		}
		if r.Progress.Waiting != "" && n.Deleted.IsZero() {
			line("Step", n.step(now))
		}
		if left := n.podsLeft(); left != "" {
			line("Pods", fmt.Sprintf("%d evicted, %d overridden, %s left", r.Progress.Evicted, r.Progress.Overridden, left))
		}
		for _, blocker := range r.Progress.Blockers {
			line("Held", blocker.String())
		}
		for _, note := range r.Progress.Surges {
			line("Pod", note.String())
		}
		line("Outcome", string(r.Progress.Outcome), r.Progress.Reason)
	}
	if last := n.Last; last.Outcome != "" {
		line("Last drain", string(last.Cause)+" "+string(last.Outcome), last.Reason, when("ended ", last.Ended))
	}
	if n.RetryAt.After(now) {
		line("Next try", when("", n.RetryAt))
	}
	if line("Agent", n.Release); n.AgentDown {
		line("Failing", "the agent has no ready pod, so a notice would go unanswered")
	}
	var working []string
	for _, c := range n.Checks {
		if c.OK && !n.AgentDown {
			working = append(working, c.Name)
		} else if !c.OK {
			line("Failing", c.Name+": "+c.Problem)
		}
	}
	line("Working", working...)
	for _, problem := range n.Unreadable {
		line("Unreadable", problem)
	}
	return lines
}

func joined(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
