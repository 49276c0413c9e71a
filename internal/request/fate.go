package request

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// Fate is what a Node says has become of one request. Several of its fields may hold at once.
type Fate struct {
	// Record is the node's departure, whatever its cause, or nil.
	Record *departure.Record
	// Noticed is set if the request is among Record's notices, and Served if Record is carrying it out.
	Noticed, Served bool
	// Ended is how the request's drain ended, or nil if that is not the node's last.
	Ended *departure.Summary
	// Spent is set once the request has run its course, even if another drain has ended since.
	Spent bool
	// Withdrawn is set if the Node carries another request, or none.
	Withdrawn bool
}

// FateOf reads the fate of the request with this ID. With an error, it has what could be read.
func FateOf(n *corev1.Node, id string) (Fate, error) {
	state, err := node.Load(n)
	fate := Fate{
		Record:    state.Record,
		Noticed:   state.Record.Holds(departure.Requested, id),
		Served:    state.Record != nil && state.Record.Request == id,
		Spent:     state.Past.HasEnded(id),
		Withdrawn: Current(n).ID != id,
	}
	if state.Past.Last.Request == id {
		fate.Ended = &state.Past.Last
	}
	return fate, err
}

// Failed reports whether the agent refused the request, or gave its drain up.
func (f Fate) Failed() bool {
	return f.Ended != nil && (f.Ended.Outcome == departure.GaveUp || f.Ended.Outcome == departure.Refused)
}

// keepsRebootSlot reports whether the node has had the requested reboot, and has yet to see its workloads back.
// A drain that can wait asks for a slot of its own only after that.
func (f Fate) keepsRebootSlot() bool {
	rebooted := f.Ended != nil && f.Ended.Action == departure.Reboot && f.Ended.Outcome == departure.Drained
	if !rebooted || f.Record == nil || !f.Record.ToUndo.Slot {
		return false
	}
	return !f.Record.MayGiveUp() || !f.Record.HasBegun() && f.Record.Progress.Waiting != departure.ForSlot
}
