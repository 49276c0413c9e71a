package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// shownPerRemedy keeps a fault that many workloads have from burying the others.
const shownPerRemedy = 5

// indent is as wide as a label with its margins.
const indent = "           "

// String is the finding on one line that is safe for a terminal.
func (f Finding) String() string {
	return cli.Escape(fmt.Sprintf("%s: %s %s. %s", f.Severity, f.Object, strings.TrimSuffix(f.Problem, "."), f.Remedy))
}

// Lines is the report for a person: each question with its findings, then a summary.
// With all, every object has a line of its own.
func (r Report) Lines(screen cli.Screen, all bool) []string {
	p := printer{screen: screen, limit: shownPerRemedy}
	faults := r.Faults
	if all {
		faults, p.limit = nil, len(r.Findings)
		for _, f := range r.Findings {
			faults = append(faults, merge([]Finding{f}, nil)...)
		}
	}
	for _, question := range []string{agentWorks, podsLeave, podsReturn, nodesCome, othersWait} {
		p.add("", question)
		results := filter(r.Checks, func(c Result) bool { return c.Question == question })
		for _, c := range results {
			p.faults(filter(faults, func(f Fault) bool { return f.Check == c.Name }))
		}
		p.unanswered(results, NotRun, "NOT RUN")
		p.unanswered(results, Skipped, "skipped")
		if passed := filter(results, func(c Result) bool { return c.Status == Passed }); len(passed) > 0 {
			p.labelled("ok", fmt.Sprintf("%d of %d checks", len(passed), len(results)))
		}
		p.add("", "")
	}
	summary := cli.Count(r.count(Serious), "serious finding") + ", " + cli.Count(r.count(Warning), "warning")
	if len(r.Accepted) > 0 {
		summary += fmt.Sprintf(", %d accepted", len(r.Accepted))
	}
	if n := len(r.withStatus(NotRun)); n > 0 {
		summary += "; " + cli.Count(n, "check") + " could not run"
	}
	p.worst(r.Faults)
	if p.abridged {
		p.add("", "With --all, every node and workload is named.")
	}
	p.add("", summary+".")
	return p.lines
}

// FindingLines is only the findings of Lines.
func (r Report) FindingLines(screen cli.Screen) []string {
	p := printer{screen: screen, limit: shownPerRemedy}
	p.faults(slices.Clone(r.Faults))
	return p.lines
}

type printer struct {
	screen cli.Screen
	limit  int
	lines  []string
	// abridged is set once an object has gone unnamed.
	abridged bool
}

func (p *printer) add(prefix, text string) { p.lines = append(p.lines, p.screen.Wrap(prefix, text)...) }

func (p *printer) labelled(label, text string) { p.add(fmt.Sprintf("  %-9s", label), text) }

// worst comes last, where it stays on the screen.
func (p *printer) worst(faults []Fault) {
	const shown = 3
	if len(faults) <= 1 {
		return
	}
	p.add("", "Fix first:")
	for i, f := range faults[:min(len(faults), shown)] {
		subject := f.Objects[0].String()
		if len(f.Objects) > 1 {
			subject = cli.Count(len(f.Objects), "node")
		}
		p.add(fmt.Sprintf("  %d. ", i+1), fmt.Sprintf("%s [%s]", subject, f.Check))
	}
	p.add("", "")
}

// faults gives a remedy once for all the faults that share it.
func (p *printer) faults(faults []Fault) {
	for len(faults) > 0 {
		first := faults[0]
		alike := func(f Fault) bool { return f.Severity == first.Severity && f.Remedy == first.Remedy }
		label := string(first.Severity)
		if first.Severity == Serious {
			label = strings.ToUpper(label)
		}
		same := filter(faults, alike)
		for _, f := range same[:min(len(same), p.limit)] {
			p.fault(label, f)
		}
		if more := len(same) - p.limit; more > 0 {
			p.labelled(label, fmt.Sprintf("and %d more [%s]", more, first.Check))
			p.abridged = true
		}
		p.add(indent+"> ", first.Remedy)
		faults = slices.DeleteFunc(faults, alike)
	}
}

func (p *printer) fault(label string, f Fault) {
	first, others := f.Objects[0], len(f.Objects)-1
	if others == 0 {
		p.labelled(label, fmt.Sprintf("%s %s [%s]", first, f.Problem, f.Check))
		return
	}
	nodes := cli.Count(len(f.Objects), "node")
	if len(f.Groups) > 0 {
		nodes += " (" + some(f.Groups) + ")"
	}
	if f.varies {
		p.labelled(label, fmt.Sprintf("%s share a fault. For example, %s %s [%s]", nodes, first.Name, f.Problem, f.Check))
	} else {
		p.labelled(label, fmt.Sprintf("Each of %s %s [%s]", nodes, f.Problem, f.Check))
	}
	var names []string
	for _, o := range f.Objects {
		names = append(names, o.Name)
	}
	p.add(indent, "on "+some(names))
	p.abridged = p.abridged || len(names) > someShown
}

// unanswered gives each reason once, with the checks that it stopped.
func (p *printer) unanswered(results []Result, status Status, label string) {
	var reasons []string
	names := map[string][]string{}
	for _, c := range results {
		if c.Status != status {
			continue
		}
		if !slices.Contains(reasons, c.Reason) {
			reasons = append(reasons, c.Reason)
		}
		names[c.Reason] = append(names[c.Reason], c.Name)
	}
	for _, reason := range reasons {
		p.labelled(label, reason+" ["+strings.Join(names[reason], ", ")+"]")
	}
}
