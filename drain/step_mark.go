package drain

import (
	"context"
	"math"
	"time"
)

// markStep waits for the store, which writes the marks that the record calls for.
type markStep struct{ *run }

func (s markStep) wait(ctx context.Context) error {
	ctx, cancel := s.untilCutoff(ctx)
	defer cancel()
	return s.store.waitForMark(ctx)
}

// headStart is how long evictions wait for the cordon, which keeps the pods from landing here again.
// If the machine is going anyway, a Node that cannot be written must not cost them their time.
func (s markStep) headStart() time.Duration {
	switch {
	case s.MayGiveUp():
		return math.MaxInt64
	case s.Deadline.IsZero():
		return shortWait
	default:
		return max(min(s.until(s.Deadline)/10, s.margin(shortWait)), firstPause)
	}
}

// markedAt is when the load balancers could first learn that the node is leaving.
func (r *run) markedAt() time.Time {
	if marked := r.record().Progress.Marked; !marked.IsZero() {
		return marked
	}
	return r.leaving
}
