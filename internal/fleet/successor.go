package fleet

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// FreeReplaced has a new Node review the slots as a waiter does, because no waiter is left
// after the last node of a roll. It costs one request unless a slot waits for such a Node, or a launch may concern it.
// It returns that launch's token if the Node turns out to be surplus.
func (s *Slots) FreeReplaced(ctx context.Context, own *corev1.Node, endOrphans EndOrphans) (surplus string, err error) {
	err = s.reviewWhile(ctx, func(found listing) (open bool) {
		open, surplus = s.followLaunches(ctx, found, own, endOrphans)
		return surplus == "" && (open || found.waitsFor(asSuccessor(own)))
	})
	return surplus, err
}

// ReviewRoll does the same for a command that follows a roll. A new Node with a bad image may have no agent.
func (s *Slots) ReviewRoll(ctx context.Context, roll string) error {
	return s.reviewWhile(ctx, func(found listing) bool {
		return slices.ContainsFunc(found.slots, func(slot *lease) bool { return rollOf(slot) == roll && isHandedOver(slot) })
	})
}

// reviewWhile returns early only if the API server refuses a call.
func (s *Slots) reviewWhile(ctx context.Context, needed func(listing) bool) error {
	// Slots of its own keep this out of ReplacementWait.
	w := &waiter{Slots: New(s.config), seen: observedVersions{}}
	attempt := func() (again bool, err error) {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		found, err := w.list(ctx)
		if err != nil || !needed(found) {
			return err != nil, err
		}
		if err := w.countNodes(ctx); err != nil {
			return true, err
		}
		_, err = w.review(ctx, found)
		return true, err
	}
	for {
		again, err := attempt()
		if !again || kube.IsRefusal(err) {
			return err
		}
		if !wake.Sleep(ctx, wait.Jitter(w.maxPause(), 1)) {
			return ctx.Err()
		}
	}
}

// waitsFor reports whether there is a slot that the Node could free.
func (l listing) waitsFor(n newNode) bool {
	return len(l.slotsFor(n)) > 0 || slices.ContainsFunc(l.slots, n.isSharedBy)
}

// slotsFor returns the slot that has launched the Node or been paired with it, or else those that it could be paired with.
func (l listing) slotsFor(n newNode) []*lease {
	if i := slices.IndexFunc(l.slots, func(slot *lease) bool { return successorOf(slot).Node == n.name }); i >= 0 {
		return []*lease{l.slots[i]}
	}
	paired, used := pairsIn(l.finder)[n.uid]
	return slices.DeleteFunc(slices.Clone(l.slots), func(slot *lease) bool {
		return !isHandedOver(slot) || successorOf(slot).Reboot || !n.succeeds(slot) || used && slot.UID != paired
	})
}

// noteReplaced tells a slot that still waits for this node that it will not stay.
func (s *Slots) noteReplaced(ctx context.Context, found listing) error {
	isNoted := func(slot *lease) bool { return slot.Annotations[replacedAnnotation] == s.config.Node }
	if !slices.ContainsFunc(found.slots, isHandedOver) || slices.ContainsFunc(found.slots, isNoted) {
		return nil
	}
	own, err := s.config.Nodes.Get(ctx, s.config.Node, metav1.GetOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	others := pairsIn(found.finder)
	delete(others, own.UID)
	taken := slices.Collect(maps.Values(others))
	for _, slot := range found.slotsFor(asSuccessor(own)) {
		if !slices.Contains(taken, slot.UID) {
			slot.Annotations[replacedAnnotation] = s.config.Node
			_, err := s.config.Leases.Update(ctx, slot, metav1.UpdateOptions{})
			return kube.IgnoreNotFound(err)
		}
	}
	return nil
}

func asSuccessor(own *corev1.Node) newNode {
	return newNode{own.Name, own.UID, own.CreationTimestamp.Time, true, own.Labels}
}
