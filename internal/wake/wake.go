// Package wake lets goroutines sleep until something changes.
package wake

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Signal wakes all who wait on it. Its zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Call it before reading the state, or a change may be missed.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire wakes the waiters.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Once is sync.OnceFunc for slow work. Later callers wait on a channel, because a wait for a mutex stops testing/synctest's clock.
func Once(do func()) func() {
	var begun atomic.Bool
	done := make(chan struct{})
	return func() {
		if !begun.Swap(true) {
			defer close(done)
			do()
			return
		}
		<-done
	}
}

// Sleep waits for d. It reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Throttle rate-limits work that began at start and is repeated on every pod change. It sleeps nine times as long
// as the work took, up to 25 ms, so that a burst of changes costs about a tenth of a core.
func Throttle(ctx context.Context, start time.Time) {
	const longest = 25 * time.Millisecond
	Sleep(ctx, min(9*time.Since(start), longest))
}
