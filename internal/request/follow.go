package request

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// overdueAfter is how long after a drain's deadline Follow assumes that the agent is not running.
const overdueAfter = 2 * time.Minute

// Result is how a request ended.
type Result struct {
	Node    string            `json:"node"`
	Request string            `json:"request"`
	Outcome departure.Outcome `json:"outcome"`
	Reason  string            `json:"reason,omitempty"`
	// Deleted is set if the Node is gone.
	Deleted bool `json:"deleted"`
	// Departure is the request's last record.
	Departure *departure.Record `json:"departure,omitempty"`
	// NotBack holds the workloads that had a pod on the node, and now have fewer ready pods than they want.
	NotBack []Workload `json:"notBack,omitzero"`
	// Unchecked says why NotBack may lack some.
	Unchecked string `json:"unchecked,omitempty"`

	// action is what was asked for.
	action departure.Action
}

// Succeeded reports whether the node is empty, and no step that the request stands for has failed.
func (r Result) Succeeded() bool {
	failed := func(step departure.Step) bool {
		return r.Departure != nil && r.Departure.Progress.Steps[step].State == departure.Failed
	}
	needed := []departure.Step{departure.StepMark, departure.StepBalancers, departure.StepKubelet, departure.StepDelete}
	return r.Outcome == departure.Drained && r.Reason == "" && !slices.ContainsFunc(needed, failed)
}

// Follow calls show with each record of a request, until the request has ended. It returns ErrNoAnswer
// if no agent starts on the request within timeout. The client must be watching the Node.
func Follow(ctx context.Context, client *node.Client, id string, timeout time.Duration, show func(*departure.Record)) (Result, error) {
	f := follower{Result: Result{Node: client.Name(), Request: id}}
	timedOut := time.After(timeout)
	for {
		changed := client.Changed()
		err := f.observe(ctx, client)
		if f.Departure != nil {
			timedOut = nil
			show(f.Departure)
		}
		if err != nil || f.Outcome != "" {
			return f.Result, err
		}
		select {
		case <-ctx.Done():
			return f.Result, ctx.Err()
		case <-timedOut:
			return f.Result, ErrNoAnswer
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}

type follower struct {
	Result
	// seen is the first state of the Node that carried the request.
	seen *corev1.Node
}

func (f *follower) observe(ctx context.Context, client *node.Client) error {
	n := client.Node()
	if f.seen == nil {
		if n == nil || Current(n).ID != f.Request {
			return nil // the watch has yet to show the request
		}
		f.seen, f.action = n, Current(n).Action
	}
	if n == nil || n.UID != f.seen.UID {
		return f.deleted(ctx, client)
	}
	return f.read(n)
}

func (f *follower) read(n *corev1.Node) error {
	fate, err := FateOf(n, f.Request)
	if err != nil {
		return err
	}
	record := fate.Record
	switch {
	case fate.keepsRebootSlot() && (record.Action < departure.Drain || record.MayGiveUp()):
		f.Departure = record
	case fate.Ended != nil && !fate.Served && !fate.keepsRebootSlot():
		f.Outcome, f.Reason = fate.Ended.Outcome, fate.Ended.Reason
	case fate.Withdrawn:
		f.Outcome, f.Reason = departure.Cancelled, "the request was withdrawn, or replaced by another"
	case fate.Served:
		f.Departure = record
		if f.action == departure.Replace && record.Irreversible() {
			f.Outcome = departure.Drained
		} else if !record.Progress.Finished.IsZero() && !f.action.ReplacesOrReboots() {
			f.Outcome, f.Reason = record.Progress.Outcome, record.Progress.Reason
		} else {
			return Overdue(record, time.Now())
		}
	case fate.Spent:
		f.Outcome, f.Reason = departure.Incomplete, "another drain has followed it; see nodesteward history --node "+n.Name
	}
	return nil
}

// Overdue returns an error if a running agent would have ended the drain by now, or a rebooted node should be back.
func Overdue(r *departure.Record, now time.Time) error {
	timeout := time.Duration(r.ReadyTimeout)
	if rebooted := r.Progress.Steps[departure.StepReboot].At; timeout > 0 && !rebooted.IsZero() && now.Sub(rebooted) > timeout {
		return fmt.Errorf("the node is not Ready %s after its reboot", timeout)
	}
	if due := dueAt(r); !due.IsZero() && now.Sub(due) > overdueAfter {
		return fmt.Errorf("the agent should have ended the drain at %s; is it still running?", due.Local().Format(time.TimeOnly))
	}
	return nil
}

// dueAt is when a running agent should have finished, or zero if there is no limit.
func dueAt(r *departure.Record) time.Time {
	switch {
	case r.Progress.Outcome == "":
		return departure.Earliest(r.Deadline, r.Progress.GiveUpAt)
	case r.Terminating:
		return time.Time{} // the lifecycle hook may not be pending yet
	default:
		return r.Deadline
	}
}

// deleted ends a request whose Node is gone. The agent writes the outcome before it deletes the Node, so the last copy has it.
func (f *follower) deleted(ctx context.Context, client *node.Client) error {
	f.Deleted = true
	if n, err := client.LastSeen(ctx); err == nil && n.UID == f.seen.UID {
		if state, _ := node.Load(n); state.Record != nil {
			f.Departure = state.Record
		}
	}
	if f.Departure == nil || f.Departure.Progress.Outcome == "" {
		return errors.New("the Node was deleted before its drain had ended")
	}
	f.Outcome, f.Reason = f.Departure.Progress.Outcome, f.Departure.Progress.Reason
	return nil
}
