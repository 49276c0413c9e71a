package departure

import (
	"cmp"
	"slices"
	"time"
)

// Decide returns the state that should follow the old one, and the time at which to ask again
// if no fact changes before. It does no I/O and leaves its arguments as they are.
func (p Policy) Decide(old State, f Facts) (next State, again time.Time) {
	next = old.Clone()
	d := decision{Policy: p, Facts: f, record: next.Record, past: &next.Past}
	if d.record == nil {
		d.record = &Record{Started: f.Now, NodeUID: f.NodeUID}
	}
	d.Hook = d.Hook.merge(d.record.Hook)
	d.record.Hook = d.Hook
	// The window opens and closes on whole minutes, and someone may set the wall clock.
	d.again = f.Now.Truncate(time.Minute).Add(time.Minute)

	if d.record.Progress.Rebooting != "" && d.record.BootID != f.BootID {
		d.past.RebootedInto = f.BootID
		if slices.ContainsFunc(d.record.Notices, func(n Notice) bool { return n.Source == Unhealthy }) {
			d.past.RebootedUnhealthy = f.Now
		}
	}
	d.forgetEarlierMachine()
	demands := d.inForce()
	d.forgetRemovedRequests()
	d.advance(d.plan(demands))
	d.record.Notices = nil
	for _, demand := range demands {
		d.record.Notices = append(d.record.Notices, demand.Notice)
	}

	next.Record = d.record
	if d.record.Action == Ignore && d.record.ToUndo.Nothing() {
		next.Record = nil
	}
	return next, d.again
}

// decision is one call of Decide. Its record and past are copies, changed in place.
type decision struct {
	Policy
	Facts
	record *Record
	past   *Past
	again  time.Time
}

func (d *decision) askAgainAt(times ...time.Time) {
	for _, t := range times {
		if t.After(d.Now) {
			d.again = Earliest(d.again, t)
		}
	}
}

// notices merges the record's notices with the sources' readings, the most pressing source first.
// A source that has not answered withdraws nothing.
func (d *decision) notices() (merged []Notice) {
	for _, source := range Sources() {
		reading, answered := d.Readings[source]
		for _, held := range d.record.Notices {
			if held.Source != source {
				continue
			}
			i := slices.IndexFunc(reading.Notices, func(n Notice) bool { return n.ID == held.ID })
			if i >= 0 {
				held = held.updatedTo(reading.Notices[i])
			}
			if i >= 0 || !answered || reading.Partial || held.sticky(d.record) {
				merged = append(merged, held)
			}
		}
		for _, n := range reading.Notices {
			if !d.record.Holds(source, n.ID) && !slices.Contains(d.past.Spent, n.Key()) {
				n.BootID = cmp.Or(n.BootID, d.BootID)
				merged = append(merged, n)
			}
		}
	}
	// A newer release's source never answers here.
	for _, held := range d.record.Notices {
		if !slices.Contains(Sources(), held.Source) {
			merged = append(merged, held)
		}
	}
	return merged
}

// updatedTo takes all that the source says now, and keeps when the notice came into force.
func (n Notice) updatedTo(current Notice) Notice {
	current.Seen, current.BootID, current.Found = n.Seen, n.BootID, n.Found
	current.DeadlineSpent = n.DeadlineSpent && n.Within == current.Within
	return current
}

// forgetRemovedRequests lets a request that is made again with the same ID start a new drain.
func (d *decision) forgetRemovedRequests() {
	reading, answered := d.Readings[Requested]
	d.past.Spent = slices.DeleteFunc(d.past.Spent, func(key string) bool {
		return answered && isRequestKey(key) &&
			!slices.ContainsFunc(reading.Notices, func(n Notice) bool { return n.Key() == key })
	})
}

