package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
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

// Claim says which drain wants a slot.
type Claim struct {
	// Pausable drains wait while the fleet is paused.
	Pausable bool
	// Roll is the ID of the drain's roll, if it has one, and RollLimit is how many slots that roll may hold.
	Roll      string
	RollLimit int
	// Group is set for an automatic reboot or replacement, which waits while that group is halted.
	Group *Group
	// OnWait, if set, is told the cause after each attempt that fails. A halt has a detail.
	OnWait func(cause departure.Wait, detail string)
}

// waiter is one call of Acquire.
type waiter struct {
	*Slots
	Claim
	cause   departure.Wait
	detail  string
	seen    observedVersions
	nodes   int
	counted time.Time
	// listed is when the slots were last listed, and cutOff is set if a list has failed since.
	listed time.Time
	cutOff bool
}

// Acquire blocks until this node holds a slot, its roll is Halted, or ctx ends. The slot is renewed until Release, HandOver or Close.
func (s *Slots) Acquire(ctx context.Context, claim Claim) error {
	defer s.oldestHandOver.Store(nil)
	w := &waiter{Slots: s, Claim: claim, seen: observedVersions{}}
	var logged string
	// The real maximum depends on the number of nodes, which only an attempt finds out.
	pauses := retry.Backoff{First: firstPause, Max: time.Hour}.Pauses()
	for {
		held, err := w.try(ctx)
		if held || errors.As(err, new(Halted)) {
			return err
		}
		if w.OnWait != nil {
			w.OnWait(cmp.Or(w.cause, departure.ForSlot), w.detail)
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
	found, err := w.observe(ctx)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(found.slots, w.isOwn) {
		return w.confirm(ctx, found)
	}
	if err := w.countNodes(ctx); err != nil {
		return false, err
	}
	if open, err := w.mayStart(found); !open && w.cause != departure.ForHalt || err != nil {
		return false, err
	}
	found.slots, err = w.removeExpired(ctx, found.slots)
	if err != nil {
		return false, err
	}
	limit := w.config.Limit.Of(w.nodes)
	mustWait := func() bool {
		return len(found.slots) >= limit || w.rollIsFull(found.slots) || slices.ContainsFunc(found.slots, w.isOverdueBefore)
	}
	if mustWait() || w.cause == departure.ForHalt {
		found, err = w.review(ctx, found)
		if err != nil {
			return false, err
		}
		if open, err := w.mayStart(found); !open || mustWait() {
			return false, err
		}
	}
	slots := found.slots
	slot := newLease(pickFree(slots, min(limit, len(slots)+max(w.nodes, 1))), roleSlot)
	claim(slot, w.config.Node)
	if w.Roll != "" {
		slot.Annotations = map[string]string{rollAnnotation: w.Roll}
	}
	if _, err := w.config.Leases.Create(ctx, slot, metav1.CreateOptions{}); err != nil {
		return false, err
	}
	if w.Roll == "" && w.Group == nil {
		w.startRenewing(ctx, slot.Name)
		return true, nil
	}
	// The slots' names keep the fleet's limit, but not a roll's. Of several that take its last place, the last sees the others.
	// And the slot may have been freed just now, by a node that failed.
	found, err = w.list(ctx)
	if err != nil {
		return false, err
	}
	return w.confirm(ctx, found)
}

// observe lists the Leases. The time of an outage does not count towards their expiry, because nobody could renew one.
func (w *waiter) observe(ctx context.Context) (listing, error) {
	found, err := w.list(ctx)
	if err == nil {
		if w.cutOff {
			w.seen.discount(time.Since(w.listed))
		}
		w.listed = time.Now()
	}
	w.cutOff = err != nil
	return found, err
}

// isOverdueBefore reports whether a node of the waiter's roll or group has not come back in time. A dead node halts nothing itself.
func (w *waiter) isOverdueBefore(slot *lease) bool {
	related := w.Roll != "" && rollOf(slot) == w.Roll || w.Group != nil && successorOf(slot).Group == *w.Group
	return related && isHandedOver(slot) && isOverdue(slot, 1)
}

// mayStart is false under a pause or the halt of a group, and with an error once the roll is halted.
func (w *waiter) mayStart(found listing) (bool, error) {
	w.cause, w.detail = "", ""
	if err := found.halted(w.Roll); err != nil {
		return false, err
	}
	if halts := w.haltsOfGroup(found); len(halts) > 0 {
		w.cause, w.detail = departure.ForHalt, haltedGroupOf(halts[0]).String()
	}
	if w.Pausable && found.paused {
		w.cause, w.detail = departure.ForPause, ""
	}
	return w.cause == "", nil
}

// confirm keeps the slot that is held in this node's name if the drain may start, and else gives it back.
func (w *waiter) confirm(ctx context.Context, found listing) (held bool, err error) {
	i := slices.IndexFunc(found.slots, w.isOwn)
	if i < 0 {
		return false, nil
	}
	own := found.slots[i]
	open, err := w.mayStart(found)
	if open && !w.rollIsFull(slices.Delete(found.slots, i, i+1)) {
		err := w.adopt(ctx, own)
		return err == nil, err
	}
	if !isHandedOver(own) {
		err = cmp.Or(err, w.config.Leases.Delete(ctx, own.Name, ifUnchanged(own)))
	}
	return false, err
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
	count, err := kube.CountNodes(ctx, w.config.Nodes)
	if err == nil {
		w.nodes, w.counted = count, time.Now()
	}
	return err
}

// removeExpired deletes the slots whose holders have stopped renewing them, and returns the others.
func (w *waiter) removeExpired(ctx context.Context, slots []*lease) ([]*lease, error) {
	var live []*lease
	for _, slot := range slots {
		if isHandedOver(slot) || w.seen.unchangedFor(slot) < duration(slot) {
			live = append(live, slot)
			continue
		}
		if err := w.expire(ctx, slot); err != nil {
			return nil, err
		}
	}
	return live, nil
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
