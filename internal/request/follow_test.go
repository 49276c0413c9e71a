package request

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestARebootSucceedsOnlyOnceItsWorkloadsWereSeenBack(t *testing.T) {
	spent := []string{departure.Notice{Source: departure.Requested, ID: "ours"}.Key()}
	rebooted := departure.Summary{Request: "ours", Action: departure.Reboot, Outcome: departure.Drained}
	withSlot := func(action departure.Action, voluntary bool, waiting departure.Wait) *departure.Record {
		return &departure.Record{
			Plan: departure.Plan{Action: action, Voluntary: voluntary}, Progress: departure.Progress{Waiting: waiting},
			ToUndo: departure.ToUndo{Slot: true},
		}
	}
	for name, c := range map[string]struct {
		last   departure.Summary
		record *departure.Record
		want   departure.Outcome
	}{
		"they are awaited":             {rebooted, withSlot(departure.Ignore, false, ""), ""},
		"on a cordoned node":           {rebooted, withSlot(departure.Cordon, false, ""), ""},
		"before the next drain":        {rebooted, withSlot(departure.Replace, true, departure.ForWorkloads), ""},
		"they are back":                {rebooted, nil, departure.Drained},
		"and the next drain queues":    {rebooted, withSlot(departure.Replace, true, departure.ForSlot), departure.Drained},
		"a shutdown ends the wait":     {rebooted, withSlot(departure.Drain, false, ""), departure.Incomplete},
		"that drain has ended as well": {departure.Summary{Action: departure.Drain, Outcome: departure.Drained}, nil, departure.Incomplete},
	} {
		t.Run(name, func(t *testing.T) {
			n := &corev1.Node{}
			if err := errors.Join(
				departure.Store(&n.Annotations, departure.RequestAnnotation, &departure.Request{ID: "ours", Action: departure.Reboot}),
				departure.Store(&n.Annotations, departure.PastAnnotation, &departure.Past{Spent: spent, Last: c.last}),
				departure.Store(&n.Annotations, departure.RecordAnnotation, c.record),
			); err != nil {
				t.Fatal(err)
			}
			f := follower{Result: Result{Request: "ours", action: departure.Reboot}}
			if err := f.read(n); err != nil || f.Outcome != c.want {
				t.Errorf("got %q and %v, want %q", f.Outcome, err, c.want)
			}
		})
	}
}