// demandOf adds what depends on the record to the policy's demand.
func (d *decision) demandOf(n Notice) demand {
	r := d.record
	if n.Source == Requested && n.Within > 0 && r.Request == n.ID && !r.Progress.Finished.IsZero() {
		ends := n.Seen.Add(time.Duration(n.Within))
		d.askAgainAt(ends)
		n.DeadlineSpent = n.DeadlineSpent || !d.Now.Before(ends)
	}
	if slices.Contains(Sources(), n.Source) {
		demand := d.demand(n, d.Facts)
		underWay := r.Action == Reboot && r.Cause == Unhealthy && r.Holds(n.Source, n.ID)
		if n.Source == Unhealthy && demand.action == Reboot && !underWay && n.At.Before(d.past.RebootedUnhealthy.Add(cureTime)) {
			demand.limit(Mark, "a reboot has not cured it")
			demand.rebooted, demand.over = false, false
		}
		return demand
	}
	// Only the record says what a newer release's notice asks for. It lasts until its deadline, or for one drain.
	unknown := demand{Notice: n, from: n.Seen}
	if r.Cause == n.Source {
		unknown.action, unknown.voluntary, unknown.slotless = r.Action, r.Voluntary, !r.NeedsSlot
		unknown.deadline, unknown.from = r.Deadline, Later(n.Seen, r.Since)
	} else {
		unknown.action, unknown.deadline = min(r.Action, Drain), n.At
	}
	unknown.until = Later(unknown.deadline, n.At).Add(MachineStaysAfter)
	if unknown.deadline.IsZero() {
		unknown.until = Later(n.Seen, r.Progress.Leaving).Add(d.DrainTimeout + MachineStaysAfter)
	}
	d.applyLimits(&unknown, d.Facts)
	return unknown
}

// inForce returns the demands that apply now, and notes in the past those that have run their course.
func (d *decision) inForce() (demands []demand) {
	gaveUp := d.record.Progress.Abandoned()
	if gaveUp && d.record.Automatic() {
		d.past.backOff(d.Now)
	}
	for _, n := range d.notices() {
		demand := d.demandOf(n)
		held := d.record.Holds(n.Source, n.ID)
		d.askAgainAt(demand.from, demand.until)
		switch {
		case demand.lapsed(d.Now) && !(held && d.extends(demand)),
			held && gaveUp && demand.action >= Drain && (n.Source == Rebalance || n.Source == Requested):
			// Every shutdown has the same ID, and logind forgets it with the boot.
			// A request stays on the Node, and a boot may have fulfilled it before any agent saw it.
			// A condition that outlasts its reboot still marks the node.
			if held && n.Source != Shutdown && n.Source != Unhealthy || n.Source == Requested {
				d.past.spend(n)
			}
		case n.Source == Sentinel && !held && d.outlivedReboot(n):
		case n.Source == Requested && demand.action == Ignore:
			d.refuse(n, demand.limited)
		case !held && n.expired(d.Now):
			d.refuse(n, "the request expired at "+n.Expires.Format(time.RFC3339)+", before an agent took it up")
		case demand.automatic() && demand.action >= Drain && d.Now.Before(d.past.RetryAt):
			d.askAgainAt(d.past.RetryAt)
		case demand.action > Ignore && (!d.Now.Before(demand.from) || held && demand.from.Equal(n.Seen)):
			demands = append(demands, demand)
		}
	}
	return demands
}

func (d *decision) refuse(request Notice, why string) {
	d.past.spend(request)
	d.past.Last = Summary{Cause: Requested, Request: request.ID, Outcome: Refused, Reason: why, Ended: d.Now}
}

// outlivedReboot reports whether a sentinel file is from before this boot, or was written again while the host
// came up from the agent's own reboot. Another reboot would end the same way.
func (d *decision) outlivedReboot(n Notice) bool {
	return n.At.Before(d.Booted) || d.past.RebootedInto == d.BootID && d.BootID != "" && n.At.Before(d.Booted.Add(bootTime))
}

// extends reports whether a drain under way keeps a rebalance in force past its time.
// Undoing a half-finished drain would waste the disruption, so only --drain-timeout ends it.
func (d *decision) extends(demand demand) bool {
	r := d.record
	return demand.Source == Rebalance && demand.action >= Drain && r.HasBegun() && r.Progress.Outcome != GaveUp &&
		(r.Progress.Finished.IsZero() || r.Action == Replace)
}

