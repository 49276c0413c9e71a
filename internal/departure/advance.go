package departure

import (
	"maps"
	"time"
)

// Change is something that makes the results of some steps out of date. The table in package drain says of which.
type Change int

// The changes. Each is one bit.
const (
	// NewDemand is a plan that asks for more, or for another reason.
	NewDemand Change = 1 << iota
	// NewTargetState is a further state to which the group takes the instance.
	NewTargetState
	// NewBoot is the end of a reboot.
	NewBoot
	// NewRun is each start of a run, as after a restart of the agent.
	NewRun
)

// advance carries the record's progress over to a new plan.
func (d *decision) advance(plan Plan) {
	r := d.record
	backUp := d.hasRebooted() && !plan.Rebooted
	plan.Cordon = plan.Cordon || r.staysCordonedFor(plan)

	switch {
	case r.isDrainedBefore(plan) && !backUp:
		// What the earlier drain has evicted must be back too, before the next node starts.
		carried := r.Progress.Carried()
		d.close()
		r.Progress.Workloads, r.Progress.CarriedSince = carried.Workloads, carried.Since
	case r.endsBefore(plan, backUp):
		d.close()
	case r.Action < Drain && plan.Action != r.Action:
		r.Started, r.Progress = d.Now, Progress{}
	case r.Action >= Drain && plan.TargetState != r.TargetState:
		r.Progress.reopen(NewDemand | NewTargetState)
	case r.Action >= Drain && r.asksLessThan(plan):
		r.Progress.reopen(NewDemand)
	}
	if backUp && r.Progress.Rebooting != "" {
		r.Progress.Rebooting = ""
		r.Progress.Changes |= NewBoot
	}
	if r.NodeUID != d.NodeUID {
		// A restarted kubelet has registered a new Node, on which nothing is done yet.
		r.NodeUID, r.OwnMarks = d.NodeUID, OwnMarks{}
		r.Progress = Progress{Announced: r.Progress.Announced, Reported: r.Progress.Reported}
	}
	r.Plan, r.BootID = plan, d.BootID
	if plan.Action >= Drain && !r.IsLeaving() {
		d.startUnlessItMustWait()
	}
}

func (d *decision) hasRebooted() bool { return d.record.Rebooted || d.record.BootID != d.BootID }

// isNewRequestToGoDown reports whether the plan replaces or reboots the node for a request that the record does not serve.
func (r *Record) isNewRequestToGoDown(plan Plan) bool {
	return plan.Request != "" && plan.Action.ReplacesOrReboots() && (r.Action != plan.Action || r.Request != plan.Request)
}

// isDrainedBefore reports whether such a request finds the node already draining.
func (r *Record) isDrainedBefore(plan Plan) bool {
	return r.isNewRequestToGoDown(plan) && r.IsLeaving() && !r.Irreversible()
}

// staysCordonedFor reports whether a node that was drained for another reason waits its turn to be replaced or rebooted.
func (r *Record) staysCordonedFor(plan Plan) bool {
	if r.isNewRequestToGoDown(plan) {
		return r.IsLeaving()
	}
	return plan.Request != "" && plan.Action.ReplacesOrReboots() && r.Cordon
}

// endsBefore reports whether the record's departure is over, so that the plan starts from nothing.
// It must then pass the window, the checks and the fleet's limit like any other.
func (r *Record) endsBefore(plan Plan, backUp bool) bool {
	if r.Action < Drain {
		return r.Action == Cordon && plan.Action < Cordon
	}
	return plan.Action < Drain ||
		r.Progress.Abandoned() ||
		plan.Automatic() && !r.Automatic() ||
		r.isDrainedBefore(plan) ||
		r.Action == Reboot && backUp && plan.Voluntary
}

// asksLessThan reports whether the plan asks for more than the record's, or for another reason, or gives a failed drain more time.
func (r *Record) asksLessThan(plan Plan) bool {
	return plan.Action.exceeds(r.Action) || plan.Cause != r.Cause || plan.Request != r.Request ||
		plan.Deadline.After(r.Deadline) && r.Progress.Outcome == Incomplete
}

// startUnlessItMustWait leaves it to the drain to wait for a slot.
func (d *decision) startUnlessItMustWait() {
	r := d.record
	slotless := r.Deadline.Add(-SlotlessWithin)
	d.askAgainAt(slotless)
	switch {
	case !r.NeedsSlot, !r.Deadline.IsZero() && !d.Now.Before(slotless):
		r.Progress.Leave(d.Now)
	case r.WindowClosed:
		r.Progress.WaitFor(ForWindow)
	}
}

// close moves an ended drain into the past.
func (d *decision) close() {
	r := d.record
	last := Summary{
		Action: r.Action, Cause: r.Cause, Request: r.Request,
		Outcome: r.Progress.Outcome, Reason: r.Progress.Reason, Ended: d.Now,
	}
	if last.Outcome == "" {
		last.Outcome, last.Reason = Cancelled, "its notice no longer applies"
	}
	if last.Outcome == Drained {
		d.past.Failures = 0
	}
	d.past.Last = last
	r.Started, r.Progress = d.Now, Progress{}
}

// Abandoned reports whether the drain has ended itself: it gave up, or its roll was halted before its turn.
func (p *Progress) Abandoned() bool { return p.Outcome == GaveUp || p.Outcome == Cancelled }

// Leave ends the waiting: the next write of the Node marks it.
func (p *Progress) Leave(now time.Time) {
	p.WaitFor("")
	p.Leaving = now
}

// WaitFor notes a wait that does not count towards --drain-timeout.
func (p *Progress) WaitFor(wait Wait) {
	p.Waiting, p.Trying, p.GiveUpAt, p.Blockers = wait, time.Time{}, time.Time{}, nil
}

// reopen lets a drain go on that had ended, and try again the steps that failed.
func (p *Progress) reopen(change Change) {
	p.Outcome, p.Reason, p.Finished = "", "", time.Time{}
	p.Trying, p.GiveUpAt = time.Time{}, time.Time{}
	maps.DeleteFunc(p.Steps, func(_ Step, result StepResult) bool { return result.State != Done })
	p.Changes |= change
}
