package departure

import (
	"time"
)

const (
	// MachineStaysAfter is how long past its deadline a machine must live to count as staying.
	MachineStaysAfter = 5 * time.Minute
	// SlotlessWithin is how near a hard deadline must be to need no fleet slot.
	SlotlessWithin = 15 * time.Minute
	// shortestShutdown is the least time in which evicting beats letting systemd stop the pods.
	shortestShutdown = 30 * time.Second
	// bootTime is how long after a boot a new sentinel file is taken for the work of a start-up script.
	bootTime = 15 * time.Minute
	// cureTime is how long a node must stay healthy after a reboot for a condition, before it may have another.
	cureTime = 24 * time.Hour
	// clockSlack is how far behind the clock of someone who writes a request may be.
	clockSlack = time.Hour
)

// Policy is the operator's choices.
type Policy struct {
	OnSpot, OnRebalance, OnMaintenance, OnASG, OnShutdown, OnExpiry, OnUnhealthy Action
	// RebalanceChosen is set if OnRebalance is not the default, which does not apply on Karpenter's nodes.
	RebalanceChosen bool

	MaintenanceLead time.Duration
	RebalanceTTL    time.Duration
	RebalanceMinAge time.Duration
	DrainTimeout    time.Duration
	ASGDeadline     time.Duration
	ASGHook         string
	// WaitForJobs and ReadyTimeout apply to automatic drains. A request has its own.
	WaitForJobs, ReadyTimeout time.Duration

	AllowControlPlane bool
	Window            Window
}

// Facts is what is known at one moment.
type Facts struct {
	Now time.Time
	// Readings lacks the sources that have not answered yet.
	Readings map[Source]Reading
	Machine
	NodeUID      string
	ControlPlane bool
	Karpenter    bool
	// ManagedGroup is set on a node of an EKS managed node group.
	ManagedGroup bool
	Ready        bool
	// Unreadable is set while the Node holds a record that this release cannot read.
	Unreadable bool
}

// Machine is what is known of the host and its group.
type Machine struct {
	// InstanceID is empty until the metadata has been read and found to be this Node's.
	InstanceID string
	// KubeletStopsPods is set if the kubelet's graceful shutdown is known to be on.
	KubeletStopsPods bool

	BootID string
	Booted time.Time
	// Born is the earlier of the instance's launch and the Node's creation.
	Born time.Time
	Hook Hook
	// ShutdownLimit is how long the cloud lets a shutdown take before it cuts the power. Zero means no limit.
	ShutdownLimit time.Duration
	// NoGroup is set if no cloud can replace the machine, and NoBus if the agent is not to use D-Bus.
	NoGroup, NoBus bool
}

// demand is what one notice asks for.
type demand struct {
	Notice
	action Action
	// from and until bound the time in which the notice is in force. A zero until is open.
	from, until time.Time
	deadline    time.Time
	// staysUntil is as in Plan.
	staysUntil time.Time
	// over is set if an event other than time has ended the notice.
	over      bool
	voluntary bool
	// returns is set if the machine will stop and come back.
	returns  bool
	slotless bool
	// rebooted is set on a demand for a reboot once there has been one.
	rebooted bool
	limited  string
}

func (d *demand) limit(action Action, why string) {
	if d.action.exceeds(action) {
		d.action, d.limited = action, why
	}
}

func (d demand) automatic() bool { return d.voluntary && d.Source != Requested }

func (d demand) lapsed(now time.Time) bool {
	return d.over || !d.until.IsZero() && !now.Before(d.until)
}

// demand is the table of notices: one row per source, then the limits that hold for all.
func (p Policy) demand(n Notice, f Facts) demand {
	d := demand{Notice: n, from: n.Seen}
	rebooted := n.BootID != "" && f.BootID != "" && n.BootID != f.BootID
	switch n.Source {
	case Spot:
		p.spot(&d, rebooted)
	case Rebalance:
		p.rebalance(&d, f)
	case Maintenance:
		p.maintenance(&d, f, rebooted)
	case ASG:
		p.asg(&d, f)
	case Shutdown:
		p.shutdown(&d, f, rebooted)
	case Expiry:
		d.action, d.voluntary, d.from = p.OnExpiry, true, n.At
	case Requested:
		requested(&d)
	case Sentinel:
		d.action, d.voluntary = Reboot, true
	case Unhealthy:
		d.action, d.voluntary = p.OnUnhealthy, true
	case Surplus:
		d.action, d.voluntary = Replace, true
	}
	if d.action == Reboot {
		d.rebooted, d.over = rebooted, rebooted && f.Ready
	}
	p.applyLimits(&d, f)
	return d
}

func (p Policy) spot(d *demand, rebooted bool) {
	d.action, d.deadline = p.OnSpot, d.At
	switch d.Impact {
	case Suspends:
		d.limit(Cordon, "a hibernated machine resumes its pods")
		d.returns = true
	case Stops:
		d.limit(Drain, "a stopped machine comes back")
		d.returns = true
	}
	// The host's clock may be wrong, but a notice that has just appeared is fresh.
	latest := d.Seen.Add(max(d.Warning, d.LongestWarning))
	if d.At.IsZero() || d.At.After(latest) || !d.Found && !d.At.After(d.Seen) {
		d.deadline = d.Seen.Add(d.Warning)
	}
	d.until = d.deadline.Add(MachineStaysAfter)
	d.over = d.returns && rebooted
}

