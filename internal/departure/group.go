package departure

import "time"

// Hook is what is known of the lifecycle hook that --asg-hook names.
type Hook struct {
	// Missing is set if the group has no such hook, and Limit if it has. Neither is set until the cloud has answered.
	Missing bool     `json:"missing,omitempty"`
	Limit   Duration `json:"limit,omitzero"`
	// Failing is set if the agent may be unable to send heartbeats.
	Failing bool `json:"failing,omitempty"`
}

// asg is the policy for notices from the autoscaling group.
func (p Policy) asg(d *demand, f Facts) {
	d.action = p.OnASG
	if d.Impact != Terminates {
		d.limit(Drain, "the group keeps the instance")
		d.returns = d.Impact == Stops
	}
	within := p.ASGDeadline
	if p.ASGHook != "" && !f.Hook.Missing {
		within = p.DrainTimeout
		if f.Hook.Limit > 0 {
			within = min(within, time.Duration(f.Hook.Limit))
		}
		// Without heartbeats, the hook could time out while the node waits its turn.
		d.slotless = f.Hook.Failing
	}
	if within == 0 || d.Impact == SetsAside {
		// Someone else's hook may hold the instance for an hour, or nothing may hold it at all.
		d.limit(Drain, "no deadline is known without --asg-hook or --asg-deadline")
		d.slotless = true
		return
	}
	d.deadline = d.Seen.Add(within)
}
