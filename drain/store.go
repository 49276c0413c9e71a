package drain

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube/node"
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
	// version counts changes. Up to stored they are on the Node; up to urgent they must not wait for writeInterval.
	version, stored, urgent int
	failure                 error
}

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

func (s *store) isStored() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stored == s.version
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
		select {
		case <-changed:
		case <-ctx.Done():
			return cmp.Or(failure, ctx.Err())
		}
	}
}

// persist keeps the Node's marks and record in line with the state, whoever changes either.
func (s *store) persist(ctx context.Context) {
	var written *corev1.Node
	var nextWrite time.Time
	for ctx.Err() == nil {
		stateChanged, nodeChanged := s.changed.Next(), s.node.Changed()
		current := s.node.Node()
		s.mu.Lock()
		behind, urgent, failed := s.stored < s.version, s.stored < s.urgent, s.failure != nil
		s.mu.Unlock()

		var due <-chan time.Time
		if behind || failed || current != written {
			if pause := time.Until(nextWrite); pause > 0 && (failed || !urgent) {
				due = time.After(pause)
			} else {
				s.write(ctx, current)
				written, nextWrite = current, time.Now().Add(writeInterval)
				continue
			}
		}
		select {
		case <-ctx.Done():
		case <-stateChanged:
		case <-nodeChanged:
		case <-due:
		}
	}
}

func (s *store) write(ctx context.Context, current *corev1.Node) {
	s.mu.Lock()
	state, version := s.state.Clone(), s.version
	s.mu.Unlock()
	marking := state.Record.IsLeaving() && state.Record.Progress.Marked.IsZero()
	if marking {
		state.Record.Progress.Marked = s.now()
	}

	var err error
	if current != nil {
		err = s.node.Update(ctx, func(n *corev1.Node) error {
			if state.Record != nil && !marking {
				return node.Mark(n, state)
			}
			stored, unreadable := node.Load(n)
			if state.Record == nil && unreadable != nil {
				return nil // a newer release's departure may be under way
			}
			// A mark whose reply was lost has been there since.
			if marking && stored.Record.IsLeaving() && stored.Record.Progress.Leaving.Equal(state.Record.Progress.Leaving) {
				state.Record.Progress.Marked = departure.Earliest(stored.Record.Progress.Marked, state.Record.Progress.Marked)
			}
			return node.Mark(n, state)
		})
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Fire()
	// A Node that is gone shows in the watch a moment later.
	if err != nil && s.failure == nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
		s.log.Warn("cannot write the Node; trying again", "error", err)
	}
	if s.failure = nil; err != nil {
		s.failure = fmt.Errorf("mark the Node: %w", err)
		return
	}
	s.stored = version
	if now, written := s.state.Record, state.Record; now != nil && written != nil && now.NodeUID == written.NodeUID {
		now.OwnMarks = written.OwnMarks
		if now.Progress.Leaving.Equal(written.Progress.Leaving) {
			now.Progress.Marked = written.Progress.Marked
		}
	}
}
