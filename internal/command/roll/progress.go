package roll

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// Progress is a roll at one moment.
type Progress struct {
	Roll   string           `json:"roll"`
	Action departure.Action `json:"action"`
	Size   int              `json:"size"`
	// Done includes the nodes that had gone before the command joined the roll. Nodes does not list those.
	Done    int    `json:"done"`
	Leaving int    `json:"leaving"`
	Waiting int    `json:"waiting"`
	Failed  int    `json:"failed"`
	Skipped int    `json:"skipped"`
	Nodes   []Node `json:"nodes"`

	// flags are those with which the roll was started.
	flags []string
}

// Progress returns the roll as it was when it was planned.
func (r *Roll) Progress() Progress { return newTracker(r, time.Now()).progress() }

// Result returns how a roll has ended, if that is stored. It lists only the nodes that failed.
func (r *Roll) Result() (_ Progress, ended bool) {
	if r.record == nil || r.record.Result == nil {
		return Progress{}, false
	}
	nodes := []Node{}
	for _, failed := range r.record.Failed {
		nodes = append(nodes, Node{Name: failed.Node, State: Failed, Detail: failed.Reason, gone: true})
	}
	p := r.progressOf(nodes)
	p.Done, p.Failed, p.Skipped = r.record.Result.Done, r.record.Result.Failed, r.record.Result.Skipped
	return p, true
}

func (r *Roll) progressOf(nodes []Node) Progress {
	p := Progress{
		Roll: r.Request.ID, Action: r.Request.Action, Size: max(r.Request.Roll.Size, len(nodes)), Nodes: nodes, flags: flagsOf(r.Request),
	}
	p.Leaving, p.Waiting, p.Failed, p.Skipped = len(p.in(Leaving)), len(p.in(Waiting)), len(p.in(Failed)), len(p.in(Skipped))
	p.Done = p.Size - len(nodes) + len(p.in(Done))
	return p
}

func (p Progress) in(state State) []Node {
	return slices.DeleteFunc(slices.Clone(p.Nodes), func(n Node) bool { return n.State != state })
}

func (p Progress) ended() bool { return p.Waiting+p.Leaving == 0 }

// Succeeded reports whether every node was rolled.
func (p Progress) Succeeded() bool { return p.Done == p.Size }

func (p Progress) totals() string {
	text := fmt.Sprintf("%d of %d done, %d leaving, %d waiting, %d failed", p.Done, p.Size, p.Leaving, p.Waiting, p.Failed)
	if p.Skipped > 0 {
		text += fmt.Sprintf(", %d skipped", p.Skipped)
	}
	return text
}

// Show gives a terminal the totals and the nodes that need a look, and anything else a line for every change.
func (p Progress) Show(out *cli.Progress) {
	const mostOnScreen = 12
	waitsForMore := slices.DeleteFunc(p.in(Waiting), func(n Node) bool { return n.Detail == "" || n.record == nil && !out.Redraws() })
	shown := slices.Concat(p.in(Done), p.in(Failed), p.in(Skipped), p.in(Leaving), waitsForMore)
	if out.Redraws() {
		shown = slices.Concat(p.in(Failed), p.in(Leaving), waitsForMore)
		shown = shown[:min(len(shown), mostOnScreen)]
	}
	var lines []cli.Line
	for _, n := range shown {
		lines = append(lines, cli.Line{Key: n.Name, Text: "  " + n.String()})
	}
	out.Show(append(lines, cli.Line{Text: p.totals()}))
}

// Print writes how the roll ended.
func (p Progress) Print(w io.Writer) error {
	verb := map[departure.Action]string{departure.Replace: "Replaced", departure.Reboot: "Rebooted"}[p.Action]
	lines := []string{fmt.Sprintf("%s %d of %s.", verb, p.Done, cli.Count(p.Size, "node"))}
	for _, n := range p.in(Failed) {
		lines = append(lines, cli.Escape(n.Name+" failed: "+n.Detail))
	}
	if skipped := p.in(Skipped); len(skipped) > 0 {
		lines = append(lines,
			cli.Escape(fmt.Sprintf("Skipped %s, such as %s: %s", cli.Count(len(skipped), "node"), skipped[0].Name, skipped[0].Detail)))
	}
	var rest []string
	for _, n := range slices.Concat(p.in(Failed), p.in(Skipped)) {
		if !n.gone && !n.rolled {
			rest = append(rest, n.Name)
		}
	}
	if len(rest) > 0 {
		lines = append(lines,
			fmt.Sprintf("To roll only the rest: nodesteward roll --%s %s", p.Action, strings.Join(append(rest, p.flags...), " ")))
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}
