package drain

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// writeInterval spaces the writes that nobody waits for, because every watcher of Nodes receives each one.
const writeInterval = time.Second

// store holds the state in memory, and writes it to the Node in the background.
// An API server that is down therefore delays only the steps that need it.
type store struct {
	node    ownNode
	now     func() time.Time
	log     *slog.Logger
	changed wake.Signal

	mu    sync.Mutex
	state departure.State
	// version counts changes. Up to stored they are on the Node, and up to tried a write has been tried.
	// Up to urgent they must not wait for writeInterval.
	version, stored, tried, urgent int
	failure                        error

	// unrecorded is the marks that were set without the record. Only persist uses it.
	unrecorded departure.OwnMarks
}

var errNoNode = errors.New("the Node is gone")

func (s *store) read() departure.State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Clone()
}

// edit changes the state under the lock. If change returns true, the result is written at once.
func (s *store) edit(change func(*departure.State) (urgent bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.state.Clone()
	urgent := change(&next)
	if reflect.DeepEqual(next, s.state) {
		return
	}
	s.state = next
	s.version++
	if urgent {
		s.urgent = s.version
	}
	s.changed.Fire()
}

// isWriting reports whether there is a change that has yet to be tried.
func (s *store) isWriting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tried < s.version
}

// flush waits until the present state is on the Node.
func (s *store) flush(ctx context.Context) error {
	s.mu.Lock()
	wanted := s.version
	s.urgent = wanted
	s.mu.Unlock()
	s.changed.Fire()
	return s.waitFor(ctx, func() bool { return s.stored >= wanted })
}

// waitForMark waits until the Node is cordoned and tainted.
func (s *store) waitForMark(ctx context.Context) error {
	return s.waitFor(ctx, func() bool { return s.state.Record != nil && !s.state.Record.Progress.Marked.IsZero() })
}

// waitFor calls written under the lock until it is true. If ctx ends first, it says why writes fail.
func (s *store) waitFor(ctx context.Context, written func() bool) error {
	for {
		changed := s.changed.Next()
		s.mu.Lock()
		done, failure := written(), s.failure
		s.mu.Unlock()
		if done {
			return nil
		}
		if errors.Is(failure, errNoNode) && s.node.Node() == nil {
			return failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return cmp.Or(failure, ctx.Err())
		}
	}
}
