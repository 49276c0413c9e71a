package history

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
)

// page escapes all that it prints, because any agent can write any record.
type page struct{ *bufio.Writer }

func (p page) line(format string, args ...any) {
	fmt.Fprintln(p, cli.Escape(fmt.Sprintf(format, args...)))
}

// table aligns rows, and shows an empty cell as a dash.
func (p page) table(rows [][]string) {
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(cli.Escape(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // the page keeps the error
}

// Print writes the answer for a person.
func (r *Result) Print(w io.Writer) error {
	p := page{bufio.NewWriter(w)}
	switch q := r.query; {
	case len(r.Departures) == 0:
		r.printNoMatch(p)
	case q.Pod.Name != "" || q.Node != "" && q.Workload.Name == "":
		r.printTimelines(p)
	case q.aboutPods():
		r.printWorkload(p)
	default:
		r.printOverview(p)
	}
	return p.Flush()
}

func (r *Result) printNoMatch(p page) {
	q := r.query
	var about []string
	asked := [][2]string{{"pod", q.Pod.String()}, {"workload", q.Workload.String()}, {"namespace", q.Namespace}, {"node", q.Node}}
	for _, part := range asked {
		if part[1] != "" {
			about = append(about, part[0]+" "+part[1])
		}
	}
	text := "No departure is recorded"
	if len(about) > 0 {
		text += " for " + strings.Join(about, " and ")
	}
	if !q.Since.IsZero() {
		text += " since " + moment(q.Since)
	}
	p.line("%s.", text)
	if r.Replaces != "" {
		p.line("It began as the replacement of %s, whose story is in: nodesteward history --pod %[1]s", r.Replaces)
	}
	r.printCoverage(p)
	if len(r.similar) > 0 {
		slices.Sort(r.similar)
		p.line("Did you mean %s?", strings.Join(r.similar, " or "))
	}
}

func (r *Result) printCoverage(p page) {
	c := r.Coverage
	if len(r.Unreadable) > 0 {
		p.line("This answer may miss what is in %s that cannot be read.", cli.Count(len(r.Unreadable), "record"))
	} else if c.Records == 0 {
		p.line("The history is empty. Agents keep each departure for 7 days, unless --history-ttl says otherwise.")
	}
	if c.Records == 0 {
		return
	}
	p.line("The history has %s, and goes back to %s (%s ago).",
		cli.Count(c.Records, "record"), moment(c.Oldest), span(r.Time.Sub(c.Oldest)))
	if !c.DrainsWholeSince.IsZero() {
		p.line("It is near its limit of %d drains, so some from before %s may be missing.", history.MaxDrains, moment(c.DrainsWholeSince))
	}
	if !c.OthersWholeSince.IsZero() && !r.query.aboutPods() {
		p.line("It is near its limit of %d departures without a drain, so some from before %s may be missing.",
			history.MaxBrief, moment(c.OthersWholeSince))
	}
	if c.OmittingPods > 0 && r.query.aboutPods() {
		p.line("Some pods are not named in %s.", cli.Count(c.OmittingPods, "record"))
	}
}

func (r *Result) printOverview(p page) {
	printDamage(p, r.harmful())
	shown := r.Departures
	if r.query.Since.IsZero() {
		shown = shown[:min(len(shown), maxRows)]
	}
	rows := [][]string{{"TIME (UTC)", "NODE", "TYPE", "ZONE", "CAUSE", "ACTION", "OUTCOME", "PODS", "DAMAGE"}}
	for _, d := range shown {
		action := d.Action
		if action == departure.Ignore.String() {
			action = ""
		}
		rows = append(rows, []string{
			d.began().UTC().Format(time.DateTime), d.Node, d.Instance.Type,
			d.Instance.Zone, d.causeCell(d.Cause), action, d.outcome(), d.podCounts(), harmCell(d.Harm),
		})
	}
	p.table(rows)
	if more := len(r.Departures) - len(shown); more > 0 {
		p.line("and %d earlier, which --since lists", more)
	}

	rows = [][]string{{"CAUSE", "DEPARTURES", "DRAINS", "PODS STOPPED", "GRACE CUT", "OVERRIDDEN"}}
	for _, t := range r.Totals.ByCause {
		rows = append(rows, append([]string{string(t.Cause)}, numbers(t.Departures, t.Drains, t.Stopped, t.GraceCut, t.Overridden)...))
	}
	p.line("")
	p.table(rows)

	rows = [][]string{{"TYPE", "ZONE", "DEPARTURES", "SPOT NOTICES", "REBALANCE NOTICES"}}
	for _, t := range r.Totals.ByInstance {
		rows = append(rows, append([]string{t.Type, t.Zone}, numbers(t.Departures, t.Spot, t.Rebalance)...))
	}
	p.line("")
	p.table(rows)
	p.line("")
	r.printCoverage(p)
}

func (r *Result) printWorkload(p page) {
	printDamage(p, r.datedDamage())
	rows := [][]string{slices.Concat([]string{"SIGNALLED (UTC)", "POD", "NODE", "CAUSE"}, fateHeader)}
	for _, d := range r.Departures {
		for _, pod := range slices.Backward(inOrder(d.Pods)) {
			rows = append(rows, slices.Concat(
				[]string{
					format(pod.Signalled, time.DateTime), pod.Namespace + "/" + pod.Name, d.Node, d.causeCell(cmp.Or(pod.Cause, d.Cause)),
				}, d.fate(&pod)))
		}
	}
	p.table(rows)
	p.line("")
	r.printCoverage(p)
}

// causeCell adds who ran or asked for the drain.
func (d Departure) causeCell(cause departure.Source) string {
	who := d.DrainedBy()
	if cause == departure.Requested {
		who = d.AskedBy
	}
	who = departure.ShortUser(who)
	if cause == departure.Requested && d.Roll != "" {
		who = strings.TrimSuffix("roll "+d.Roll+", "+who, ", ")
	}
	if who == "" {
		return string(cause)
	}
	return fmt.Sprintf("%s (%s)", cause, who)
}

// inOrder puts the pods that never left last.
func inOrder(pods []history.Pod) []history.Pod {
	never := time.Unix(1<<40, 0)
	return slices.SortedStableFunc(slices.Values(pods), func(a, b history.Pod) int {
		return cmp.Or(a.Left(), never).Compare(cmp.Or(b.Left(), never))
	})
}

var fateHeader = []string{"GRACE", "GONE", "REPLACEMENT READY", "NOTE"}

// fate is the cells under fateHeader.
func (d Departure) fate(p *history.Pod) []string {
	var grace, gone, replaced string
	if !p.Signalled.IsZero() {
		grace = fmt.Sprintf("%ds", p.GraceGiven)
		if p.GraceGiven < p.GraceAsked {
			grace += fmt.Sprintf(" of %ds", p.GraceAsked)
		}
		gone = "not seen"
	}
	if !p.Gone.IsZero() {
		gone = relative(p.Gone, p.Signalled)
	}
	if !p.Replacement.Ready.IsZero() {
		replaced = relative(p.Replacement.Ready, p.Signalled)
	} else if p.Replaceable() && !p.Left().IsZero() {
		replaced = "not seen"
	}
	var notes []string
	switch {
	case p.How == history.Overridden:
		notes = append(notes, p.Override())
	case p.How == history.Observed:
		notes = append(notes, "seen stopping")
	case p.How == history.Earlier:
		notes = append(notes, "already stopping")
	case p.How == history.Completed:
		notes = append(notes, "completed")
	case p.How == "" && p.Gone.IsZero() && !d.Ended.IsZero() && !d.Unfinished:
		notes = append(notes, "stayed")
	case p.How == "":
		notes = append(notes, "no signal recorded")
	}
	if p.Killed() {
		notes = append(notes, "killed")
	}
	if !p.PromisedUntil.IsZero() {
		notes = append(notes, "promise broken")
	}
	return []string{grace, gone, replaced, strings.Join(notes, ", ")}
}

// relative gives t by its distance from the signal, if there was one.
func relative(t, signalled time.Time) string {
	switch {
	case signalled.IsZero():
		return "at " + format(t, time.TimeOnly)
	case t.After(signalled):
		return "after " + span(t.Sub(signalled))
	}
	return "before the signal"
}

func (d Departure) outcome() string {
	switch {
	case d.Unfinished && d.Outcome != "":
		return string(d.Outcome) + " (record unfinished)"
	case d.Unfinished:
		return "unknown (record unfinished)"
	case d.Outcome != "":
		return string(d.Outcome)
	case d.Action == departure.Mark.String():
		return "marked"
	case d.Action == departure.Cordon.String():
		return "cordoned"
	}
	return "not started"
}

func (d Departure) podCounts() string {
	c := d.Counts
	if d.DrainStarted.IsZero() {
		return ""
	}
	text := fmt.Sprintf("%d stopped", c.Stopped)
	if c.Stopped < c.Pods {
		text = fmt.Sprintf("%d of %d stopped", c.Stopped, c.Pods)
	}
	for _, part := range []struct {
		count int
		what  string
	}{{c.GraceCut, "with grace cut"}, {c.Overridden, "overridden"}, {c.PromisesBroken, "with a promise broken"}} {
		if part.count > 0 {
			text += fmt.Sprintf(", %d %s", part.count, part.what)
		}
	}
	return text
}

func numbers(values ...int) (cells []string) {
	for _, value := range values {
		cells = append(cells, strconv.Itoa(value))
	}
	return cells
}

func format(t time.Time, layout string) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(layout)
}

func moment(t time.Time) string { return format(t, time.DateTime+" MST") }

// span is as exact as a person needs it to be.
func span(d time.Duration) string {
	switch {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", max(d, 100*time.Millisecond).Seconds())
	case d < time.Hour:
		return cli.FormatDuration(d.Round(time.Second))
	case d < 48*time.Hour:
		return cli.FormatDuration(d.Round(time.Minute))
	}
	return fmt.Sprintf("%dd%dh", int(d.Hours())/24, int(d.Hours())%24)
}
