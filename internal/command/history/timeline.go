package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
)

// printTimelines puts the latest last, where it stays on the screen.
func (r *Result) printTimelines(p page) {
	shown := r.Departures[:min(len(r.Departures), maxTimelines)]
	if more := len(r.Departures) - len(shown); more > 0 {
		p.line("These are the latest %d of %d departures. -o json has all of them.", len(shown), len(r.Departures))
		p.line("")
	}
	first := true
	separate := func() {
		if !first {
			fmt.Fprint(p, "\n---\n\n")
		}
		first = false
	}
	for _, d := range slices.Backward(shown) {
		if r.query.Pod.Name == "" {
			separate()
			d.printNode(p, r.Time)
			continue
		}
		for _, pod := range inOrder(d.Pods) {
			separate()
			d.printPod(p, &pod, r.Time)
		}
	}
}

func (d Departure) printPod(p page, pod *history.Pod, now time.Time) {
	var damage []string
	for _, suffered := range damageTo([]history.Pod{*pod}, d.Damage) {
		damage = append(damage, suffered.String())
	}
	printDamage(p, damage)
	for _, sentence := range []string{
		d.whyItStopped(pod), graceSentence(pod), jobSentence(pod), d.replacementSentence(pod), d.unfinishedSentence(now),
	} {
		if sentence != "" {
			p.line("%s", sentence)
		}
	}
	p.line("")
	workload := "none"
	if w := pod.Workload; w.Name != "" {
		workload = w.Kind + " " + pod.Namespace + "/" + w.Name
	}
	p.table(append([][]string{{"Workload:", workload}}, d.facts()...))
	p.line("")
	// Of the node's steps, only those that failed bear on one pod.
	steps := slices.DeleteFunc(slices.Clone(d.Steps), func(s history.Step) bool { return s.State != departure.Failed })
	printEvents(p, slices.Concat(d.startEvents(), podEvents(pod), d.endEvents(steps)))
}

func (d Departure) printNode(p page, now time.Time) {
	printDamage(p, d.damageLines())
	p.line("%s", d.whyItLeft())
	if sentence := d.unfinishedSentence(now); sentence != "" {
		p.line("%s", sentence)
	}
	p.line("")
	p.table(d.facts())
	p.line("")
	printEvents(p, slices.Concat(d.startEvents(), d.endEvents(d.Steps)))

	if len(d.Pods) > 0 {
		rows := [][]string{slices.Concat([]string{"SIGNALLED", "POD", "WORKLOAD"}, fateHeader)}
		for _, pod := range inOrder(d.Pods) {
			rows = append(rows, slices.Concat([]string{
				format(pod.Signalled, time.TimeOnly), pod.Namespace + "/" + pod.Name, pod.Workload.String(),
			}, d.fate(&pod)))
		}
		p.line("")
		p.table(rows)
	}
	if omitted := d.Counts.Omitted; omitted > 0 && len(d.Pods) > 0 {
		p.line("")
		p.line("The record does not name %s more. One that would be over %d KiB names those that were hurt first.",
			cli.Count(omitted, "pod"), history.MaxSize>>10)
	} else if omitted > 0 {
		p.line("")
		p.line("The record names none of its %s. An older release, or one with --history-ttl=0, keeps only their number.",
			cli.Count(omitted, "pod"))
	}
}

func (d Departure) whyItLeft() string {
	what := "was due to drain"
	switch {
	case d.Outcome == departure.Refused:
		return fmt.Sprintf("Node %s refused a request at %s.", d.Node, moment(d.began()))
	case d.DrainedBy() != "":
		return fmt.Sprintf("Node %s began to drain at %s. It was drained by %s.", d.Node, moment(d.began()), d.DrainedBy())
	case !d.DrainStarted.IsZero():
		what = "began to drain"
	case d.Action == departure.Mark.String():
		what = "was marked"
	case d.Action == departure.Cordon.String():
		what = "was cordoned"
	}
	return fmt.Sprintf("Node %s %s at %s because of %s.", d.Node, what, moment(d.began()), d.Because(d.Cause))
}

func (d Departure) facts() [][]string {
	i := d.Instance
	var instance []string
	for _, part := range []string{i.ID, i.Type, i.LifeCycle, i.Zone} {
		if part != "" {
			instance = append(instance, part)
		}
	}
	if i.Group != "" {
		instance = append(instance, "group "+i.Group)
	}
	outcome := d.outcome()
	if d.Reason != "" {
		outcome += ": " + d.Reason
	}
	rows := [][]string{{"Node:", d.Node}, {"Instance:", strings.Join(instance, ", ")}, {"Outcome:", outcome}}
	if counts := d.podCounts(); counts != "" {
		rows = append(rows, []string{"All pods:", counts})
	}
	return rows
}

