// Package top shows container reports as a table, worst first.
package top

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/command/cli"
)

// screen is where a table goes. A size of 0 is no limit.
type screen struct {
	width, height int
	color         bool
}

type row struct {
	cgroup.ContainerReport
	name string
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
			parts := slices.DeleteFunc([]string{pod.Namespace, pod.Name, c.Name}, func(part string) bool { return part == "" })
			r := row{ContainerReport: c, name: cli.Escape(strings.Join(parts, "/")), imbalanced: pod.SidecarImbalance}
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
	slices.SortFunc(all, func(a, b row) int {
		return cmp.Or(
			b.Verdict.Compare(a.Verdict),
			cmp.Compare(rounded(b.limit.ThrottledRatio), rounded(a.limit.ThrottledRatio)),
			cmp.Compare(rounded(b.gcShare), rounded(a.gcShare)),
			strings.Compare(a.name, b.name),
		)
	})
	return all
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
	lines := s.wrap("", fmt.Sprintf("%s  %s  %s", report.Time.Local().Format("15:04:05"), source, summary(all)))
	for _, note := range notes(report) {
		lines = append(lines, s.wrap("", note)...)
	}
	if len(all) == 0 {
		return append(lines, s.wrap("", "No containers here. On a plain host, --all shows every cgroup that has a CPU quota.")...)
	}

	barWidth, nameWidth := 10, len("CONTAINER")
	for _, r := range all {
		nameWidth = max(nameWidth, len([]rune(r.name)))
	}
	if s.width > 0 {
		const figuresWidth = 49 // all but the name and the two bars
		barWidth = min(10, max(2, (s.width-figuresWidth-20)/2))
		nameWidth = max(len("CONTAINER"), min(nameWidth, s.width-figuresWidth-2*barWidth))
	}
	line := func(name, used, limit, throttled, active, gc, verdict string) string {
		return fmt.Sprintf("%-*s %6s %6s  %-*s %6s  %-*s  %s", nameWidth, name, used, limit, barWidth+5, throttled, active, barWidth+5, gc, verdict)
	}
	lines = append(lines, "", s.styled("1", line("CONTAINER", "CPU", "LIMIT", cli.Shorten("THROTTLED", barWidth+5), "ACTIVE", "GC", "VERDICT")))
	for i, r := range all {
		block := []string{line(cli.Shorten(r.name, nameWidth), cores(r.used), cores(r.limit.LimitCores),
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

func summary(all []row) string {
	counts := map[cgroup.Verdict]int{}
	for _, r := range all {
		counts[r.Verdict]++
	}
	text := fmt.Sprintf("containers: %d", len(all))
	for _, verdict := range []cgroup.Verdict{cgroup.MemoryRisk, cgroup.GCDominated, cgroup.Throttled} {
		if counts[verdict] > 0 {
			text += fmt.Sprintf(", %s: %d", verdict, counts[verdict])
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
	if r.Verdict.Compare(cgroup.Throttled) < 0 {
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
	case cgroup.Throttled:
		return s.styled("33", "throttled")
	case cgroup.GCDominated, cgroup.MemoryRisk:
		return s.styled("1;31", string(r.Verdict))
	}
	return cli.Shorten(cli.Escape(string(r.Verdict)), len(cgroup.GCDominated))
}
