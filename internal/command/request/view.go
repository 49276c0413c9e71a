package request

import (
	"fmt"
	"io"
	"slices"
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
	rows := fit(lines, width)
	for _, row := range rows {
		fmt.Fprintln(&screen, row)
	}
	v.drawn = len(rows)
	fmt.Fprint(v.out, screen.String())
}

// fit breaks long lines while a terminal of 24 rows has room, and cuts the rest.
// A line that the terminal wrapped, or that scrolled away, would put the next redraw off.
func fit(lines []line, width int) (rows []string) {
	const indent, maxRows = "      ", 23
	spare, columns := maxRows-len(lines), width-1
	for _, l := range lines {
		text := []rune(cli.Escape(l.text))
		for ; len(text) > columns && columns > len(indent) && spare > 0; spare-- {
			rows, text = append(rows, string(text[:columns])), []rune(indent+string(text[columns:]))
		}
		rows = append(rows, string(text[:min(len(text), columns)]))
	}
	return rows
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
	for _, note := range slices.Concat(p.Blockers, p.Surges) {
		key := "pod " + note.Pod
		if at := slices.IndexFunc(lines, func(l line) bool { return l.key == key }); at >= 0 {
			lines[at].text += "; " + note.Reason
		} else {
			lines = append(lines, line{key, "  " + note.String()})
		}
	}
	if len(p.Surges) == departure.MaxBlockers && p.PodsLeft > departure.MaxBlockers {
		lines = append(lines, line{"more", fmt.Sprintf("  only the first %d pods are shown", departure.MaxBlockers)})
	}
	return lines
}

// Print writes the outcome, and the workloads that are not back.
func (r Result) Print(w io.Writer) error {
	outcome := fmt.Sprintf("%s: %s", r.Node, r.Outcome)
	if r.Deleted {
		outcome += ", and the Node is deleted"
	}
	if r.Reason != "" {
		outcome += ": " + r.Reason
	}
	lines := []string{cli.Escape(outcome)}
	if len(r.NotBack) > 0 {
		lines = append(lines, "workloads that are not back yet:")
	}
	for _, workload := range r.NotBack {
		lines = append(lines, "  "+cli.Escape(workload.String()))
	}
	if r.Unchecked != "" {
		lines = append(lines, "could not check whether all its workloads are back: "+cli.Escape(r.Unchecked))
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}
