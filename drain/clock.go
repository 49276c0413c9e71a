package drain

import (
	"context"
	"sync"
	"time"
)

// clock follows the wall clock, except while a deadline is in force. Then it counts the time that
// really passes, so that setting the host's clock neither brings the deadline forward nor hides it.
type clock struct {
	wall func() time.Time

	mu       sync.Mutex
	pinned   time.Time // zero while following
	pinnedAt time.Time // has a monotonic reading
}

func (c *clock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.wall()
	if !c.pinned.IsZero() {
		now = c.pinned.Add(time.Since(c.pinnedAt))
	}
	return now.UTC().Round(0)
}

func (c *clock) pin(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !on {
		c.pinned = time.Time{}
	} else if c.pinned.IsZero() {
		c.pinned, c.pinnedAt = c.wall(), time.Now()
	}
}

func (c *clock) until(t time.Time) time.Duration { return t.Sub(c.now()) }

// withDeadline returns a context that ends at t. A zero t sets no limit.
func (c *clock) withDeadline(ctx context.Context, t time.Time) (context.Context, context.CancelFunc) {
	if t.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, c.until(t))
}
