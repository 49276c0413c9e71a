package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// keepHalts is far longer than a node of a halted roll waits before it looks.
const keepHalts = 30 * 24 * time.Hour

// Halted is the error of a node whose roll has failed on another.
type Halted struct{ Node string }

func (h Halted) Error() string { return "the roll stopped, because it failed on " + h.Node }

// Halt keeps every further node of a roll from starting, after a failure on this one.
func (s *Slots) Halt(ctx context.Context, roll string) error {
	return s.halt(ctx, roll, s.config.Node)
}

// halt also deletes old halts, so that they do not add up.
func (s *Slots) halt(ctx context.Context, roll, failed string) error {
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

func (w *waiter) inRoll(l *lease) bool {
	return w.Roll != "" && l.Annotations[rollAnnotation] == w.Roll
}

func (w *waiter) halted(halts []*lease) error {
	if i := slices.IndexFunc(halts, w.inRoll); i >= 0 {
		return Halted{holder(halts[i])}
	}
	return nil
}

func (w *waiter) rollIsFull(slots []*lease) bool {
	taken := slices.DeleteFunc(slices.Clone(slots), func(slot *lease) bool { return !w.inRoll(slot) })
	return w.Roll != "" && len(taken) >= w.RollLimit
}

// expire frees a slot that was not renewed. Its roll goes on if something else, such as a spot interruption, has removed the node.
func (w *waiter) expire(ctx context.Context, slot *lease) error {
	if slot.Annotations[rollAnnotation] != "" {
		n, err := w.config.Nodes.Get(ctx, holder(slot), metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && (n.DeletionTimestamp != nil || n.CreationTimestamp.After(slot.CreationTimestamp.Time)) {
			return w.free(ctx, slot, "freed a fleet slot whose node was removed")
		} else if err != nil {
			return fmt.Errorf("look for the holder of %s: %w", slot.Name, err)
		}
	}
	return w.abandon(ctx, slot, "freed a fleet slot that was not renewed")
}

// abandon frees the slot of a node that cannot say that it has failed, and first halts its roll.
func (w *waiter) abandon(ctx context.Context, slot *lease, message string) error {
	if roll := slot.Annotations[rollAnnotation]; roll != "" {
		if err := w.halt(ctx, roll, holder(slot)); err != nil {
			return err
		}
	}
	if err := w.free(ctx, slot, message); err != nil || !w.inRoll(slot) {
		return err
	}
	return Halted{holder(slot)}
}
