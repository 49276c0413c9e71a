package history

import (
	"context"
	"time"
)

// waitFor calls done under the lock until it is true. It reports false if ctx ends first.
func (e *entry) waitFor(ctx context.Context, done func() bool) bool {
	for {
		changed := e.changed.Next()
		var ok bool
		e.locked(func() { ok = done() })
		if ok {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		}
	}
}

// waitAtMost is waitFor with a time limit.
func (e *entry) waitAtMost(ctx context.Context, longest time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	e.waitFor(ctx, done)
}

func (e *entry) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// note changes the loops' own state, and wakes them.
func (e *entry) note(change func()) {
	e.locked(change)
	e.changed.Fire()
}
