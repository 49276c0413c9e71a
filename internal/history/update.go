package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// A departure whose plan keeps changing has more notices and steps than these. The record keeps the latest.
const (
	maxNotices = 8
	maxSteps   = 24
)

// stamp drops the digits that would only make a record larger.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// follow takes in the state of the departure. That state forgets a withdrawn notice and a repeated step, and the record does not.
func (r *Record) follow(d *departure.Record) {
	p := d.Progress
	if !r.endsInOwnTermination(d.Cause) {
		r.Action, r.Cause = d.Action.String(), d.Cause
	}
	if d.Cause == departure.Requested {
		r.AskedBy, r.Roll = d.By, ""
		if d.InRoll() {
			r.Roll = d.Request
		}
	}
	r.Started = stamp(d.Started)
	r.Deadline = cmp.Or(stamp(d.Deadline), r.Deadline)
	r.DrainStarted = departure.Earliest(r.DrainStarted, stamp(p.Leaving))
	r.Outcome, r.Reason, r.Finished = p.Outcome, p.Reason, stamp(p.Finished)
	r.Counts.Stopped = max(r.Counts.Stopped, p.Evicted+p.Overridden)
	r.Counts.Overridden = max(r.Counts.Overridden, p.Overridden)

	// The watch may show the Node's end only after the last write.
	if deletion := p.Steps[departure.StepDelete]; deletion.State == departure.Done && r.NodeDeleted.IsZero() {
		r.NodeDeleted = stamp(deletion.At)
	}

	var notices []Notice
	for _, n := range d.Notices {
		notices = append(notices, Notice{Source: n.Source, ID: n.ID, Kind: n.Kind, Detail: n.Detail, Seen: stamp(n.Seen), At: stamp(n.At)})
	}
	var steps []Step
	for name, result := range p.Steps {
		steps = append(steps, Step{name, result}) // its exact time keeps the quick ones in order
	}
	r.Notices, r.Steps = joinNotices(r.Notices, notices), joinSteps(r.Steps, steps)
}

// endsInOwnTermination reports whether a new cause is only the group's answer to the agent's own call to replace the machine.
func (r *Record) endsInOwnTermination(cause departure.Source) bool {
	emptied := slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Name == departure.StepEvict && s.State == departure.Done })
	return emptied && r.Action == departure.Replace.String() && (cause == departure.ASG || cause == departure.Shutdown)
}

// correctCause gives a replacement that was asked for its own cause. v0.2.0 stored the termination that followed as the cause.
func (r *Record) correctCause() {
	for _, n := range r.Notices {
		asked := Record{Action: n.Kind, Steps: r.Steps}
		if n.Source == departure.Requested && asked.endsInOwnTermination(r.Cause) {
			r.Action, r.Cause = n.Kind, n.Source
		}
	}
}

func joinNotices(older, newer []Notice) []Notice {
	return join(older, newer, maxNotices, func(a, b Notice) int {
		return cmp.Or(a.Seen.Compare(b.Seen), cmp.Compare(a.Source, b.Source), cmp.Compare(a.ID, b.ID))
	})
}

func joinSteps(older, newer []Step) []Step {
	return join(older, newer, maxSteps, func(a, b Step) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Name, b.Name)) })
}

// join returns the last items of both lists, in order. Of two that compare equal, it takes the newer.
func join[T any](older, newer []T, most int, compare func(a, b T) int) []T {
	all := slices.Concat(newer, older)
	slices.SortStableFunc(all, compare)
	all = slices.CompactFunc(all, func(a, b T) bool { return compare(a, b) == 0 })
	return all[max(len(all)-most, 0):]
}

// resume takes in what an earlier agent stored of the same departure, apart from its pods.
func (r *Record) resume(stored *Record) {
	r.Notices, r.Steps = joinNotices(stored.Notices, r.Notices), joinSteps(stored.Steps, r.Steps)
	if stored.endsInOwnTermination(r.Cause) {
		r.Action, r.Cause = stored.Action, stored.Cause
	}
	r.AskedBy, r.Roll = cmp.Or(r.AskedBy, stored.AskedBy), cmp.Or(r.Roll, stored.Roll)
	r.Instance = fillIn(stored.Instance, r.Instance)
	r.Deadline = cmp.Or(r.Deadline, stored.Deadline)
	r.DrainStarted = departure.Earliest(r.DrainStarted, stored.DrainStarted)
	r.NodeDeleted = departure.Earliest(r.NodeDeleted, stored.NodeDeleted)
	r.Counts = r.Counts.atLeast(stored.Counts)
}

