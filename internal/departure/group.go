package departure

import "time"

// Hook is what is known of the lifecycle hook that --asg-hook names.
type Hook struct {
	// Missing is set if the group has no such hook, and Limit if it has. Neither is set until the cloud has answered.
	Missing bool     `json:"missing,omitempty"`
	Limit   Duration `json:"limit,omitzero"`
	// Timeout is how long the hook waits after a heartbeat.
	Timeout Duration `json:"timeout,omitzero"`
	// Failing is set if the agent may be unable to send heartbeats.
	Failing bool `json:"failing,omitempty"`
	// Deregisters is set if the group takes an instance out of load balancers before the hook holds it.
	Deregisters bool `json:"deregisters,omitempty"`
	// Expiry is set by the drain, in the record, while its heartbeats do not hold the hook.
	Expiry HookExpiry `json:"expiry,omitzero"`
}

// HookExpiry says when a hook lets the machine go, and since when the agent has known that.
type HookExpiry struct {
	At    time.Time `json:"at"`
	Since time.Time `json:"since"`
}

// Concerns reports whether the expiry is set, and came after the notice. Each notice has its own turn at the hook.
func (e HookExpiry) Concerns(n Notice) bool { return !e.At.IsZero() && !e.Since.Before(n.Seen) }

// merge adds what only the record knows: the expiry, and everything until the cloud has answered.
func (h Hook) merge(stored Hook) Hook {
	if !h.Missing && h.Limit == 0 {
		stored.Failing = h.Failing
		return stored
	}
	h.Expiry = stored.Expiry
	return h
}

// ManagedGroupWaits is the least that EKS's own hook gives the pods of a managed node group.
// That is on its deletion; a scale-in gives 15 minutes.
const ManagedGroupWaits = 5 * time.Minute

// asg is the policy for notices from the autoscaling group.
func (p Policy) asg(d *demand, f Facts) {
	d.action = p.OnASG
	if d.Impact != Terminates {
		d.limit(Drain, "the group keeps the instance")
		d.returns = d.Impact == Stops
	}
	if !d.At.IsZero() {
		d.deadline = d.At
		return
	}
	within := p.ASGDeadline
	if p.ASGHook != "" && !f.Hook.Missing {
		within = p.DrainTimeout
		if f.Hook.Limit > 0 {
			within = min(within, time.Duration(f.Hook.Limit))
		}
		// Without heartbeats, the hook could time out while the node waits its turn.
		// Out of its balancers, the node would keep pods that serve nobody.
		d.slotless = f.Hook.Failing || f.Hook.Deregisters
	}
	if within == 0 || d.Impact == SetsAside {
		// Someone else's hook may hold the instance for an hour, or nothing may hold it at all.
		d.limit(Drain, "no deadline is known without --asg-hook or --asg-deadline")
		d.slotless = true
		if f.ManagedGroup && d.Impact == Terminates && !d.Found {
			d.staysUntil = d.Seen.Add(ManagedGroupWaits)
		}
		return
	}
	d.deadline = d.Seen.Add(within)
	if expiry := f.Hook.Expiry; expiry.Concerns(d.Notice) && expiry.At.Before(d.deadline) {
		d.deadline = expiry.At
		// The pods share the time that is left. A clock that was set back must not suspend the notice.
		if !expiry.Since.After(f.Now) {
			d.from = expiry.Since
		}
	}
}