func (p Policy) rebalance(d *demand, f Facts) {
	d.action, d.voluntary = p.OnRebalance, true
	raised := d.Seen
	if d.Found && !d.At.IsZero() && d.At.Before(raised) {
		raised = d.At
	}
	d.until = raised.Add(p.RebalanceTTL)
	if f.Karpenter && !p.RebalanceChosen {
		d.action = Ignore
	}
	// A replacement often comes from the same pool, and is flagged within minutes.
	if d.action >= Drain && d.Seen.Sub(f.Born) < p.RebalanceMinAge {
		d.limit(Mark, "the node is younger than --rebalance-min-age")
	}
}

func (p Policy) maintenance(d *demand, f Facts, rebooted bool) {
	if d.Impact == Suspends {
		return // a pause of seconds harms the pods less than a drain would
	}
	d.action, d.returns = p.OnMaintenance, true
	d.deadline, d.over = d.At, f.Booted.After(d.At)
	if d.At.IsZero() {
		d.deadline, d.over = d.Seen.Add(d.Warning), rebooted
	}
	d.from = Later(d.Seen, d.deadline.Add(-p.MaintenanceLead))
}

func (p Policy) shutdown(d *demand, f Facts, rebooted bool) {
	d.action, d.returns, d.over = p.OnShutdown, true, rebooted
	d.slotless = true // the host goes down whether or not the fleet can spare it
	within := time.Duration(d.Within)
	if f.ShutdownLimit > 0 {
		within = min(within, f.ShutdownLimit)
	}
	d.deadline = d.Seen.Add(within)
	if d.Kind == KubeletHandles {
		d.limit(Cordon, leftToKubelet)
	} else if within < shortestShutdown {
		d.limit(Cordon, "logind allows under 30s (InhibitDelayMaxSec)")
	}
}

func requested(d *demand) {
	d.action, d.voluntary = Drain, true
	for _, action := range []Action{Replace, Reboot} {
		if d.Kind == action.String() {
			d.action = action
		}
	}
	if d.Within > 0 {
		d.deadline = d.Seen.Add(time.Duration(d.Within))
		if d.Kind == Retire.String() {
			d.action, d.until = Retire, d.deadline.Add(MachineStaysAfter)
		} else if d.DeadlineSpent {
			d.deadline = time.Time{} // the machine stays, so a pod that comes later has all the time that it needs
		}
	}
}

const (
	onControlPlane = "this is a control-plane node (see --allow-control-plane)"
	leftToKubelet  = "the kubelet's graceful shutdown stops the pods"
)

// Refusal says why a request to replace or reboot the node would be refused, or is empty.
func (p Policy) Refusal(action Action, f Facts) string {
	switch {
	case f.ControlPlane && !p.AllowControlPlane:
		return onControlPlane
	case action == Replace && f.Karpenter:
		return "Karpenter replaces its own nodes"
	case action == Replace && f.NoGroup:
		return "only an instance in an AWS Auto Scaling group can be replaced (see --imds-endpoint)"
	case action == Reboot && f.NoBus:
		return "the agent does not use D-Bus (see the chart's systemd.enabled)"
	}
	return ""
}

func (p Policy) applyLimits(d *demand, f Facts) {
	if why := p.Refusal(d.action, f); why != "" && d.Source == Requested {
		d.limit(Ignore, why)
	}
	if f.ControlPlane && !p.AllowControlPlane {
		if d.voluntary {
			d.limit(Ignore, onControlPlane)
		}
		d.limit(Drain, onControlPlane)
	}
	if f.Karpenter && d.action != Reboot {
		if d.action == Replace && d.voluntary {
			d.limit(Mark, "Karpenter replaces its own nodes")
		}
		d.limit(Drain, "Karpenter removes its own nodes")
	}
	if d.ShutsDown && f.KubeletStopsPods {
		d.limit(Cordon, leftToKubelet)
	}
	if f.Unreadable && d.automatic() {
		d.action = Ignore
	}
	if d.action == Retire && !f.Now.Before(d.deadline.Add(MachineStaysAfter)) {
		d.limit(Drain, "the machine has outlived its deadline")
	}
}

// sticky notices stay in force when their source stops showing them. A termination with a time can be called off.
func (n Notice) sticky(r *Record) bool {
	if n.Source == Requested || n.Source == Sentinel || n.Source == Unhealthy {
		return r.Irreversible() && (r.Cause == n.Source || r.Rebooted && n.BootID != r.BootID)
	}
	return n.Source == Spot || n.Source == Rebalance || n.Source == ASG && n.Impact == Terminates && n.At.IsZero()
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Earliest returns the earliest of the times that are set, or zero if none is.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
