package fleet

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// freeReplacedFor is several of the longest pauses in a cluster of 5,000 nodes.
const freeReplacedFor = 15 * time.Minute

// FreeReplaced has a new Node that takes pods look for replacements as a waiter does, because no waiter is left
// after the last node of a roll. It costs one request unless a slot waits for such a Node.
func (s *Slots) FreeReplaced(ctx context.Context, own *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, freeReplacedFor)
	defer cancel()
	// Slots of its own keep this out of ReplacementWait.
	w := &waiter{Slots: New(s.config), seen: observedVersions{}}
	self := newNode{own.UID, own.CreationTimestamp.Time, true, own.Labels}
	for {
		found, err := w.list(ctx)
		if err != nil || !found.waitsFor(self) {
			return err
		}
		if err = w.countNodes(ctx); err == nil {
			_, err = w.removeReplaced(ctx, found.slots, found.finder)
		}
		if err != nil && !lostRace(err) {
			return err
		}
		if !wake.Sleep(ctx, wait.Jitter(w.maxPause(), 1)) {
			return ctx.Err()
		}
	}
}

// waitsFor reports whether there is a slot that the Node could free, or has been paired with.
func (l listing) waitsFor(n newNode) bool {
	var pairs replacements
	if l.finder != nil {
		_ = json.Unmarshal([]byte(l.finder.Annotations[replacementsAnnotation]), &pairs) // unreadable counts as empty
	}
	paired, used := pairs.Slots[n.uid]
	return slices.ContainsFunc(l.slots, func(slot *lease) bool {
		return isHandedOver(slot) && !successorOf(slot).Reboot && n.succeeds(slot) && (!used || slot.UID == paired)
	})
}
