// Package top shows container reports as a table, worst first, and turns their suggestions into a patch.
package top

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
)

// screen is where a table goes. A size of 0 is no limit.
type screen struct {
	width, height int
	color         bool
	// filtered is set if the report may be empty because of a filter.
	filtered bool
}

type row struct {
	cgroup.ContainerReport
	pod  podName
	name string
	// extra is the cells of any columns between the name and the figures.
	extra string
	// limit is the cgroup whose quota applies: the container's own, or its pod's.
	limit      cgroup.CPU
	imbalanced bool
	// used and gcShare are nil if they are not known.
	used, gcShare *float64
}

func rows(report *cgroup.Report) []row {
	var all []row
	for _, pod := range report.Pods {
		for _, c := range pod.Containers {
			r := row{
				ContainerReport: c, pod: podName{pod.Namespace, pod.Name},
				name: displayName(pod.Namespace, pod.Name, c.Name), imbalanced: pod.SidecarImbalance,
			}
			if c.CPU != nil {
				r.limit, r.used = *c.CPU, c.CPU.UsedCores
			}
			if c.SharesPodLimit && pod.CPU != nil {
				r.limit = *pod.CPU
			}
			if c.GC != nil {
				r.gcShare = c.GC.CPURatio
			}
			all = append(all, r)
		}
	}
	slices.SortFunc(all, worseFirst)
	return all
}

func displayName(parts ...string) string {
	return cli.Escape(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/"))
}

func worseFirst(a, b row) int {
	return cmp.Or(
		b.Verdict.Compare(a.Verdict),
		cmp.Compare(rounded(b.limit.ThrottledRatio), rounded(a.limit.ThrottledRatio)),
		cmp.Compare(rounded(b.gcShare), rounded(a.gcShare)),
		strings.Compare(a.name, b.name),
	)
}

// rounded is a share in tenths, so that rows do not swap places over noise.
func rounded(share *float64) float64 {
	if share == nil {
		return -1
	}
	return math.Round(*share * 10)
}

// table returns the lines that show a report. None is wider than the screen, if that has 64 columns.
func (s screen) table(source string, report *cgroup.Report) []string {
	all := rows(report)
	lines := s.wrap("", fmt.Sprintf("%s  %s  %s", report.Time.Local().Format("15:04:05"), source, counts(all)))
	for _, note := range notes(report) {
		lines = append(lines, s.wrap("", note)...)
	}
	if len(all) == 0 && s.filtered {
		return append(lines, "No container here matches.")
	}
	if len(all) == 0 {
		return append(lines, s.wrap("", "No containers here. On a plain host, --all shows every cgroup that has a CPU quota.")...)
	}
	return s.appendRows(lines, "", all)
}

// appendRows adds the titles and the rows, as far as the screen has room.
func (s screen) appendRows(lines []string, extraTitles string, all []row) []string {
	const minBar = len("THROTTLED") - len("100% ")
	barWidth, nameWidth := 10, len("CONTAINER")
	for _, r := range all {
		nameWidth = max(nameWidth, len([]rune(r.name)))
	}
	if s.width > 0 {
		figuresWidth := 49 + len(extraTitles) // all but the name and the two bars
		// The bars get the room that the names leave, and none if that is too little to read.
		barWidth = min(10, (s.width-figuresWidth-nameWidth)/2)
		if barWidth < minBar {
			barWidth, nameWidth = 0, max(len("CONTAINER"), min(nameWidth, s.width-figuresWidth-minBar))
		}
	}
	line := func(name, extra, used, limit, throttled, active, gc, verdict string) string {
		return fmt.Sprintf("%-*s%s %6s %6s  %-*s %6s  %-*s  %s",
			nameWidth, name, extra, used, limit, max(barWidth, minBar)+5, throttled, active, barWidth+5, gc, verdict)
	}
	lines = append(lines, "", s.styled("1", line("CONTAINER", extraTitles, "CPU", "LIMIT", "THROTTLED", "ACTIVE", "GC", "VERDICT")))
	for i, r := range all {
		block := []string{line(cli.Shorten(r.name, nameWidth), r.extra, cores(r.used), cores(r.limit.LimitCores),
			bar(r.limit.ThrottledRatio, barWidth), percent(r.limit.ActiveRatio), bar(r.gcShare, barWidth), s.verdict(r))}
		for _, advice := range s.advice(r) {
			block = append(block, s.styled("2", advice))
		}
		if room := s.height - len(lines) - 1; s.height > 0 && len(block) > room {
			if room > 0 {
				lines, i = append(lines, block[:room]...), i+1
			}
			return append(lines, fmt.Sprintf("… and %d more", len(all)-i))
		}
		lines = append(lines, block...)
	}
	return lines
}

func counts(all []row) string {
	counted := map[cgroup.Verdict]int{}
	for _, r := range all {
		counted[r.Verdict]++
	}
	text := fmt.Sprintf("containers: %d", len(all))
	for _, verdict := range []cgroup.Verdict{cgroup.MemoryRisk, cgroup.GCDominated, cgroup.Throttled, cgroup.Starved} {
		if counted[verdict] > 0 {
			text += fmt.Sprintf(", %s: %d", verdict, counted[verdict])
		}
	}
	return text
}

func notes(report *cgroup.Report) (notes []string) {
	if report.GCUnavailable != "" {
		notes = append(notes, "No GC figures: "+report.GCUnavailable)
	}
	if len(report.CapsHit) > 0 {
		notes = append(notes, "Some figures are left out: there are too many "+strings.Join(report.CapsHit, " and "))
	}
	if report.ReadErrors > 0 {
		notes = append(notes, fmt.Sprintf("Failed reads: %d. The first: %s", report.ReadErrors, report.FirstError))
	}
	return notes
}

func (s screen) advice(r row) []string {
	if r.Remedy == "" || r.Verdict == cgroup.Bursty {
		return nil
	}
	text := r.Remedy
	if r.imbalanced && r.Verdict.Compare(cgroup.GCDominated) >= 0 {
		text += ". A sidecar runs free beside it."
	}
	return s.wrap("  ↳ ", text)
}

func (s screen) verdict(r row) string {
	switch r.Verdict {
	case "":
		if r.CPU == nil {
			return "unobserved"
		}
		return "measuring"
	case cgroup.OK:
		return s.styled("32", "ok")
	case cgroup.Starved, cgroup.Throttled:
		return s.styled("33", string(r.Verdict))
	case cgroup.GCDominated, cgroup.MemoryRisk:
		return s.styled("1;31", string(r.Verdict))
	}
	return cli.Shorten(cli.Escape(string(r.Verdict)), len(cgroup.GCDominated))
}
