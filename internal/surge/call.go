package surge

import (
	"context"
	"errors"
	"time"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// failFor is how long a call may keep failing before it counts as refused. An outage does not count,
// because it holds the eviction back too.
const failFor = 20 * time.Second

var callBackoff = retry.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}

// call is the tries of one request, which run beside the passes. Its zero value has not been tried. The Owner's lock guards it.
type call struct{ *tries }

type tries struct {
	running bool
	failure error
	// ended is when the last try did, and failingSince when the API server first answered one with an error.
	ended, failingSince, retryAt time.Time
	pause                        func() time.Duration
}

// start tries the request, unless a try is under way or has just failed. It calls then under the lock.
func (o *Owner) start(ctx context.Context, c *call, request func(context.Context) error, then func(error)) {
	if c.tries == nil {
		c.tries = &tries{}
	}
	t := c.tries
	if t.running || time.Now().Before(t.retryAt) {
		return
	}
	t.running = true
	o.calls.Go(func() {
		err := request(ctx)
		o.locked(func() {
			t.end(err)
			then(err)
			if err != nil {
				time.AfterFunc(time.Until(t.retryAt), o.due.Fire)
			}
		})
	})
}

func (t *tries) end(err error) {
	now := time.Now()
	if t.failure == nil {
		t.pause = callBackoff.Pauses()
	}
	t.running, t.failure, t.ended = false, err, now
	if kube.IsRefusal(err) {
		t.retryAt = now.Add(failFor)
	} else if err != nil {
		t.retryAt = now.Add(t.pause())
	}
	if err == nil || kube.IsOutage(err) {
		t.failingSince = time.Time{}
	} else if t.failingSince.IsZero() {
		t.failingSince = now
	}
}

func (c call) busy() bool { return c.tries != nil && c.running }

func (c call) ifBusy() call {
	if c.busy() {
		return c
	}
	return call{}
}

// err is the last try's. It is kube.ErrNotRead until one has ended.
func (c call) err() error {
	if c.tries == nil || c.ended.IsZero() {
		return kube.ErrNotRead
	}
	return c.failure
}

// refused reports whether another try would get the same answer.
func (c call) refused() bool { return kube.IsFinal(c.err()) || errors.As(c.err(), new(CannotSurge)) }

// keepsFailing is refused, or failing for failFor.
func (c call) keepsFailing() bool {
	return c.refused() || c.tries != nil && !c.failingSince.IsZero() && time.Since(c.failingSince) > failFor
}

// succeededWithin reports whether the last try worked, and ended so lately.
func (c call) succeededWithin(d time.Duration) bool { return c.err() == nil && c.endedWithin(d) }

func (c call) endedWithin(d time.Duration) bool { return c.tries != nil && time.Since(c.ended) < d }