func (d Departure) whyItStopped(p *history.Pod) string {
	pod := "Pod " + p.Namespace + "/" + p.Name
	drain := fmt.Sprintf("node %s was drained for %s", d.Node, d.Because(cmp.Or(p.Cause, d.Cause)))
	unknown := " The agent has no record of evicting it."
	if who := cmp.Or(p.AskedBy, d.DrainedBy()); d.Cause == departure.OtherTool {
		drain, unknown = fmt.Sprintf("node %s was drained by %s", d.Node, who), ""
	} else if who != "" {
		unknown = " Its eviction was asked for by " + who + "."
	}
	var held string
	if p.HeldBy != "" {
		held = " What held it: " + p.HeldBy + "."
	}
	switch {
	case p.How == history.Evicted:
		return fmt.Sprintf("%s was evicted at %s, because %s.", pod, moment(p.Signalled), drain)
	case p.How == history.Overridden:
		return fmt.Sprintf("%s was deleted at %s, because %s.", pod, moment(p.Signalled), drain)
	case p.How == history.Observed:
		return fmt.Sprintf("%s began to stop at %s, while %s.%s", pod, moment(p.Signalled), drain, unknown)
	case p.How == history.Earlier:
		return fmt.Sprintf("%s began to stop at %s, before %s.", pod, moment(p.Signalled), drain)
	case p.How == history.Completed:
		return fmt.Sprintf("%s ran to its end while %s.", pod, drain)
	case !p.Gone.IsZero():
		return fmt.Sprintf("%s was gone by %s, while %s.%s%s", pod, moment(p.Gone), drain, unknown, held)
	case !d.Ended.IsZero() && d.Unfinished:
		return fmt.Sprintf("%s had to leave, because %s. No signal was recorded before the machine or its agent stopped.%s",
			pod, drain, held)
	case !d.Ended.IsZero():
		return fmt.Sprintf("%s was not stopped when %s at %s.%s", pod, drain, moment(d.began()), held)
	}
	return fmt.Sprintf("%s had to leave, because %s. By %s it had not been signalled.%s", pod, drain, moment(d.Updated), held)
}

func graceSentence(p *history.Pod) string {
	if p.Signalled.IsZero() {
		return ""
	}
	text := fmt.Sprintf("It got its full grace period of %ds", p.GraceGiven)
	if p.GraceGiven < p.GraceAsked {
		text = fmt.Sprintf("It got %ds of its %ds grace period", p.GraceGiven, p.GraceAsked)
		if (p.How == history.Evicted || p.How == history.Overridden) && p.Cause != departure.OtherTool {
			text += ", as no more fitted before the deadline"
		}
	}
	switch took := span(p.Gone.Sub(p.Signalled)); {
	case p.Killed() && p.GraceCut():
		text += fmt.Sprintf(", and was killed after %s, with exit code %d.", took, p.ExitCode)
	case p.Killed():
		text = fmt.Sprintf("It was killed after %s, with exit code %d. Its grace period was %ds.", took, p.ExitCode, p.GraceGiven)
	case p.Gone.IsZero():
		text += ", and was not seen gone."
	default:
		text += ", and was gone after " + took + "."
	}
	if p.BudgetOverridden() {
		text += " Its disruption budget was overridden."
	} else if p.How == history.Overridden {
		text += " It could not be evicted in time."
	}
	if !p.PromisedUntil.IsZero() {
		text += " It had been promised the node until " + moment(p.PromisedUntil) + "."
	}
	return text
}

func jobSentence(p *history.Pod) string {
	if p.JobFailure == "" {
		return ""
	}
	return "Its Job then failed for good: " + p.JobFailure + "."
}

func (d Departure) replacementSentence(p *history.Pod) string {
	r := p.Replacement
	switch {
	case !r.Ready.IsZero():
		text := strings.TrimSpace("Its replacement "+r.Name) + " was ready at " + moment(r.Ready)
		if p.Signalled.IsZero() {
			return text + "."
		} else if r.Ready.After(p.Signalled) {
			return text + ", " + span(r.Ready.Sub(p.Signalled)) + " after the signal."
		}
		return text + ", before the signal."
	case p.JobFailure != "", !p.Stopped() && (p.How != "" || p.Gone.IsZero()):
		return ""
	case p.Spare:
		return "Its workload had all its pods without it."
	case p.Workload.Name == "":
		return "It had no controller, so nothing replaced it."
	case p.Workload.Kind == "DaemonSet":
		return "A DaemonSet's pod is not replaced on another node."
	case !p.Replaceable():
		return "The agent cannot tell which pod replaces one of a " + p.Workload.Kind + "."
	case d.nodeGone:
		return "No replacement was seen ready before the node went."
	}
	return "No replacement has been seen ready. The agent looks for one for 10 minutes, if it lives that long."
}

