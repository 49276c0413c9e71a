package roll

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/request"
)

// Preview is what a roll would do, and what might block it.
type Preview struct {
	Action        departure.Action `json:"action"`
	MaxConcurrent int              `json:"maxConcurrent"`
	// LimitedBy is the agents' own --max-concurrent, if that lets fewer nodes go than the roll's.
	LimitedBy string        `json:"limitedBy,omitempty"`
	Nodes     []PreviewNode `json:"nodes"`
	// Losses is what the roll would destroy for good, and Halts the groups in which an earlier node has failed.
	Losses []request.Loss      `json:"losses,omitempty"`
	Halts  []fleet.HaltedGroup `json:"halts,omitempty"`
	// Unchecked says why some checks could not run.
	Unchecked string `json:"unchecked,omitempty"`

	request departure.Request
}

// PreviewNode is one node of a Preview.
type PreviewNode struct {
	Name  string `json:"name"`
	Group string `json:"group,omitempty"`
	// Obstacle says why it cannot be asked. One such node keeps the whole roll from starting.
	Obstacle string `json:"obstacle,omitempty"`
	// RolledBy is the ID of a roll that has replaced or rebooted it within the hour.
	RolledBy string        `json:"rolledBy,omitempty"`
	Order    request.Order `json:"order,omitzero"`
}

// Preview changes nothing. It takes a finder that has seen the nodes' pods.
func (r *Roll) Preview(ctx context.Context, losses *request.LossFinder) Preview {
	p := Preview{Action: r.Request.Action, MaxConcurrent: r.Request.RollLimit, request: r.Request}
	for _, n := range r.Nodes {
		row := PreviewNode{Name: n.Name, Group: r.group(n).Name, RolledBy: r.rolledLately[n.Name], Order: request.OrderOf(n, p.Action)}
		if err := r.Obstacle(n); err != nil {
			row.Obstacle = err.Error()
		}
		p.Nodes = append(p.Nodes, row)
	}
	var lossesErr, haltsErr error
	p.Losses, lossesErr = losses.Losses(ctx, r.api)
	p.Halts, haltsErr = fleet.Halts(ctx, r.api.Leases(r.namespace))
	if err := cmp.Or(lossesErr, haltsErr, p.applyAgentsLimit(ctx, r)); err != nil {
		p.Unchecked = err.Error()
	}
	return p
}

// applyAgentsLimit goes by the highest limit among the roll's agents. One that does not report its own has none here.
func (p *Preview) applyAgentsLimit(ctx context.Context, r *Roll) error {
	wanted := min(p.MaxConcurrent, len(r.Nodes))
	if wanted <= 1 {
		return nil
	}
	count, err := kube.CountNodes(ctx, r.api.Nodes())
	if err != nil {
		return err
	}
	var most int
	var why string
	for _, n := range r.Nodes {
		var limit fleet.Limit
		if limit.Set(departure.ReportIn(n.Annotations).MaxConcurrent) != nil || limit.Of(count) >= wanted {
			return nil
		}
		if limit.Of(count) > most {
			most, why = limit.Of(count), fmt.Sprintf("--max-concurrent=%s, in a cluster of %s", limit, cli.Count(count, "node"))
		}
	}
	p.MaxConcurrent, p.LimitedBy = most, why
	return nil
}

// Err is set if a node cannot be asked, or the roll would destroy something without --force.
func (p Preview) Err() error {
	var blocked []PreviewNode
	for _, n := range p.Nodes {
		if n.Obstacle != "" {
			blocked = append(blocked, n)
		}
	}
	if len(blocked) == 0 {
		return request.RefuseLosses(p.Losses, p.request)
	}
	return fmt.Errorf("nothing was started, because %s cannot be asked to %s; %s: %s",
		cli.Count(len(blocked), "node"), p.Action, blocked[0].Name, blocked[0].Obstacle)
}

// Print writes the nodes, what would be lost, and the lines of other findings.
func (p Preview) Print(w io.Writer, findings []string) error {
	var b strings.Builder
	fmt.Fprintf(&b, "To %s: %s, %d at a time.\n", p.Action, cli.Count(len(p.Nodes), "node"), min(p.MaxConcurrent, len(p.Nodes)))
	if p.LimitedBy != "" {
		fmt.Fprintf(&b, "The agents allow no more: they have %s. The chart's drain.maxConcurrent sets that.\n", p.LimitedBy)
	}
	fmt.Fprintln(&b)
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tGROUP\tAGENT")
	for _, n := range p.Nodes {
		agent := "ready"
		if n.Obstacle != "" {
			agent = "cannot: " + n.Obstacle
		} else if n.RolledBy != "" {
			agent += ", but rolled within the hour by " + n.RolledBy
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", n.Name, cmp.Or(n.Group, "-"), cli.Escape(agent))
	}
	_ = table.Flush() // a Builder takes every write
	p.printOrders(&b)
	for _, halt := range p.Halts {
		fmt.Fprintf(&b, "\nHALTED: %s\n", cli.Escape(halt.String()))
	}
	for _, line := range request.LossLines(p.Losses, p.request) {
		fmt.Fprintln(&b, cli.Escape(line))
	}
	if len(findings) > 0 {
		fmt.Fprintln(&b, "\nWhat might block the roll, or be hurt by it:")
	}
	for _, line := range findings {
		fmt.Fprintln(&b, line)
	}
	if p.Unchecked != "" {
		fmt.Fprintf(&b, "\nSome checks could not run: %s\n", cli.Escape(p.Unchecked))
	}
	_, err := fmt.Fprintln(w, b.String())
	return err
}

func (p Preview) printOrders(w io.Writer) {
	var orders []request.Order
	nodes := map[request.Order]int{}
	for _, n := range p.Nodes {
		if nodes[n.Order]++; nodes[n.Order] == 1 && n.Order != (request.Order{}) {
			orders = append(orders, n.Order)
		}
	}
	for _, order := range orders {
		fmt.Fprintf(w, "\nFor %s, %s.\n", cli.Count(nodes[order], "node"), cli.Escape(order.String()))
	}
}
