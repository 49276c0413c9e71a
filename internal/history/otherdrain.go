package history

import (
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

// OtherDrain takes each state of a drain that another tool runs.
func (r *Recorder) OtherDrain(drain departure.OtherDrain, now time.Time) {
	r.clock.CompareAndSwap(nil, &clockReading{now, time.Now()})
	r.mu.Lock()
	defer r.mu.Unlock()
	// A restarted agent must not bring back the record of a node that has stood drained since before its TTL.
	expired := !drain.Emptied.IsZero() && now.Sub(drain.Emptied) > r.TTL
	d := asDeparture(drain)
	if e := r.entryOf(d, !expired); e != nil {
		if !drain.Emptied.IsZero() {
			e.look() // the tool ends the machine at once, so the next write may be the last
		}
		e.follow(d)
		r.draining = e
	}
}

// OtherDrainEnded takes its last state.
func (r *Recorder) OtherDrainEnded(drain departure.OtherDrain, end otherdrain.End, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d := asDeparture(drain)
	if e := r.entryOf(d, false); e != nil {
		e.end(d, departure.Summary{Outcome: end.Outcome, Reason: end.Reason}, nil, now)
	}
}

// asDeparture keeps the tool and the user in a notice, which is what the tool's first eviction was to the agent.
func asDeparture(drain departure.OtherDrain) *departure.Record {
	d := &departure.Record{
		Plan: departure.Plan{Action: departure.Drain, Cause: departure.OtherTool}, Started: drain.Started,
		Notices:  []departure.Notice{{Source: departure.OtherTool, Kind: drain.Tool, Detail: drain.By, Seen: drain.Started}},
		Progress: departure.Progress{Leaving: drain.Started, Finished: drain.Emptied},
	}
	if !drain.Emptied.IsZero() {
		d.Progress.Outcome = departure.Drained
	}
	return d
}

// DrainedBy names the user or the tool that ran the drain. It is empty if the agent did.
func (r *Record) DrainedBy() string {
	i := slices.IndexFunc(r.Notices, func(n Notice) bool { return n.Source == departure.OtherTool })
	if i < 0 {
		return ""
	}
	return departure.OtherDrain{Tool: r.Notices[i].Kind, By: r.Notices[i].Detail}.Who()
}
