package cloud

import (
	"context"
	"errors"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// NotApproved is the error of Provider.Approve for a notice that must keep its time.
type NotApproved string

func (n NotApproved) Error() string { return string(n) }

var approvalBackoff = retry.Backoff{First: 2 * time.Second, Max: 30 * time.Second}

// Approver tells the cloud that it need not wait any longer, once a drain has emptied the node and taken its last step.
type Approver struct {
	Approve func(context.Context, departure.Notice) error
	// Record returns the departure in force, or nil. Changed says when to ask again.
	Record  func() *departure.Record
	Changed func() <-chan struct{}
	// Report is told of each try. One that failed is repeated, unless its error is NotApproved.
	Report func(departure.Notice, error)
}

// Run works until ctx ends.
func (a Approver) Run(ctx context.Context) {
	settled := map[string]bool{}
	approveAll := func(ctx context.Context) (failure error) {
		for _, n := range approvable(a.Record()) {
			if settled[n.Key()] {
				continue
			}
			err := a.Approve(ctx, n)
			if ctx.Err() != nil {
				return nil
			}
			a.Report(n, err)
			settled[n.Key()] = err == nil || errors.As(err, new(NotApproved))
			if !settled[n.Key()] {
				failure = err
			}
		}
		return failure
	}
	wake.OnChange(ctx, a.Changed, func() { _ = approvalBackoff.Do(ctx, approveAll) })
}

// approvable leaves out spot notices: nobody waits for those, and DaemonSets can use their last seconds.
func approvable(r *departure.Record) (notices []departure.Notice) {
	if !r.IsLeaving() {
		return nil
	}
	// A drained node has a reason if pods were left running.
	if p := r.Progress; p.Finished.IsZero() || p.Outcome != departure.Drained || p.Reason != "" || p.PodsLeft > 0 {
		return nil
	}
	for _, n := range r.Notices {
		if n.Source == departure.Maintenance || n.Source == departure.ASG {
			notices = append(notices, n)
		}
	}
	return notices
}
