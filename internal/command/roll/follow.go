package roll

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/command/request"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	redrawEvery = 250 * time.Millisecond
	relistAfter = 2 * time.Second
)

// Follow calls show with the roll's progress until every node has ended. A node whose agent has gone
// silent fails, and loses its request, because it would else be rolled whenever an agent next starts.
func (r *Roll) Follow(ctx context.Context, answerTimeout time.Duration, show func(Progress)) (Progress, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	t := newTracker(r, time.Now())
	// A replacement need not have the labels that were selected, so all Nodes are watched.
	go kube.Follow(ctx, r.api.Nodes(), metav1.ListOptions{}, slim, func(nodes []*corev1.Node, err error) { t.observe(nodes, err, time.Now()) })
	for {
		if err := r.failOverdue(ctx, t, answerTimeout); err != nil {
			return Progress{}, err
		}
		progress, known, err := t.progress()
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			return progress, fmt.Errorf("the roll goes on, but its nodes cannot be watched: %w", err)
		}
		if known {
			if show(progress); progress.Waiting+progress.Leaving == 0 {
				return progress, nil
			}
		}
		if !wake.Sleep(ctx, redrawEvery) {
			return progress, ctx.Err()
		}
	}
}

// failOverdue lists the Nodes before it fails one. After a laptop's sleep or an outage, the watch is behind and does not say so.
func (r *Roll) failOverdue(ctx context.Context, t *tracker, answerTimeout time.Duration) error {
	now := time.Now()
	if !t.anyOverdue(now, answerTimeout) {
		return nil
	}
	nodes, _, err := Selection{Selector: labels.Everything()}.list(ctx, r.api)
	if err != nil {
		wake.Sleep(ctx, relistAfter)
		return nil // the watch reports a failure that lasts
	}
	t.observe(nodes, nil, now)
	for _, name := range t.expire(now, answerTimeout) {
		if _, err := request.Withdraw(ctx, node.New(r.api, name), r.Request.ID); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s has failed, and its request is still there: %w", name, err)
		}
	}
	return nil
}

// tracker remembers what the Nodes of a roll have shown, because one that is replaced disappears.
type tracker struct {
	roll    *Roll
	started time.Time

	mu      sync.Mutex
	members []*member
	// used holds the new Nodes that have been counted as a replacement.
	used  map[types.UID]bool
	known bool
	err   error
}

type member struct {
	Node
	// last is the latest copy of the Node, and asked the request that was seen on it.
	last  *corev1.Node
	asked departure.Request
	// down is when the node was first seen to be terminated or rebooted, and unready since when it has not been Ready.
	down, unready time.Time
	deleted       bool
}

func newTracker(r *Roll, now time.Time) *tracker {
	t := &tracker{roll: r, started: now, used: map[types.UID]bool{}}
	for _, n := range r.Nodes {
		m := &member{Node: Node{Name: n.Name, State: Waiting}, last: n}
		if err := r.Obstacle(n); err != nil {
			m.State, m.Detail = Skipped, err.Error()
		} else if !r.unasked(n) {
			m.asked = departure.Request{ID: r.Request.ID}
			m.update(n, r.Request.ID, now)
		}
		t.members = append(t.members, m)
	}
	return t
}

func (m *member) update(n *corev1.Node, id string, now time.Time) {
	if current := request.Current(n); current.ID == id {
		m.asked = current
	}
	// Until the watch shows the request, it is behind the write.
	if m.last = n; m.asked.ID != "" {
		m.Node = stateOf(n, m.asked)
	}
	if m.record.Irreversible() {
		m.down = departure.Earliest(m.down, now)
	}
	if m.unready = departure.Earliest(m.unready, now); node.IsReady(n) {
		m.unready = time.Time{}
	}
}

func (t *tracker) observe(nodes []*corev1.Node, err error, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err = err; err != nil {
		return
	}
	t.known = true
	byUID := make(map[types.UID]*corev1.Node, len(nodes))
	for _, n := range nodes {
		byUID[n.UID] = n
	}
	for _, m := range t.members {
		n := byUID[m.last.UID]
		switch m.deleted = n == nil; {
		case m.State.ended() || n == m.last:
		case n != nil:
			m.update(n, t.roll.Request.ID, now)
		case m.record == nil || !m.record.Irreversible() && m.record.Progress.Step != departure.StepReplace:
			m.Node = Node{Name: m.Name, State: Done, Detail: "its Node was removed"}
		case t.roll.Request.Action == departure.Replace:
			m.down = departure.Earliest(m.down, now)
			t.findReplacement(m, nodes)
		default:
			m.Node = Node{Name: m.Name, State: Failed, Detail: "its Node was deleted while it rebooted"}
		}
	}
}

func (t *tracker) findReplacement(m *member, nodes []*corev1.Node) {
	label := t.roll.groupLabel(m.last)
	steps := m.record.Progress.Steps
	group, since := m.last.Labels[label], departure.Later(steps[departure.StepLinger].At, steps[departure.StepReplace].At).Truncate(time.Second)
	i := slices.IndexFunc(nodes, func(n *corev1.Node) bool {
		isNew := !t.used[n.UID] && !n.CreationTimestamp.Time.Before(since) && n.CreationTimestamp.After(t.roll.Request.Roll.Newest)
		return isNew && node.TakesPods(n) && (group == "" || n.Labels[label] == group)
	})
	if i < 0 {
		m.Step, m.PodsLeft, m.Detail = "", 0, "waiting for a new node to take its place"
		return
	}
	t.used[nodes[i].UID] = true
	m.Node = Node{Name: m.Name, State: Done, Detail: "replaced by " + nodes[i].Name}
}

// overdue says why a node has been waited for too long, or returns nil. The caller holds the lock.
func (t *tracker) overdue(m *member, now time.Time, answerTimeout time.Duration) error {
	readyTimeout := time.Duration(t.roll.Request.ReadyTimeout)
	tooLong := func(since time.Time) bool {
		return !since.IsZero() && readyTimeout > 0 && now.Sub(since) > readyTimeout
	}
	switch {
	case m.State.ended() || !t.known || t.err != nil:
	case m.record == nil && now.Sub(t.started) > answerTimeout:
		return fmt.Errorf("no agent answered within %s", answerTimeout)
	case tooLong(m.down):
		return fmt.Errorf("after %s, %s", readyTimeout, m.Detail)
	case tooLong(m.unready):
		return fmt.Errorf("it has not been Ready for %s", readyTimeout)
	case m.record != nil && m.down.IsZero():
		return request.Overdue(m.record, now)
	}
	return nil
}

func (t *tracker) anyOverdue(now time.Time, answerTimeout time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.members, func(m *member) bool { return t.overdue(m, now, answerTimeout) != nil })
}

// expire fails the nodes that are overdue, and returns their names.
func (t *tracker) expire(now time.Time, answerTimeout time.Duration) (failed []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.members {
		if err := t.overdue(m, now, answerTimeout); err != nil {
			m.Node, failed = Node{Name: m.Name, State: Failed, Detail: err.Error()}, append(failed, m.Name)
		}
	}
	return failed
}

func (t *tracker) progress() (_ Progress, known bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	nodes := make([]Node, len(t.members))
	for i, m := range t.members {
		nodes[i] = m.Node
		nodes[i].gone = m.deleted
	}
	return t.roll.progressOf(nodes), t.known, t.err
}
