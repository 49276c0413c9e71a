package top

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// Print writes the summary as a table.
func (s *Summary) Print(out io.Writer) error {
	width := cli.TerminalWidth(out)
	_, err := fmt.Fprintln(out, strings.Join(screen{width: width, color: width > 0 && wantsColor()}.summaryTable(s), "\n"))
	return err
}

func (s screen) summaryTable(summary *Summary) []string {
	groupTitle, groupWidth := "", 0
	if summary.By != Ungrouped {
		groupTitle = strings.ToUpper(string(summary.By))
		groupWidth = len(groupTitle)
		for _, r := range summary.Containers {
			groupWidth = max(groupWidth, len(cli.Escape(r.Group)))
		}
	}
	cells := func(group, pods string) string {
		if groupWidth == 0 {
			return fmt.Sprintf(" %7s", pods)
		}
		return fmt.Sprintf("  %-*s %7s", groupWidth, group, pods)
	}
	all := make([]row, len(summary.Containers))
	for i, r := range summary.Containers {
		all[i] = r.row
		all[i].extra = cells(cmp.Or(cli.Escape(r.Group), unknown), fmt.Sprintf("%d/%d", r.Verdicts[r.Verdict], r.Pods))
	}
	lines := s.wrap("", fmt.Sprintf("%s  the cluster  %s", summary.Time.Local().Format("15:04:05"), counts(all)))
	for _, note := range summary.Notes() {
		lines = append(lines, s.wrap("", note)...)
	}
	return s.appendRows(lines, cells(groupTitle, "PODS"), all)
}

// Notes names the nodes that did not answer, in one line for each cause.
func (s *Summary) Notes() (notes []string) {
	nodes := map[string][]string{}
	for _, u := range s.Unanswered {
		nodes[u.Cause] = append(nodes[u.Cause], u.Node)
	}
	for _, cause := range slices.Sorted(maps.Keys(nodes)) {
		notes = append(notes, "The pods on "+strings.Join(nodes[cause], ", ")+" are left out: "+cause)
	}
	return notes
}
