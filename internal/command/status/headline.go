package status

import (
	"fmt"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

// mostOfAKind keeps many faults of one kind from pushing the others off the screen.
const mostOfAKind = 2

func count[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}

func (f Fleet) agentsDown() (names []string) {
	for i := range f.Nodes {
		if f.Nodes[i].AgentDown {
			names = append(names, f.Nodes[i].Name)
		}
	}
	return names
}

func (f Fleet) anyNode(has func(*Node) bool) bool {
	for i := range f.Nodes {
		if f.Nodes[i].Deleted.IsZero() && has(&f.Nodes[i]) {
			return true
		}
	}
	return false
}

// noAgentPods is how a cluster looks after its agents were removed.
func (f Fleet) noAgentPods() bool { return f.Pods != nil && f.Pods.Agents == 0 }

func (f Fleet) webhookDown() bool {
	return f.Pods != nil && f.Pods.Webhooks > 0 && f.Pods.WebhooksReady == 0
}

const paused, withProblem = "paused", "with a problem"

func (f Fleet) wrong() []string {
	wrong := []string{}
	add := func(n int, noun, what string) {
		if n > 0 {
			wrong = append(wrong, cli.Count(n, noun)+" "+what)
		}
	}
	note := func(applies bool, text string) {
		if applies {
			wrong = append(wrong, text)
		}
	}
	add(count(f.Rolls, func(r Roll) bool { return len(r.Failed) > 0 }), "roll", "halted")
	add(count(f.Rolls, func(r Roll) bool { return len(r.Failed) == 0 && r.Stuck != "" }), "roll", "stuck")
	add(len(f.Halts), "group", "halted")
	add(count(f.Awaited, func(a fleet.Awaited) bool { return f.Time.Sub(a.Since) > stuckAfter }), "node", "not back")
	add(len(f.agentsDown()), "agent", "down")
	note(f.noAgentPods(), "no agent pods")
	note(f.webhookDown(), "webhook down")
	note(len(f.Pauses) > 0, paused)
	add(f.Totals[Attention]-count(f.Nodes, func(n Node) bool { return n.AgentDown && len(n.Problems) == 1 }), "node", withProblem)
	return wrong
}

// verdict answers in one line whether anything is wrong.
func (f Fleet) verdict() string {
	switch {
	case len(f.Wrong) > 0:
		return "WRONG: " + strings.Join(f.Wrong, ", ")
	case len(f.Notes()) > 0:
		return "Nothing is wrong in what could be read."
	}
	return "Nothing is wrong."
}

// headlines has a sentence for each thing that concerns more than one node's row.
func (f Fleet) headlines() (lines []string) {
	for _, pause := range f.Pauses {
		lines = append(lines, describePause(pause, f.Time))
	}
	lines = append(lines, firstFew(f.Rolls, "rolls", func(r Roll) []string { return r.lines(f.Time) })...)
	lines = append(lines, firstFew(f.Halts, "halts", func(halt fleet.HaltedGroup) []string {
		return []string{fmt.Sprintf("HALTED until it recovers, or until nodesteward resume: %.300s", halt)}
	})...)
	lines = append(lines, firstFew(f.Awaited, "nodes that are away", func(a fleet.Awaited) []string {
		return []string{describeAwaited(a, f.Time)}
	})...)
	if down := f.agentsDown(); len(down) > 0 {
		lines = append(lines, fmt.Sprintf("AGENT DOWN on %s, such as %s, where a notice would go unanswered. See: nodesteward doctor",
			cli.Count(len(down), "node"), down[0]))
	}
	switch {
	case f.noAgentPods():
		lines = append(lines, "NO AGENT runs in a pod, so the nodes' reports may be old. See: nodesteward doctor")
	case f.webhookDown():
		lines = append(lines, fmt.Sprintf("WEBHOOK DOWN: none of its %s is ready, so other tools' drains do not surge.",
			cli.Count(f.Pods.Webhooks, "pod")))
	case f.Pods != nil && f.Pods.Webhooks == 0 && f.anyNode(func(n *Node) bool { return n.takesStamps }):
		lines = append(lines, "No webhook runs, so other tools' drains do not surge.")
	}
	return lines
}

func firstFew[T any](items []T, what string, describe func(T) []string) (lines []string) {
	for _, item := range items[:min(len(items), mostOfAKind)] {
		lines = append(lines, describe(item)...)
	}
	if more := len(items) - mostOfAKind; more > 0 {
		lines = append(lines, fmt.Sprintf("-o json has %d more %s.", more, what))
	}
	return lines
}
