package drain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	callTimeout = 10 * time.Second
	firstPause  = 250 * time.Millisecond
	// The longest pauses between tries, with and without a hard deadline.
	fastRetries = 2 * time.Second
	slowRetries = 30 * time.Second
)

// notYet is the error of a try that worked, and found that there is more to wait for.
type notYet string

func (n notYet) Error() string { return string(n) }

// retry calls try until it succeeds, fails for good, or ctx ends. It then returns the last real cause.
func (c *Controller) retry(ctx context.Context, longestPause time.Duration, what string, try func(context.Context) error) error {
	var last error
	var logged bool
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		err := try(call)
		cancel()
		if err == nil || errors.Is(err, retry.ErrPermanent) {
			return err
		}
		if ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last = err; !logged && !errors.As(err, new(notYet)) {
			c.Log.Warn("a call failed; trying again", "call", what, "error", err)
			logged = true
		}
		if !wake.Sleep(ctx, pause) {
			return last
		}
	}
}

// briefly makes a call whose failure must hold nothing up.
func (c *Controller) briefly(ctx context.Context, what string, call func(context.Context) error) {
	bounded, cancel := context.WithTimeout(ctx, fastRetries)
	defer cancel()
	if err := call(bounded); err != nil && ctx.Err() == nil {
		c.Log.Warn("a call failed; going on without it", "call", what, "error", err)
	}
}
