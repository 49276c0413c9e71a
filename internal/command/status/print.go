package status

import (
	"fmt"
	"slices"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// Lines shows the result of a query to a person. On a screen it fits the width, and leaves out the nodes that do not fit the height.
func (f Fleet) Lines(query Query, screen cli.Screen) (lines []string) {
	if query.Name == "" {
		lines = slices.Concat(screen.Wrap("", f.totals(query)), screen.Wrap("", f.verdict()))
	}
	for _, headline := range f.headlines() {
		lines = append(lines, screen.Wrap("", headline)...)
	}
	if len(f.Nodes) > 0 && screen.Width == 0 {
		lines = paragraphs(lines, f.table())
	}
	switch {
	case query.Name != "":
		// There are two rows if a new Node has taken the name of a deleted one.
		for _, n := range f.Nodes {
			lines = paragraphs(lines, n.detail(screen, f.Time))
		}
	case screen.Width > 0:
		lines = f.overview(lines, screen)
	}
	return lines
}

// Notes say what could not be read.
func (f Fleet) Notes() []string {
	return slices.DeleteFunc([]string{f.Incomplete, f.PauseUnknown, f.PodsUnknown}, func(note string) bool { return note == "" })
}

func paragraphs(first, second []string) []string {
	if len(first) == 0 || len(second) == 0 {
		return slices.Concat(first, second)
	}
	return slices.Concat(first, []string{""}, second)
}

func (f Fleet) totals(query Query) string {
	text := cli.Count(len(f.Nodes)-f.Totals[Deleted], "node")
	if query.Selector != "" {
		text += " with " + query.Selector
	}
	if live := f.Totals.list(Attention, Leaving, Waiting, InService); live != "" {
		text += ": " + live
	}
	if n := f.Totals[Deleted]; n > 0 {
		text += fmt.Sprintf("; %d deleted", n)
	}
	return text
}

func (t Totals) list(states ...State) string {
	var parts []string
	for _, state := range states {
		if t[state] > 0 {
			parts = append(parts, state.counted(t[state]))
		}
	}
	return joined(parts...)
}
