package roll

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/request"
)

// verdictLag is how long past its last time-out a slot may stay, before the command takes it that nobody reviews it.
const verdictLag = 10 * time.Minute

// tracker remembers what the Nodes of a roll have shown, because one that is replaced disappears.
type tracker struct {
	roll        *Roll
	started     time.Time
	members     []*member
	leasesKnown bool
}

type member struct {
	Node
	// last is the latest copy of the Node, and asked the request that was seen on it. Last is nil if it was gone at the start.
	last  *corev1.Node
	asked departure.Request
	// down is when the node was first seen to be terminated or rebooted, and unready since when it has not been Ready.
	down, unready time.Time
	deleted       bool
	// returned is set once it is deleted or on a new boot. From then on only its slot says whether it is done.
	returned bool
}

func newTracker(r *Roll, now time.Time) *tracker {
	t := &tracker{roll: r, started: now}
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
	m.last = n
	// Until the watch shows the request, it is behind the write.
	if m.asked.ID != "" {
		m.Node = stateOf(n, m.asked)
	}
	if m.State == Done {
		m.awaitSlot(now, "waiting for its workloads to be back")
	}
	if m.record.Irreversible() {
		m.down = departure.Earliest(m.down, now)
	}
	m.unready = departure.Earliest(m.unready, now)
	if node.IsReady(n) {
		m.unready = time.Time{}
	}
}

func (m *member) awaitSlot(now time.Time, detail string) {
	m.Node = Node{Name: m.Name, State: Leaving, Detail: detail}
	m.returned, m.down = true, departure.Earliest(m.down, now)
}

const awaitingNewNode = "waiting for a new node to take its place"

func (t *tracker) observe(nodes []*corev1.Node, now time.Time) {
	byUID := make(map[types.UID]*corev1.Node, len(nodes))
	for _, n := range nodes {
		byUID[n.UID] = n
	}
	for _, m := range t.members {
		if m.last == nil {
			continue
		}
		n := byUID[m.last.UID]
		m.deleted = n == nil
		switch {
		case m.State.ended() || m.returned || n == m.last:
		case n == nil:
			m.awaitSlot(now, "")
		default:
			m.update(n, t.roll.Request.ID, now)
		}
	}
}

// observeLeases takes Leases that were read after the Nodes.
func (t *tracker) observeLeases(slots map[string]fleet.RollSlot, record *fleet.Roll, now time.Time) {
	t.leasesKnown, record = true, cmp.Or(record, &fleet.Roll{})
	for name, slot := range slots {
		if slot.HandedOver {
			t.member(name, now)
		}
	}
	for _, failed := range record.Failed {
		if m := t.member(failed.Node, now); m.State != Failed {
			m.Node = Node{Name: m.Name, State: Failed, Detail: failed.Reason}
		}
	}
	for _, m := range t.members {
		if !m.returned || m.State.ended() {
			continue
		}
		i := slices.IndexFunc(record.Rolled, func(rolled fleet.RolledNode) bool { return rolled.Node == m.Name })
		switch slot := slots[m.Name]; {
		case slot.HandedOver && slot.Missing != "":
			m.Detail = "waiting, because " + slot.Missing
		case slot.HandedOver:
			m.Detail = cmp.Or(m.Detail, awaitingNewNode)
		case !m.deleted:
			m.State, m.Detail = Done, "rebooted"
		case i >= 0:
			m.State, m.Detail = Done, "replaced by "+record.Rolled[i].Successor
		default:
			m.State, m.Detail = Done, "its Node was removed"
		}
	}
}

// member adds a node that was gone before the command joined.
func (t *tracker) member(name string, now time.Time) *member {
	if i := slices.IndexFunc(t.members, func(m *member) bool { return m.Name == name }); i >= 0 {
		return t.members[i]
	}
	m := &member{Node: Node{Name: name}, deleted: true}
	m.awaitSlot(now, "")
	t.members = append(t.members, m)
	return m
}

// overdue says why a node has been waited for too long, or returns nil.
func (t *tracker) overdue(m *member, now time.Time, answerTimeout time.Duration) error {
	readyTimeout := time.Duration(t.roll.Request.ReadyTimeout)
	past := func(since time.Time, limit time.Duration) bool {
		return !since.IsZero() && readyTimeout > 0 && now.Sub(since) > limit
	}
	switch {
	case m.State.ended():
	case !m.down.IsZero():
		if past(m.down, fleet.MostTimeouts*(readyTimeout+time.Duration(t.roll.Request.Settle))+verdictLag) {
			return fmt.Errorf("after %s, %s", readyTimeout, m.Detail)
		}
	case m.record == nil && now.Sub(t.started) > answerTimeout:
		return fmt.Errorf("no agent answered within %s", answerTimeout)
	case past(m.unready, readyTimeout):
		return fmt.Errorf("it has not been Ready for %s", readyTimeout)
	case m.record != nil:
		return request.Overdue(m.record, now)
	}
	return nil
}

func (t *tracker) anyOverdue(now time.Time, answerTimeout time.Duration) bool {
	return slices.ContainsFunc(t.members, func(m *member) bool { return t.overdue(m, now, answerTimeout) != nil })
}

func (t *tracker) progress() Progress {
	nodes := make([]Node, len(t.members))
	for i, m := range t.members {
		nodes[i] = m.Node
		nodes[i].gone, nodes[i].rolled = m.deleted, m.returned
	}
	return t.roll.progressOf(nodes)
}
