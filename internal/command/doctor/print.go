package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/command/cli"
)

// shownPerFault keeps a fault that a whole fleet shares from burying the others.
const shownPerFault = 10

// String is the finding on one line that is safe for a terminal.
func (f Finding) String() string {
	return cli.Escape(fmt.Sprintf("%s: %s %s. %s", f.Severity, f.Object, strings.TrimSuffix(f.Problem, "."), f.Remedy))
}

// Print writes the report for a person: each question with its findings, then a summary.
func (r Report) Print(w io.Writer) error {
	var b strings.Builder
	for _, question := range []string{agentWorks, podsLeave, podsReturn, nodesCome} {
		fmt.Fprintln(&b, question)
		results := filter(r.Checks, func(c Result) bool { return c.Question == question })
		for _, c := range results {
			printFindings(&b, filter(r.Findings, func(f Finding) bool { return f.Check == c.Name }))
		}
		printUnanswered(&b, results, NotRun, "NOT RUN")
		printUnanswered(&b, results, Skipped, "skipped")
		if passed := filter(results, func(c Result) bool { return c.Status == Passed }); len(passed) > 0 {
			fmt.Fprintf(&b, "  ok       %d of %d checks\n", len(passed), len(results))
		}
		fmt.Fprintln(&b)
	}
	fmt.Fprintf(&b, "%s, %s", plural(r.count(Serious), "serious finding"), plural(r.count(Warning), "warning"))
	if n := len(r.withStatus(NotRun)); n > 0 {
		fmt.Fprintf(&b, "; %s could not run", plural(n, "check"))
	}
	_, err := fmt.Fprintln(w, b.String()+".")
	return err
}

// printFindings gives a remedy once for all the findings that share it.
func printFindings(b *strings.Builder, findings []Finding) {
	type fault struct {
		severity Severity
		remedy   string
	}
	var order []fault
	shared := map[fault][]Finding{}
	for _, f := range findings {
		key := fault{f.Severity, f.Remedy}
		if shared[key] == nil {
			order = append(order, key)
		}
		shared[key] = append(shared[key], f)
	}
	for _, key := range order {
		all := shared[key]
		label := string(key.severity)
		if key.severity == Serious {
			label = strings.ToUpper(label)
		}
		for _, f := range all[:min(len(all), shownPerFault)] {
			fmt.Fprintf(b, "  %s  %s [%s]\n", label, cli.Escape(f.Object.String()+" "+f.Problem), f.Check)
		}
		if more := len(all) - shownPerFault; more > 0 {
			fmt.Fprintf(b, "  %s  and %d more; -o json lists them all [%s]\n", label, more, all[0].Check)
		}
		fmt.Fprintf(b, "           > %s\n", cli.Escape(key.remedy))
	}
}

// printUnanswered gives each reason once, with the checks that it stopped.
func printUnanswered(b *strings.Builder, results []Result, status Status, label string) {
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
		fmt.Fprintf(b, "  %s  %s [%s]\n", label, cli.Escape(reason), strings.Join(names[reason], ", "))
	}
}
