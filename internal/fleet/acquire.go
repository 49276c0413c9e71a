package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	firstPause = 250 * time.Millisecond
	// A waiter's pause grows to basePause, plus pausePerNode for each node in the cluster.
	// So even if every node waits, the API server gets about 22 attempts a second at most.
	basePause    = time.Second
	pausePerNode = 30 * time.Millisecond

	recountAfter   = time.Minute
	attemptTimeout = time.Minute
)

// waiter is one call of Acquire.
type waiter struct {
	*Slots
	seen    observedVersions
	nodes   int
	counted time.Time
}

// Acquire blocks until this node holds a slot, or ctx ends. The slot is renewed until Release, HandOver or Close.
func (s *Slots) Acquire(ctx context.Context) error {
	defer s.oldestHandOver.Store(nil)
	w := &waiter{Slots: s, seen: observedVersions{}}
	var logged string
	// The real maximum depends on the number of nodes, which only an attempt finds out.
	pauses := retry.Backoff{First: firstPause, Max: time.Hour}.Pauses()
	for {
		held, err := w.try(ctx)
		if held {
			return nil
		}
		if err != nil && ctx.Err() == nil && !isRace(err) && err.Error() != logged {
			logged = err.Error()
			s.config.Log.Warn("cannot take a fleet slot", "error", err)
		}
		if !wake.Sleep(ctx, wait.Jitter(min(pauses(), w.maxPause()), 1)) {
			return fmt.Errorf("wait for a fleet slot: %w", errors.Join(ctx.Err(), err))
		}
	}
}

// isRace reports a lost race that needs no log line. NotFound is logged, because a missing namespace gives it too.
func isRace(err error) bool { return lostRace(err) && !apierrors.IsNotFound(err) }

func (w *waiter) maxPause() time.Duration {
	return basePause + time.Duration(w.nodes)*pausePerNode
}

func (w *waiter) try(ctx context.Context) (held bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	slots, finder, err := w.list(ctx)
	if err != nil {
		return false, err
	}
	if i := slices.IndexFunc(slots, func(l *lease) bool { return holder(l) == w.config.Node }); i >= 0 {
		err := w.adopt(ctx, slots[i])
		return err == nil, err
	}
	if err := w.countNodes(ctx); err != nil {
		return false, err
	}
	if slots, err = w.removeExpired(ctx, slots); err != nil {
		return false, err
	}
	limit := w.config.Limit.of(w.nodes)
	if len(slots) >= limit {
		if slots, err = w.removeReplaced(ctx, slots, finder); err != nil || len(slots) >= limit {
			return false, err
		}
	}
	slot := newLease(pickFree(slots, min(limit, len(slots)+max(w.nodes, 1))), roleSlot)
	claim(slot, w.config.Node)
	if _, err := w.config.Leases.Create(ctx, slot, metav1.CreateOptions{}); err != nil {
		return false, err
	}
	w.startRenewing(ctx, slot.Name)
	return true, nil
}

// adopt resumes a slot that is held in this node's name. A new machine can get an old one's address, and so its
// Node name. A hand-over from before this Node was created is the old machine's, so adopt clears it.
func (w *waiter) adopt(ctx context.Context, slot *lease) error {
	if isHandedOver(slot) {
		node, err := w.config.Nodes.Get(ctx, w.config.Node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.CreationTimestamp.After(handedOverAt(slot)) {
			delete(slot.Annotations, handOverAnnotation)
		}
	}
	return w.resume(ctx, slot)
}

// countNodes lists a single Node, and adds the list's remainingItemCount.
func (w *waiter) countNodes(ctx context.Context) error {
	if time.Since(w.counted) < max(recountAfter, 5*w.maxPause()) {
		return nil
	}
	page, err := w.config.Nodes.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return fmt.Errorf("count the nodes: %w", err)
	}
	w.nodes, w.counted = len(page.Items)+int(ptr.Deref(page.RemainingItemCount, 0)), time.Now()
	return nil
}

// removeExpired deletes the slots whose holders have stopped renewing them, and returns the others.
func (w *waiter) removeExpired(ctx context.Context, slots []*lease) ([]*lease, error) {
	var live []*lease
	for _, slot := range slots {
		if isHandedOver(slot) || w.seen.unchangedFor(slot) < duration(slot) {
			live = append(live, slot)
			continue
		}
		if err := w.free(ctx, slot, "freed a fleet slot that was not renewed"); err != nil {
			return nil, err
		}
	}
	return live, nil
}

// free deletes another node's slot, unless it has changed since it was listed.
func (w *waiter) free(ctx context.Context, slot *lease, message string) error {
	if err := w.config.Leases.Delete(ctx, slot.Name, ifUnchanged(slot)); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	w.config.Log.Info(message, "slot", slot.Name, "holder", holder(slot))
	return nil
}

// pickFree chooses a free name at random, so that waiters seldom collide. It considers only as many names as
// the limit has room for, so waiters cannot exceed a lowered limit while a slot with a high number is still held.
func pickFree(taken []*lease, limit int) string {
	names := make(map[string]bool, len(taken))
	for _, slot := range taken {
		names[slot.Name] = true
	}
	var free []string
	for i := 0; len(taken)+len(free) < limit; i++ {
		if name := slotName(i); !names[name] {
			free = append(free, name)
		}
	}
	return free[rand.IntN(len(free))]
}
