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
)

const (
	firstPause = 250 * time.Millisecond
	// A waiter's pause grows to basePause, plus pausePerNode for each node in the cluster,
	// so that all of them together try about 22 times a second at most.
	basePause    = time.Second
	pausePerNode = 30 * time.Millisecond

	recountAfter = time.Minute
	roundTimeout = time.Minute
)

// waiter is one call of Acquire.
type waiter struct {
	*Slots
	seen    sightings
	nodes   int
	counted time.Time
}

// Acquire blocks until this node holds a slot, or ctx ends. The slot is renewed until Release, HandOver or Close.
func (s *Slots) Acquire(ctx context.Context) error {
	defer s.oldestHandOver.Store(nil)
	w := &waiter{Slots: s, seen: sightings{}}
	var logged string
	for pause := firstPause; ; pause = min(2*pause, w.longestPause()) {
		held, err := w.try(ctx)
		if held {
			return nil
		}
		if err != nil && ctx.Err() == nil && !isRace(err) && err.Error() != logged {
			logged = err.Error()
			s.config.Log.Warn("cannot take a fleet slot", "error", err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for a fleet slot: %w", errors.Join(ctx.Err(), err))
		case <-time.After(wait.Jitter(pause, 1)):
		}
	}
}

// isRace is lostRace without NotFound, which is also how a missing namespace shows.
func isRace(err error) bool { return lostRace(err) && !apierrors.IsNotFound(err) }

func (w *waiter) longestPause() time.Duration {
	return basePause + time.Duration(w.nodes)*pausePerNode
}

func (w *waiter) try(ctx context.Context) (held bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	slots, scout, err := w.list(ctx)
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
		if slots, err = w.removeReplaced(ctx, slots, scout); err != nil || len(slots) >= limit {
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

// adopt goes on with a slot in this node's name. Names follow addresses and so come back: a slot
// that was handed over before this Node existed is an earlier machine's, and starts afresh.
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

// countNodes reads one Node and the number of those left out.
func (w *waiter) countNodes(ctx context.Context) error {
	if time.Since(w.counted) < max(recountAfter, 5*w.longestPause()) {
		return nil
	}
	page, err := w.config.Nodes.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return fmt.Errorf("count the nodes: %w", err)
	}
	w.nodes, w.counted = len(page.Items), time.Now()
	if page.RemainingItemCount != nil {
		w.nodes += int(*page.RemainingItemCount)
	}
	return nil
}

// removeExpired deletes the slots whose holders have stopped renewing them, and returns the others.
func (w *waiter) removeExpired(ctx context.Context, slots []*lease) ([]*lease, error) {
	var live []*lease
	for _, slot := range slots {
		if isHandedOver(slot) || w.seen.quietFor(slot) < duration(slot) {
			live = append(live, slot)
			continue
		}
		if err := w.config.Leases.Delete(ctx, slot.Name, unchanged(slot)); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		w.config.Log.Info("freed a fleet slot that was not renewed", "slot", slot.Name, "holder", holder(slot))
	}
	return live, nil
}

// pickFree chooses at random, so that waiters seldom collide, among just as many names as there is room for,
// so that together they keep to a limit that has shrunk below the numbers of slots still held.
func pickFree(taken []*lease, limit int) string {
	names := make(map[string]bool, len(taken))
	for _, slot := range taken {
		names[slot.Name] = true
	}
	skip := rand.IntN(limit - len(taken))
	for i := 0; ; i++ {
		if name := slotName(i); !names[name] {
			if skip == 0 {
				return name
			}
			skip--
		}
	}
}
