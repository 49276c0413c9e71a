package history

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/history"
)

// maxDamage is how many lines of damage come before a table or a timeline.
const maxDamage = 10

// damageLines names the workloads that came to harm, and the pods that were still there when their machine went.
func (d Departure) damageLines() (lines []string) {
	for _, p := range d.Pods {
		if p.How == "" && p.Gone.IsZero() && d.Unfinished && d.nodeGone {
			lines = append(lines, fmt.Sprintf("Pod %s/%s had got no signal when the record of its deleted Node stops", p.Namespace, p.Name))
		}
	}
	for _, damage := range d.Damage {
		lines = append(lines, damage.String())
	}
	return lines
}

// damageTo keeps the damage to the workloads of these pods.
func damageTo(pods []history.Pod, all []history.Damage) []history.Damage {
	return slices.DeleteFunc(slices.Clone(all), func(d history.Damage) bool {
		return !slices.ContainsFunc(pods, func(p history.Pod) bool { return d.IsOf(&p) })
	})
}

// printDamage leads an answer. It prints nothing if there was none.
func printDamage(p page, lines []string) {
	for _, line := range lines[:min(len(lines), maxDamage)] {
		p.line("DAMAGE: %s.", line)
	}
	if more := len(lines) - maxDamage; more > 0 {
		p.line("DAMAGE: and %d more, which -o json has.", more)
	}
	if len(lines) > 0 {
		p.line("")
	}
}

// datedDamage is that of all departures, the latest first.
func (r *Result) datedDamage() (lines []string) {
	for _, d := range r.Departures {
		for _, line := range d.damageLines() {
			lines = append(lines, fmt.Sprintf("%s, on %s: %s", format(d.began(), time.DateTime), d.Node, line))
		}
	}
	return lines
}

func harmCell(h history.Harm) string {
	var parts []string
	add := func(count int, noun, what string) {
		if count > 0 {
			parts = append(parts, cli.Count(count, noun)+" "+what)
		}
	}
	add(h.Dark, "workload", "dark")
	add(h.JobsFailed, "Job", "failed")
	add(h.Lost, "pod", "lost")
	add(h.Killed, "pod", "killed")
	add(h.Short, "workload", "short")
	return strings.Join(parts, ", ")
}

// harmful has a line for each departure that did more than leave workloads short.
func (r *Result) harmful() (lines []string) {
	for _, d := range r.Departures {
		if d.Harm != (history.Harm{Short: d.Harm.Short}) {
			lines = append(lines, fmt.Sprintf("%s, on %s: %s", format(d.began(), time.DateTime), d.Node, harmCell(d.Harm)))
		}
	}
	return lines
}
