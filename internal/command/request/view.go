package request

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// View shows a drain's progress: redrawn in place on a terminal, else as a line for each change.
type View struct {
	out   io.Writer
	drawn int
	said  map[string]string
}

// NewView returns a View that writes to out.
func NewView(out io.Writer) *View { return &View{out: out, said: map[string]string{}} }

// line is one fact. Its key stays the same while its text changes.
type line struct{ key, text string }

// Show brings the view up to date.
func (v *View) Show(r *departure.Record) {
	lines := describe(r)
	width := cli.TerminalWidth(v.out)
	if width == 0 {
		for _, l := range lines {
			if v.said[l.key] != l.text {
				v.said[l.key] = l.text
				fmt.Fprintln(v.out, cli.Escape(l.text))
			}
		}
		return
	}

	if !r.Deadline.IsZero() && r.Progress.Finished.IsZero() {
		lines[0].text += fmt.Sprintf(" (in %s)", max(time.Until(r.Deadline), 0).Round(time.Second))
	}
	var screen strings.Builder
	if v.drawn > 0 {
		fmt.Fprintf(&screen, "\x1b[%dA\x1b[J", v.drawn)
	}
	for _, l := range lines {
		// A line that wrapped would put the next redraw off by one.
		fmt.Fprintf(&screen, "%.*s\n", width-1, cli.Escape(l.text))
	}
	v.drawn = len(lines)
	fmt.Fprint(v.out, screen.String())
}

func describe(r *departure.Record) []line {
	p := r.Progress
	plan := "plan: " + r.Action.String()
	if r.Limited != "" {
		plan += ", because " + r.Limited
	}
	if !r.Deadline.IsZero() {
		plan += ", by " + r.Deadline.Local().Format(time.TimeOnly)
	}
	lines := []line{{"plan", plan}}

	switch p.Waiting {
	case departure.ForSlot:
		lines = append(lines, line{"waiting", "waiting for a fleet slot (--max-concurrent)"})
	case departure.ForWindow:
		lines = append(lines, line{"waiting", "waiting for the window"})
	case departure.Blocked:
		lines = append(lines, line{"waiting", "waiting: nothing is evicted while a pod or the node is protected"})
	}
	for _, step := range drain.Steps(nil) {
		result, ended := p.Steps[step]
		text := fmt.Sprintf("  %-16s %s", step, result.State)
		switch {
		case result.Reason != "":
			text += ": " + result.Reason
		case ended:
		case step == p.Step:
			text += "..."
		default:
			continue
		}
		lines = append(lines, line{string(step), text})
	}
	if p.PodsLeft+p.Evicted+p.Overridden > 0 {
		lines = append(lines, line{"pods", fmt.Sprintf("pods: %d left, %d evicted, %d overridden", p.PodsLeft, p.Evicted, p.Overridden)})
	}
	for _, blocker := range p.Blockers {
		lines = append(lines, line{"pod " + blocker.Pod, "  " + blocker.String()})
	}
	for _, surge := range p.Surges {
		lines = append(lines, line{"surge " + surge.Pod, "  " + surge.String()})
	}
	return lines
}
