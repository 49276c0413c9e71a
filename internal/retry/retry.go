// Package retry repeats a failed call, with growing pauses.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// ErrPermanent marks a failure that another try cannot fix, such as a denied call.
var ErrPermanent = errors.New("not retried")

// Permanent wraps err with ErrPermanent.
func Permanent(err error) error { return fmt.Errorf("%w (%w)", err, ErrPermanent) }

// Backoff is a series of pauses that double from First up to Max.
// Jitter lengthens each pause at random, by up to that share of it.
type Backoff struct {
	First, Max time.Duration
	Jitter     float64
}

// Every is a Backoff whose pauses do not grow.
func Every(pause time.Duration) Backoff { return Backoff{First: pause, Max: pause} }

// Pauses returns a function that gives the next pause each time it is called.
func (b Backoff) Pauses() wait.DelayFunc {
	return wait.Backoff{Duration: b.First, Cap: b.Max, Jitter: b.Jitter, Factor: 2, Steps: math.MaxInt32}.DelayFunc()
}

// Do calls try until it succeeds, fails with ErrPermanent, or ctx ends.
// It returns the last error that the end of ctx did not cause.
func (b Backoff) Do(ctx context.Context, try func(context.Context) error) (last error) {
	_ = b.Pauses().Until(ctx, true, true, func(ctx context.Context) (done bool, _ error) {
		err := try(ctx)
		done = err == nil || errors.Is(err, ErrPermanent)
		if done || last == nil || ctx.Err() == nil {
			last = err
		}
		return done, nil
	})
	return last
}
