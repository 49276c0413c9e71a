package request

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// View shows a drain's progress.
type View struct{ progress *cli.Progress }

// NewView returns a View that writes to out.
func NewView(out io.Writer) View { return View{cli.NewProgress(out)} }

// Show brings the view up to date.
func (v View) Show(r *departure.Record) {
	lines := describe(r)
	if v.progress.Redraws() && !r.Deadline.IsZero() && r.Progress.Finished.IsZero() {
		lines[0].Text += fmt.Sprintf(" (in %s)", max(time.Until(r.Deadline), 0).Round(time.Second))
	}
	v.progress.Show(lines)
}

func line(key, text string) cli.Line { return cli.Line{Key: key, Text: text} }

// Waiting says what a drain waits for, or is empty.
func Waiting(r *departure.Record) string {
	switch r.Progress.Waiting {
	case departure.ForSlot:
		return "waiting for a fleet slot (--max-concurrent)"
	case departure.ForWindow:
		return "waiting for the window"
	case departure.Blocked:
		return "waiting: nothing is evicted while a pod or the node is protected"
	case departure.ForPause:
		return "waiting for the pause to end (nodesteward resume)"
	case departure.ForHalt:
		return "waiting for its group to recover (nodesteward resume)"
	case departure.ForNewNode:
		return "waiting for the new node to take pods"
	case departure.ForWorkloads:
		if r.Action == departure.Ignore {
			return "waiting for its workloads to be back"
		}
		return "waiting for its workloads to be ready elsewhere"
	}
	switch {
	case r.Rebooted:
		return "waiting for the rebooted Node to be Ready"
	case r.Action == departure.Reboot && r.Irreversible():
		return "waiting for the host to come back"
	}
	return ""
}

func describe(r *departure.Record) []cli.Line {
	p := r.Progress
	plan := "plan: " + r.Action.String()
	if r.Limited != "" {
		plan += ", because " + r.Limited
	}
	if !r.Deadline.IsZero() {
		plan += ", by " + r.Deadline.Local().Format(time.TimeOnly)
	}
	if r.Action == departure.Ignore {
		plan = "back in service"
	}
	lines := []cli.Line{line("plan", plan)}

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
		lines = append(lines, line(string(step), text))
	}
	if p.PodsLeft+p.Evicted+p.Overridden > 0 {
		lines = append(lines, line("pods", fmt.Sprintf("pods: %d left, %d evicted, %d overridden", p.PodsLeft, p.Evicted, p.Overridden)))
	}
	for _, note := range slices.Concat(p.Blockers, p.Surges) {
		key := "pod " + note.Pod
		if at := slices.IndexFunc(lines, func(l cli.Line) bool { return l.Key == key }); at >= 0 {
			lines[at].Text += "; " + note.Reason
		} else {
			lines = append(lines, line(key, "  "+note.String()))
		}
	}
	if len(p.Surges) == departure.MaxBlockers && p.PodsLeft > departure.MaxBlockers {
		lines = append(lines, line("more", fmt.Sprintf("  only the first %d pods are shown", departure.MaxBlockers)))
	}
	if waiting := Waiting(r); waiting != "" {
		lines = append(lines, line("waiting", waiting))
	}
	return lines
}

// Print writes the outcome, and the workloads that are not back.
func (r Result) Print(w io.Writer) error {
	outcome := fmt.Sprintf("%s: %s", r.Node, r.Outcome)
	if r.Outcome == departure.Drained {
		switch r.action {
		case departure.Reboot:
			outcome += ", rebooted and back in service"
		case departure.Replace:
			outcome += ", and its group is replacing it"
		}
	}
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