// resume takes in what an earlier agent stored of the same pod. That agent saw things first, and knows what it sent.
func (p *Pod) resume(stored Pod) {
	if stored.How != "" && p.How != Evicted && p.How != Overridden {
		p.How, p.Signalled, p.Cause = stored.How, stored.Signalled, stored.Cause
		p.GraceGiven, p.PromisedUntil = stored.GraceGiven, stored.PromisedUntil
	}
	if p.Workload.UID == "" {
		p.Workload = stored.Workload
	}
	p.Surged, p.Gone = departure.Earliest(p.Surged, stored.Surged), departure.Earliest(p.Gone, stored.Gone)
	p.HeldBy, p.SurgeFailed = cmp.Or(p.HeldBy, stored.HeldBy), cmp.Or(p.SurgeFailed, stored.SurgeFailed)
	p.Unready, p.Replicas = stored.Unready, cmp.Or(p.Replicas, stored.Replicas)
	p.ExitCode, p.JobFailure = cmp.Or(p.ExitCode, stored.ExitCode), cmp.Or(p.JobFailure, stored.JobFailure)
	p.Replacement, p.AskedBy = cmp.Or(stored.Replacement, p.Replacement), cmp.Or(stored.AskedBy, p.AskedBy)
}

// count returns the counts of the pods that the record names. Pods that it does not name are still in the old counts.
func (r *Record) count() Counts {
	var c Counts
	for i := range r.Pods {
		p := &r.Pods[i]
		c.Stopped += oneIf(p.Stopped())
		c.GraceCut += oneIf(p.GraceCut())
		c.Overridden += oneIf(p.How == Overridden)
		c.PromisesBroken += oneIf(!p.PromisedUntil.IsZero())
	}
	c.Pods = len(r.Pods) + max(r.Counts.Stopped-c.Stopped, 0)
	return c.atLeast(r.Counts)
}

func (c Counts) atLeast(other Counts) Counts {
	return Counts{
		Pods: max(c.Pods, other.Pods), Stopped: max(c.Stopped, other.Stopped), GraceCut: max(c.GraceCut, other.GraceCut),
		Overridden: max(c.Overridden, other.Overridden), PromisesBroken: max(c.PromisesBroken, other.PromisesBroken),
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// fillIn completes one description of an instance from another.
func fillIn(a, b departure.Instance) departure.Instance {
	return departure.Instance{
		ID: cmp.Or(a.ID, b.ID), Type: cmp.Or(a.Type, b.Type), Region: cmp.Or(a.Region, b.Region), Zone: cmp.Or(a.Zone, b.Zone),
		LifeCycle: cmp.Or(a.LifeCycle, b.LifeCycle), Launched: cmp.Or(a.Launched, b.Launched), Group: cmp.Or(a.Group, b.Group),
	}
}

// labelled returns what a Node's labels say of its instance.
func labelled(n *corev1.Node, groupLabel string) departure.Instance {
	return node.FillFromLabels(departure.Instance{Group: node.Group(n, groupLabel)}, n.Labels)
}

// ReadDeparted returns the record in a deleted Node's "departed-" Lease, which names no pod.
// v0.1.0 left no other.
func ReadDeparted(lease *coordinationv1.Lease) (*Record, error) {
	stored, err := departure.Decode[departure.Record](lease.Annotations, departure.RecordAnnotation)
	if err != nil || stored == nil {
		return nil, unreadable(lease, cmp.Or(err, errNoRecord))
	}
	r := &Record{Node: cmp.Or(lease.Annotations[departure.NodeAnnotation], strings.TrimPrefix(lease.Name, departure.DepartedLeasePrefix))}
	r.follow(stored)
	r.correctCause()
	r.Instance = cmp.Or(departure.ReportIn(lease.Annotations).Instance, r.Instance)
	r.Updated = departure.Later(r.Started, r.Finished)
	for _, step := range r.Steps {
		r.Updated = departure.Later(r.Updated, step.At)
	}
	r.Counts.Pods = r.Counts.Stopped + stored.Progress.PodsLeft
	r.Counts.Omitted = r.Counts.Pods
	return r, nil
}
