// Package wake lets goroutines sleep until something changes.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal wakes all who wait on it. Its zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Take it before reading the state that it guards.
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

// Sleep waits for d. It reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// Rest follows work that began at start and is repeated on every change of a pod. It lets a burst of
// changes gather, so that the work takes a tenth of a core and not all of it. It is never long.
func Rest(ctx context.Context, start time.Time) {
	const longest = 25 * time.Millisecond
	Sleep(ctx, min(9*time.Since(start), longest))
}
