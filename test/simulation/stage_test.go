package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// stage is what both kinds of world have: chance, time, an API server's objects, and the story so far.
// Every field of a world is guarded by mu, which is held by each call of an agent and each scheduled event.
type stage struct {
	mu sync.Mutex
	*rand.Rand
	db     database
	start  time.Time
	timers []*time.Timer
	agents sync.WaitGroup
	ended  chan struct{}
	dead   bool

	lastCall    time.Time
	callsAtOnce int

	// broken is the first rule that did not hold.
	broken  string
	story   []func() string
	reached map[string]bool
}

func newStage(seed uint64) *stage {
	return &stage{Rand: rand.New(rand.NewPCG(seed, 0)), start: time.Now(), ended: make(chan struct{}), reached: map[string]bool{}}
}

func (s *stage) chance(p float64) bool { return s.Float64() < p }
func (s *stage) age() time.Duration    { return time.Since(s.start) }

func (s *stage) upTo(d time.Duration) time.Duration {
	return time.Duration(s.Int64N(int64(d/time.Millisecond))) * time.Millisecond
}

func pick[T any](from interface{ IntN(int) int }, choices ...T) T {
	return choices[from.IntN(len(choices))]
}

// after schedules an event, which does not happen if the world has ended by then.
func (s *stage) after(d time.Duration, event func()) *time.Timer {
	timer := time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.dead {
			event()
		}
	})
	s.timers = append(s.timers, timer)
	return timer
}

func (s *stage) close() {
	s.dead = true
	for _, timer := range s.timers {
		timer.Stop()
	}
	close(s.ended)
}

// spins reports whether calls follow each other with no pause, which would stop the clock.
func (s *stage) spins() bool {
	if now := time.Now(); !now.Equal(s.lastCall) {
		s.lastCall, s.callsAtOnce = now, 0
	}
	s.callsAtOnce++
	s.require(s.callsAtOnce < 2000, "a call is repeated with no pause")
	return s.callsAtOnce >= 2000
}

// hang blocks a call, without the lock, until d has passed or its caller gives up.
func (s *stage) hang(ctx context.Context, d time.Duration) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	wake.Sleep(ctx, d)
	return ctx.Err()
}

func (s *stage) say(format string, args ...any) {
	if age := s.age(); s.broken == "" {
		s.story = append(s.story, func() string {
			return fmt.Sprintf("%10s  ", age.Round(time.Millisecond)) + fmt.Sprintf(format, args...)
		})
	}
}

func (s *stage) reach(milestone string) { s.reached[milestone] = true }

func (s *stage) require(holds bool, format string, args ...any) {
	if !holds && s.broken == "" {
		s.broken = fmt.Sprintf("at %s, ", s.age()) + fmt.Sprintf(format, args...)
	}
}

// lately returns the end of the story.
func (s *stage) lately() string {
	var lines []string
	for _, line := range s.story[max(0, len(s.story)-*storyLines):] {
		lines = append(lines, line())
	}
	return strings.Join(lines, "\n")
}