// plan adds the demands up: the strongest action, and the earliest deadline of those that evict.
func (d *decision) plan(demands []demand) (plan Plan) {
	if d.record.Action == Reboot && d.record.Irreversible() && !d.hasRebooted() {
		// The shutdown is the reboot that the agent has asked for.
		demands = slices.DeleteFunc(slices.Clone(demands), func(d demand) bool { return d.Source == Shutdown })
	}
	// Once the kubelet is being stopped, a shutdown is the end that was asked for.
	returns := slices.ContainsFunc(demands, func(d demand) bool { return d.returns }) &&
		(d.record.Action != Retire || !d.record.ToUndo.Kubelet)
	drainsAnyway := slices.ContainsFunc(demands, func(d demand) bool { return d.action >= Drain && !d.automatic() })
	mustDrain := slices.ContainsFunc(demands, func(d demand) bool { return d.action >= Drain && !d.voluntary })
	voluntary, slotted, windowed := true, true, true
	for _, demand := range demands {
		if demand.voluntary && returns {
			demand.limit(Drain, "the machine will stop and come back")
		}
		if demand.automatic() && drainsAnyway || demand.voluntary && demand.action.ReplacesOrReboots() && mustDrain {
			demand.limit(Drain, "another notice is already draining the node")
		}
		if demand.action.exceeds(plan.Action) {
			plan.Action, plan.Cause, plan.Limited = demand.action, demand.Source, demand.limited
		}
		if demand.Source == ASG && demand.Impact != SetsAside {
			plan.Terminating, plan.TargetState = true, demand.Kind
		}
		plan.Cordon = plan.Cordon || plan.Terminating || demand.action == Cordon
		if demand.action < Drain {
			continue
		}
		if Earliest(plan.Deadline, demand.deadline) != plan.Deadline && !slices.ContainsFunc(demands, demand.supersededBy) {
			plan.Deadline, plan.Since = demand.deadline, demand.from
		}
		if demand.action == Retire {
			plan.RestartAt = Earliest(plan.RestartAt, demand.deadline.Add(MachineStaysAfter))
		}
		if demand.Source == Requested {
			plan.Request, plan.IgnorePromises, plan.NoSurge = demand.ID, demand.IgnorePromises, demand.NoSurge
			plan.Options = demand.Options
		} else if demand.automatic() && plan.Request == "" {
			plan.WaitForJobs = Duration(d.WaitForJobs)
		}
		plan.Rebooted = plan.Rebooted || demand.rebooted
		plan.Abrupt = plan.Abrupt || demand.Source == Spot || demand.Source == Shutdown
		voluntary = voluntary && demand.voluntary
		slotted = slotted && !demand.slotless
		windowed = windowed && demand.automatic() && demand.Source != Surplus
	}
	if plan.Action >= Drain {
		plan.Voluntary, plan.NeedsSlot, plan.StaysUntil = voluntary, slotted, staysUntil(demands)
		plan.WindowClosed = windowed && !d.Window.Open(d.Now) && !(d.record.HasBegun() && d.record.Automatic())
	}
	d.askAgainAt(plan.RestartAt)
	return plan
}

// staysUntil is zero if any demand has a deadline, or may end the machine at any moment.
func staysUntil(demands []demand) (until time.Time) {
	for _, d := range demands {
		if d.action >= Drain && d.staysUntil.IsZero() && !(d.voluntary && d.deadline.IsZero()) {
			return time.Time{}
		}
		if d.action >= Drain {
			until = Earliest(until, d.staysUntil)
		}
	}
	return until
}

// supersededBy reports whether this demand's deadline had passed when another came with one of its own.
func (d demand) supersededBy(other demand) bool {
	return other.action >= Drain && other.deadline.After(d.deadline) && other.from.After(d.deadline)
}
