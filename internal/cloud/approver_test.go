package cloud

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestApprover(t *testing.T) {
	outage := errors.New("an outage")
	for name, test := range map[string]struct {
		change  func(*departure.Record)
		answers []error
	}{
		"a drained node":          {func(*departure.Record) {}, []error{nil}},
		"a failure is repeated":   {func(*departure.Record) {}, []error{outage, outage, nil}},
		"a refusal is not":        {func(*departure.Record) {}, []error{NotApproved("no")}},
		"the node still forwards": {change: func(r *departure.Record) { r.Progress.Finished = time.Time{} }},
		"the drain is incomplete": {change: func(r *departure.Record) { r.Progress.Outcome = departure.Incomplete }},
		"pods were left running":  {change: func(r *departure.Record) { r.Progress.Reason = "they keep coming back" }},
		"a pod has come since":    {change: func(r *departure.Record) { r.Progress.PodsLeft = 1 }},
		"the node is cordoned":    {change: func(r *departure.Record) { r.Action = departure.Cordon }},
		"a spot notice":           {change: func(r *departure.Record) { r.Notices[0].Source = departure.Spot }},
	} {
		synctest.Test(t, func(t *testing.T) {
			record := &departure.Record{
				Plan: departure.Plan{Action: departure.Drain}, Notices: []departure.Notice{{Source: departure.Maintenance, ID: "E"}},
				Progress: departure.Progress{Leaving: time.Now(), Finished: time.Now(), Outcome: departure.Drained},
			}
			test.change(record)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			var reported []error
			Approver{
				Approve: func(context.Context, departure.Notice) error {
					return append(test.answers, nil)[min(len(reported), len(test.answers))]
				},
				Record: func() *departure.Record { return record },
				Changed: func() <-chan struct{} {
					changed := make(chan struct{})
					time.AfterFunc(time.Minute, func() { close(changed) })
					return changed
				},
				Report: func(_ departure.Notice, err error) { reported = append(reported, err) },
			}.Run(ctx)
			if !slices.Equal(reported, test.answers) {
				t.Errorf("%s: the tries gave %v, want %v", name, reported, test.answers)
			}
		})
	}
}
