package roll

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/request"
)

// State is how far a node of a roll has come.
type State string

// The states. A roll is over when each of its nodes is Done, Failed or Skipped.
const (
	Waiting State = "waiting"
	Leaving State = "leaving"
	Done    State = "done"
	Failed  State = "failed"
	// Skipped nodes were not rolled, because the roll was halted or cancelled.
	Skipped State = "skipped"
)

func (s State) ended() bool { return s != Waiting && s != Leaving }

// Node is one node of a roll.
type Node struct {
	Name     string         `json:"name"`
	State    State          `json:"state"`
	Step     departure.Step `json:"step,omitempty"`
	PodsLeft int            `json:"podsLeft,omitempty"`
	Detail   string         `json:"detail,omitempty"`

	// record is nil until the agent has taken the request up, and once it has ended it.
	record *departure.Record
	// gone is set once its Node has been deleted, and rolled once that has happened or it has rebooted.
	gone, rolled bool
}

func (n Node) String() string {
	text := fmt.Sprintf("%s: %s", n.Name, n.State)
	if n.Step != "" {
		text += ", at " + string(n.Step)
	}
	if n.PodsLeft > 0 {
		text += ", " + cli.Count(n.PodsLeft, "pod") + " left"
	}
	if n.Detail != "" {
		text += ": " + n.Detail
	}
	return text
}

// stateOf reads from a Node what has become of a request that it has or had.
func stateOf(n *corev1.Node, asked departure.Request) Node {
	fate, err := request.FateOf(n, asked.ID)
	is := func(s State, detail string) Node { return Node{Name: n.Name, State: s, Detail: detail} }
	switch {
	case err != nil:
		return is(Failed, err.Error())
	case fate.Noticed:
		return underWay(n.Name, fate.Record)
	case fate.Failed():
		return is(Failed, fate.Ended.Reason)
	case asked.Action == departure.Reboot && asked.BootID != n.Status.NodeInfo.BootID && (node.IsReady(n) || fate.Ended != nil):
		return is(Done, "rebooted")
	case fate.Withdrawn:
		return is(Skipped, "its request was withdrawn")
	case fate.Ended != nil:
		return is(Skipped, fate.Ended.Reason)
	case fate.Spent:
		return is(Failed, "its drain has ended; see nodesteward history --node "+n.Name)
	}
	return is(Waiting, "its agent has not answered yet")
}

func underWay(name string, r *departure.Record) Node {
	n := Node{Name: name, State: Waiting, record: r, Detail: cmp.Or(request.Waiting(r), r.Limited)}
	if r.HasBegun() {
		n.State, n.Step, n.PodsLeft = Leaving, r.Progress.Step, r.Progress.PodsLeft
	}
	if notes := append(r.Progress.Blockers, r.Progress.Surges...); len(notes) > 0 && (n.PodsLeft > 0 || n.State == Waiting) {
		n.Detail = notes[0].String()
	} else if len(notes) > 0 && (r.Progress.Waiting == departure.ForWorkloads || r.Progress.Waiting == departure.ForNewNode) {
		n.Detail += ": " + notes[0].Reason
	}
	if r.Progress.Waiting == departure.ForSlot {
		n.Detail = ""
	} else if r.Progress.Waiting != "" || r.Irreversible() {
		n.Step = ""
	}
	if r.Progress.Steps[departure.StepReplace].State == departure.Done {
		n.Detail = "its group is terminating it"
	}
	return n
}
