package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// persist keeps the Node's marks and record in line with the state, whoever changes either.
func (s *store) persist(ctx context.Context) {
	backoff := retry.Backoff{First: writeInterval, Max: slowBackoff.Max}
	pause := backoff.Pauses()
	var seen *corev1.Node
	var nextWrite time.Time
	for ctx.Err() == nil {
		stateChanged, nodeChanged := s.changed.Next(), s.node.Changed()
		current := s.node.Node()
		s.mu.Lock()
		pending, urgent := s.stored < s.version || s.failure != nil, s.tried < s.urgent
		s.mu.Unlock()

		var due <-chan time.Time
		if pending || current != seen {
			if left := time.Until(nextWrite); left > 0 && !urgent {
				due = time.After(left)
			} else {
				// Only a node that is leaving keeps trying an API server that is down every second.
				if leaving, err := s.write(ctx, current); err == nil || leaving && !kube.IsRefusal(err) {
					pause = backoff.Pauses()
				}
				seen, nextWrite = current, time.Now().Add(pause())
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

func (s *store) write(ctx context.Context, current *corev1.Node) (leaving bool, err error) {
	s.mu.Lock()
	state, version, unchanged := s.state.Clone(), s.version, s.stored == s.version
	s.mu.Unlock()
	leaving = state.Record.IsLeaving()
	if leaving && state.Record.Progress.Marked.IsZero() {
		state.Record.Progress.Marked, unchanged = s.now(), false
	}

	err = errNoNode
	if current != nil {
		err = s.node.Update(ctx, func(n *corev1.Node) error { return s.apply(n, state, unchanged) })
	}
	marked := err == nil
	if marked {
		s.unrecorded = departure.OwnMarks{}
	} else if kube.IsRefusal(err) && !(leaving && state.Record.MayGiveUp()) {
		marked = s.writeWithoutRecord(ctx, state)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Fire()
	// A Node that is gone shows in the watch a moment later.
	if err != nil && s.failure == nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !errors.Is(err, errNoNode) {
		s.log.Warn("cannot write the Node; trying again", "error", err)
	}
	s.tried, s.failure = version, nil
	if err != nil {
		s.failure = fmt.Errorf("mark the Node: %w", err)
	} else {
		s.stored = version
	}
	if now, written := s.state.Record, state.Record; marked && now != nil && written != nil && now.NodeUID == written.NodeUID {
		now.OwnMarks = written.OwnMarks
		if now.Progress.Leaving.Equal(written.Progress.Leaving) {
			now.Progress.Marked = written.Progress.Marked
		}
	}
	return leaving, err
}

// apply gives n the marks and the record of state. If unchanged, state has been written before.
func (s *store) apply(n *corev1.Node, state departure.State, unchanged bool) error {
	stored, unreadable := node.Load(n)
	record := state.Record
	if record == nil && unreadable != nil {
		return nil // a newer release's departure may be under way
	}
	// A mark whose reply was lost has been there since.
	if record.IsLeaving() && stored.Record.IsLeaving() && stored.Record.Progress.Leaving.Equal(record.Progress.Leaving) {
		record.Progress.Marked = departure.Earliest(stored.Record.Progress.Marked, record.Progress.Marked)
	}
	// A second agent on the node has its own times and counts. If it has come to the same decision, its record may stand.
	if unchanged && unreadable == nil && sameDecision(stored.Record, record) && stored.Past.IsZero() == state.Past.IsZero() {
		state = stored
	}
	node.Unmark(n, s.unrecorded) // Mark sets them again, and so finds them its own
	return node.Mark(n, state)
}

func sameDecision(a, b *departure.Record) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Action == b.Action && a.NodeUID == b.NodeUID && a.IsLeaving() == b.IsLeaving()
}

// writeWithoutRecord is for a Node that cannot take the record, as when its annotations are full.
// It writes the other marks, or failing that the cordon alone.
func (s *store) writeWithoutRecord(ctx context.Context, state departure.State) (marked bool) {
	for _, cordonOnly := range []bool{false, true} {
		err := s.node.Update(ctx, func(n *corev1.Node) error {
			before := n.DeepCopy()
			err := s.apply(n, state, false)
			if state.Record == nil {
				delete(before.Annotations, departure.RecordAnnotation)
			}
			n.Annotations = before.Annotations
			if cordonOnly {
				n.Labels, n.Spec.Taints = before.Labels, before.Spec.Taints
			}
			if state.Record != nil {
				s.unrecorded = state.Record.OwnMarks
			}
			return err
		})
		if err == nil && state.Record == nil {
			s.unrecorded = departure.OwnMarks{}
		}
		if !kube.IsRefusal(err) {
			return err == nil
		}
	}
	return false
}
