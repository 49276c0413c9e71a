package drain

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// writePace spaces the writes that nobody waits for, because every watcher of Nodes receives each one.
const writePace = time.Second

// journal is the state in memory, which leads, and its copy on the Node, which follows.
// An API server that is away therefore delays nothing that does not need it.
type journal struct {
	changed wake.Signal

	mu    sync.Mutex
	state departure.State
	// version counts changes. Up to stored they are on the Node; up to urgent they must not wait for the pace.
	version, stored, urgent int
	failure                 error
}

func (j *journal) read() departure.State {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.Clone()
}

// edit changes the state under the lock. If change returns true, the result is written at once.
func (j *journal) edit(change func(*departure.State) (urgent bool)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	next := j.state.Clone()
	urgent := change(&next)
	if reflect.DeepEqual(next, j.state) {
		return
	}
	j.state = next
	j.version++
	if urgent {
		j.urgent = j.version
	}
	j.changed.Fire()
}

func (j *journal) isStored() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stored == j.version
}

// flush waits until the present state is on the Node.
func (j *journal) flush(ctx context.Context) error {
	j.mu.Lock()
	wanted := j.version
	j.urgent = wanted
	j.mu.Unlock()
	j.changed.Fire()
	return j.await(ctx, func() bool { return j.stored >= wanted })
}

// marked waits until step 1 is on the Node.
func (j *journal) marked(ctx context.Context) error {
	return j.await(ctx, func() bool { return j.state.Record != nil && !j.state.Record.Progress.Marked.IsZero() })
}

// await calls written under the lock until it is true. If ctx ends first, it says why writes fail.
func (j *journal) await(ctx context.Context, written func() bool) error {
	for {
		changed := j.changed.Next()
		j.mu.Lock()
		done, failure := written(), j.failure
		j.mu.Unlock()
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
func (c *Controller) persist(ctx context.Context) {
	j := &c.journal
	var stamped *corev1.Node
	var rested time.Time
	for ctx.Err() == nil {
		stateChanged, nodeChanged := j.changed.Next(), c.Node.Changed()
		current := c.Node.Node()
		j.mu.Lock()
		behind, urgent, failed := j.stored < j.version, j.stored < j.urgent, j.failure != nil
		j.mu.Unlock()

		var due <-chan time.Time
		if behind || failed || current != stamped {
			if rest := time.Until(rested); rest > 0 && (failed || !urgent) {
				due = time.After(rest)
			} else {
				c.write(ctx, current)
				stamped, rested = current, time.Now().Add(writePace)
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

func (c *Controller) write(ctx context.Context, current *corev1.Node) {
	j := &c.journal
	j.mu.Lock()
	state, version := j.state.Clone(), j.version
	j.mu.Unlock()
	marking := state.Record.IsLeaving() && state.Record.Progress.Marked.IsZero()
	if marking {
		state.Record.Progress.Marked = c.clock.now()
	}

	var err error
	if current != nil {
		err = c.Node.Update(ctx, func(n *corev1.Node) error {
			if state.Record != nil && !marking {
				return node.Stamp(n, state)
			}
			stored, unreadable := node.Load(n)
			if state.Record == nil && unreadable != nil {
				return nil // a newer release's departure may be under way
			}
			// A mark whose reply was lost has been there since.
			if marking && stored.Record.IsLeaving() && stored.Record.Progress.Leaving.Equal(state.Record.Progress.Leaving) {
				state.Record.Progress.Marked = departure.Earliest(stored.Record.Progress.Marked, state.Record.Progress.Marked)
			}
			return node.Stamp(n, state)
		})
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	defer j.changed.Fire()
	// A Node that is gone shows in the watch a moment later.
	if err != nil && j.failure == nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
		c.Log.Warn("cannot write the Node; trying again", "error", err)
	}
	if j.failure = nil; err != nil {
		j.failure = fmt.Errorf("mark the Node: %w", err)
		return
	}
	j.stored = version
	if now, written := j.state.Record, state.Record; now != nil && written != nil && now.NodeUID == written.NodeUID {
		now.OwnMarks = written.OwnMarks
		if now.Progress.Leaving.Equal(written.Progress.Leaving) {
			now.Progress.Marked = written.Progress.Marked
		}
	}
}
