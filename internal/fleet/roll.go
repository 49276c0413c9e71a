package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// keepHalts is far longer than a node of a halted roll waits before it looks.
const keepHalts = 30 * 24 * time.Hour

// Halted is the error of a node whose roll has failed on another.
type Halted struct{ Node string }

func (h Halted) Error() string { return "the roll stopped, because it failed on " + h.Node }

// haltRoll keeps every further node of a roll from starting. It also deletes old halts, so that they do not add up.
// Successor is the Node that followed the one that failed, if any has.
func (s *Slots) haltRoll(ctx context.Context, roll, failed, reason string, successor *corev1.Node) error {
	if roll == "" {
		return nil
	}
	if err := s.noteInRoll(ctx, roll, func(r *Roll) {
		r.AddFailed(failed, reason)
		if successor != nil {
			r.addRolled(failed, successor)
		}
	}); err != nil {
		return err
	}
	halt := newLease(fmt.Sprintf("halt-%.8x", sha256.Sum256([]byte(roll))), roleHalt)
	halt.Annotations, halt.Spec.HolderIdentity = map[string]string{rollAnnotation: roll}, &failed
	if _, err := s.config.Leases.Create(ctx, halt, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("halt the roll: %w", err)
	}
	found, _ := s.list(ctx) // the next halt deletes what this one misses
	for _, old := range found.halts {
		if old.Name != halt.Name && time.Since(old.CreationTimestamp.Time) > keepHalts {
			_ = s.config.Leases.Delete(ctx, old.Name, ifUnchanged(old))
		}
	}
	return nil
}

func (w *waiter) inRoll(l *lease) bool { return w.Roll != "" && rollOf(l) == w.Roll }

// halted returns a Halted if the roll has failed on some node.
func (l listing) halted(roll string) error {
	if i := slices.IndexFunc(l.halts, func(halt *lease) bool { return roll != "" && rollOf(halt) == roll }); i >= 0 {
		return Halted{holder(l.halts[i])}
	}
	return nil
}

func (w *waiter) rollIsFull(slots []*lease) bool {
	taken := slices.DeleteFunc(slices.Clone(slots), func(slot *lease) bool { return !w.inRoll(slot) })
	return w.Roll != "" && len(taken) >= w.RollLimit
}

// expire frees a slot that was not renewed. Its roll goes on if something else, such as a spot interruption, has removed the node.
func (w *waiter) expire(ctx context.Context, slot *lease) error {
	if rollOf(slot) != "" {
		n, err := w.config.Nodes.Get(ctx, holder(slot), metav1.GetOptions{})
		if apierrors.IsNotFound(err) ||
			err == nil && (n.DeletionTimestamp != nil || n.CreationTimestamp.After(slot.CreationTimestamp.Time)) {
			return w.free(ctx, slot, "freed a fleet slot whose node was removed")
		} else if err != nil {
			return fmt.Errorf("look for the holder of %s: %w", slot.Name, err)
		}
	}
	// The node cannot say that it has failed.
	if err := w.haltRoll(ctx, rollOf(slot), holder(slot), "its agent stopped renewing its slot", nil); err != nil {
		return err
	}
	if err := w.free(ctx, slot, "freed a fleet slot that was not renewed"); err != nil || !w.inRoll(slot) {
		return err
	}
	return Halted{holder(slot)}
}

// RollSlot is a slot that a node of a roll holds.
type RollSlot struct {
	HandedOver bool
	// Missing says what was not back at the last review.
	Missing string
}

// RollSlots returns a roll's slots, by the names of their nodes.
func (s *Slots) RollSlots(ctx context.Context, roll string) (map[string]RollSlot, error) {
	found, err := s.list(ctx)
	slots := map[string]RollSlot{}
	for _, slot := range found.slots {
		if rollOf(slot) == roll {
			slots[holder(slot)] = RollSlot{isHandedOver(slot), slot.Annotations[missingAnnotation]}
		}
	}
	return slots, err
}