func (d Departure) unfinishedSentence(now time.Time) string {
	// A live agent writes within seconds that its Node is gone.
	const settle = time.Minute
	switch written := "it was last written at " + moment(d.Updated); {
	case !d.Unfinished:
		return ""
	case !d.Ended.IsZero():
		return "The record was never finished: the machine or its agent stopped during the drain, and was back at " + moment(d.Ended) + "."
	case d.nodeGone && (d.NodeDeleted.IsZero() || now.Sub(d.Updated) > settle):
		return "The record was never finished: " + written + ", and the Node no longer exists."
	case !d.Deadline.IsZero() && now.Sub(d.Deadline) > departure.MachineStaysAfter:
		return "The record was never finished: " + written + ", and the deadline has passed."
	default:
		return "The record is unfinished: " + written + ". The drain is under way, or its agent has stopped."
	}
}

type event struct {
	at   time.Time
	text string
}

func printEvents(p page, events []event) {
	events = slices.DeleteFunc(events, func(e event) bool { return e.at.IsZero() })
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at.UnixMilli(), b.at.UnixMilli()) })
	for _, e := range events {
		p.line("%s  %s", moment(e.at), e.text)
	}
}

func (d Departure) startEvents() (events []event) {
	if who := d.DrainedBy(); who != "" {
		return []event{{d.DrainStarted, "First eviction by " + who}}
	}
	for _, n := range d.Notices {
		text := strings.TrimSpace("Notice: " + string(n.Source) + " " + n.Kind)
		if !n.At.IsZero() && n.Source != departure.Rebalance {
			text += ", due at " + moment(n.At)
		}
		if n.Detail != "" {
			text += " (" + n.Detail + ")"
		}
		events = append(events, event{n.Seen, text})
	}
	return append(events, event{d.DrainStarted, "Drain started"})
}

func (d Departure) endEvents(steps []history.Step) (events []event) {
	// The agent deletes its Node only once it has stopped the kubelet.
	deletedByAgent := slices.ContainsFunc(d.Steps, func(s history.Step) bool {
		return s.Name == departure.StepKubelet && s.State == departure.Done && !s.At.After(d.NodeDeleted)
	})
	for _, s := range steps {
		events = append(events, event{s.At, strings.TrimSuffix(fmt.Sprintf("Step %s %s: %s", s.Name, s.State, s.Reason), ": ")})
	}
	deleted := "Node deleted"
	if !deletedByAgent {
		deleted += " by someone else"
	}
	ended := "Back in service"
	switch {
	case d.Outcome == departure.Refused:
		ended = "Request refused"
	case d.Cause == departure.OtherTool && d.Reason != "":
		ended = "Drain ended: " + d.Reason
	case d.Cause == departure.OtherTool && !d.NodeDeleted.IsZero():
		ended = "Drain ended"
	case d.Next != "":
		ended = "Overtaken by " + history.Because(d.Next)
	case d.DrainStarted.IsZero() || !d.NodeDeleted.IsZero():
		ended = "The notice no longer applies"
	}
	events = append(events, event{d.NodeDeleted, deleted}, event{d.Finished, "Drain finished"}, event{d.Ended, ended})
	if d.Unfinished && d.Ended.IsZero() {
		events = append(events, event{d.Updated, "Last write of the record"})
	}
	inNotice := slices.ContainsFunc(d.Notices, func(n history.Notice) bool { return n.At.Equal(d.Deadline) })
	if !inNotice && !d.DrainStarted.IsZero() && (d.Ended.IsZero() || d.Deadline.Before(d.Ended)) {
		events = append(events, event{d.Deadline, "Deadline"})
	}
	return events
}

func podEvents(p *history.Pod) []event {
	signalled := "Pod seen stopping"
	switch p.How {
	case history.Evicted:
		signalled = "Pod evicted"
	case history.Overridden:
		signalled = "Pod deleted at its last safe moment"
	}
	signalled += fmt.Sprintf(", with %ds of grace", p.GraceGiven)
	if p.HeldBy != "" {
		signalled += "; held until then: " + p.HeldBy
	}
	replaced := strings.TrimSpace("Replacement "+p.Replacement.Name) + " ready"
	if p.Replacement.Node != "" {
		replaced += " on " + p.Replacement.Node
	}
	events := []event{{p.Surged, "Replacement asked for, while the pod still ran"}, {p.Replacement.Ready, replaced}}
	if p.SurgeFailed != "" {
		events = append(events, event{p.Signalled, "Wait for the replacement given up: " + p.SurgeFailed})
	}
	return append(events, event{p.Signalled, signalled}, event{p.Gone, "Pod seen gone"})
}
