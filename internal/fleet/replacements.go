package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/node"
)

// Listing every Node is expensive, so only one waiter at a time looks for replacements: the one whose write
// to the finder Lease succeeds. That Lease also records which new Node has freed which slot.
const (
	finderLeaseName        = "slot-scout"
	replacementsAnnotation = "nodesteward.dev/replacements"

	nodesPerPage = 50
)

// replacements is the value of replacementsAnnotation.
type replacements struct {
	Version int `json:"version"`
	// Slots maps a new Node to the slot that it freed.
	Slots map[types.UID]types.UID `json:"slots"`
}

// newNode is a Node that was created after a hand-over.
type newNode struct {
	uid     types.UID
	created time.Time
	ready   bool
	labels  map[string]string
}

// succeeds reports whether the Node can take the place of a slot's holder.
func (n newNode) succeeds(slot *lease) bool {
	wanted := successorOf(slot)
	return n.ready && n.created.After(handedOverAt(slot)) && (wanted.Group == "" || n.labels[wanted.GroupLabel] == wanted.Group)
}

// removeReplaced deletes the handed-over slots for which a new Node takes pods, and returns the others.
func (w *waiter) removeReplaced(ctx context.Context, slots []*lease, finder *lease) ([]*lease, error) {
	handedOver := slices.DeleteFunc(slices.Clone(slots), func(l *lease) bool { return !isHandedOver(l) })
	if len(handedOver) == 0 {
		w.oldestHandOver.Store(nil)
		return slots, nil
	}
	slices.SortFunc(handedOver, func(a, b *lease) int { return handedOverAt(a).Compare(handedOverAt(b)) })
	oldest := handedOverAt(handedOver[0])
	w.oldestHandOver.Store(&oldest)

	if finder != nil && w.seen.unchangedFor(finder) < w.maxPause() {
		return slots, nil
	}
	finder, err := w.claimFinder(ctx, finder)
	if err != nil {
		return nil, err
	}
	newNodes, created, err := w.findNewNodes(ctx, oldest)
	if err != nil {
		return nil, err
	}
	gone := func(slot *lease) bool {
		at, exists := created[holder(slot)]
		return !exists || at.After(handedOverAt(slot))
	}
	// A node that is lost in a reboot may have a broken kernel, so no replacement lets its roll go on.
	lost := func(slot *lease) bool {
		return successorOf(slot).Reboot && gone(slot) && slot.Annotations[rollAnnotation] != ""
	}
	replaceable := slices.DeleteFunc(slices.Clone(handedOver), func(l *lease) bool { return successorOf(l).Reboot && !gone(l) || lost(l) })
	paired, err := w.recordPairs(ctx, finder, replaceable, newNodes)
	if err != nil {
		return nil, err
	}
	for _, slot := range handedOver {
		switch timeout := time.Duration(successorOf(slot).Timeout); {
		case paired[slot.UID]:
			err = w.free(ctx, slot, "freed a fleet slot because a new node is ready")
		case lost(slot), timeout > 0 && time.Since(handedOverAt(slot)) > timeout:
			err = w.abandon(ctx, slot, "freed a fleet slot whose node neither came back nor was replaced")
		default:
			continue
		}
		if err != nil {
			return nil, err
		}
		slots = slices.DeleteFunc(slots, func(l *lease) bool { return l == slot })
	}
	return slots, nil
}

func (w *waiter) claimFinder(ctx context.Context, finder *lease) (*lease, error) {
	if finder == nil {
		finder = newLease(finderLeaseName, roleFinder)
		claim(finder, w.config.Node)
		return w.config.Leases.Create(ctx, finder, metav1.CreateOptions{})
	}
	claim(finder, w.config.Node)
	return w.config.Leases.Update(ctx, finder, metav1.UpdateOptions{})
}

// findNewNodes returns the Nodes created after the given second, oldest first, and when each Node was created.
// Timestamps are whole seconds, and a replacement never joins in the second in which it was requested.
// It pages by hand, because kube.Collect reads pages ahead.
func (w *waiter) findNewNodes(ctx context.Context, since time.Time) (found []newNode, created map[string]time.Time, _ error) {
	created = map[string]time.Time{}
	for options := (metav1.ListOptions{Limit: nodesPerPage}); ; {
		page, err := w.config.Nodes.List(ctx, options)
		if err != nil {
			return nil, nil, fmt.Errorf("look for new nodes: %w", err)
		}
		for i := range page.Items {
			n := &page.Items[i]
			if created[n.Name] = n.CreationTimestamp.Time; n.CreationTimestamp.After(since) {
				found = append(found, newNode{n.UID, n.CreationTimestamp.Time, node.TakesPods(n), n.Labels})
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			slices.SortFunc(found, func(a, b newNode) int { return a.created.Compare(b.created) })
			return found, created, nil
		}
	}
}

// recordPairs pairs each Ready new Node that has freed no slot yet with the oldest slot that it can free, and returns
// the paired slots. It stores the pairs before any slot is deleted, so that no Node frees a second slot after a crash.
func (w *waiter) recordPairs(ctx context.Context, finder *lease, handedOver []*lease, newNodes []newNode) (map[types.UID]bool, error) {
	var before replacements
	// An unreadable list counts as empty: at worst, each new Node frees one slot more.
	_ = json.Unmarshal([]byte(finder.Annotations[replacementsAnnotation]), &before)

	// A Node that is older than every hand-over can free no slot, so it is dropped from the list.
	after := replacements{Version: 1, Slots: map[types.UID]types.UID{}}
	paired := map[types.UID]bool{}
	for _, node := range newNodes {
		if slot, used := before.Slots[node.uid]; used {
			after.Slots[node.uid], paired[slot] = slot, true
		}
	}
	for _, node := range newNodes {
		if _, used := after.Slots[node.uid]; used {
			continue
		}
		i := slices.IndexFunc(handedOver, func(l *lease) bool { return !paired[l.UID] && node.succeeds(l) })
		if i >= 0 {
			after.Slots[node.uid], paired[handedOver[i].UID] = handedOver[i].UID, true
		}
	}
	value, err := json.Marshal(after)
	if err != nil || string(value) == finder.Annotations[replacementsAnnotation] {
		return paired, err
	}
	metav1.SetMetaDataAnnotation(&finder.ObjectMeta, replacementsAnnotation, string(value))
	_, err = w.config.Leases.Update(ctx, finder, metav1.UpdateOptions{})
	return paired, err
}
