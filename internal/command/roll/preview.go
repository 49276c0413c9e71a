package roll

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/command/doctor"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// Preview is what a roll would do, and what might block it.
type Preview struct {
	Action        departure.Action `json:"action"`
	MaxConcurrent int              `json:"maxConcurrent"`
	Nodes         []PreviewNode    `json:"nodes"`
	Findings      []doctor.Finding `json:"findings"`
	// Unchecked says why some checks could not run.
	Unchecked string `json:"unchecked,omitempty"`

	report doctor.Report
}

// PreviewNode is one node of a Preview.
type PreviewNode struct {
	Name  string `json:"name"`
	Group string `json:"group,omitempty"`
	// Obstacle says why it cannot be asked. One such node keeps the whole roll from starting.
	Obstacle string `json:"obstacle,omitempty"`
}

// Preview changes nothing.
func (r *Roll) Preview(ctx context.Context) Preview {
	p := Preview{Action: r.Request.Action, MaxConcurrent: r.Request.RollLimit}
	var names []string
	for _, n := range r.Nodes {
		row := PreviewNode{Name: n.Name, Group: n.Labels[r.groupLabel(n)]}
		if err := r.Obstacle(n); err != nil {
			row.Obstacle = err.Error()
		}
		p.Nodes, names = append(p.Nodes, row), append(names, n.Name)
	}
	var noSurge error
	if r.Request.NoSurge {
		noSurge = surge.Unfit("--surge is off")
	}
	report := doctor.ExamineNodes(ctx, r.api, names, noSurge)
	if p.Findings, p.report = report.Findings, report.Report; report.Incomplete() != nil {
		p.Unchecked = report.Incomplete().Error()
	}
	return p
}

// Err is set if a node cannot be asked.
func (p Preview) Err() error {
	var blocked []PreviewNode
	for _, n := range p.Nodes {
		if n.Obstacle != "" {
			blocked = append(blocked, n)
		}
	}
	if len(blocked) == 0 {
		return nil
	}
	return fmt.Errorf("nothing was started, because %s cannot be asked to %s; %s: %s", count(len(blocked), "node"), p.Action, blocked[0].Name, blocked[0].Obstacle)
}

// Print writes the nodes, and then the findings.
func (p Preview) Print(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "To %s: %s, %d at a time.\n\n", p.Action, count(len(p.Nodes), "node"), min(p.MaxConcurrent, len(p.Nodes)))
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tGROUP\tAGENT")
	for _, n := range p.Nodes {
		agent := "ready"
		if n.Obstacle != "" {
			agent = "cannot: " + n.Obstacle
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", n.Name, cmp.Or(n.Group, "-"), cli.Escape(agent))
	}
	_ = table.Flush() // a Builder takes every write
	if len(p.Findings) > 0 {
		fmt.Fprintln(&b, "\nWhat might block the roll, or be hurt by it:")
	}
	for _, line := range p.report.FindingLines(cli.ScreenOf(w)) {
		fmt.Fprintln(&b, line)
	}
	if p.Unchecked != "" {
		fmt.Fprintf(&b, "\nSome checks could not run: %s\n", cli.Escape(p.Unchecked))
	}
	_, err := fmt.Fprintln(w, b.String())
	return err
}
