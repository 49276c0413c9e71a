package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Reading every Node is dear, so waiters take turns: the one that manages to write the scout's Lease looks.
// That Lease also remembers which new Node has freed which slot.
const (
	scoutName              = "slot-scout"
	replacementsAnnotation = "nodesteward.dev/replacements"

	nodesPerPage = 50
)

// replacements is the value of replacementsAnnotation.
type replacements struct {
	Version int `json:"version"`
	// Slots maps a new Node to the slot that it freed.
	Slots map[types.UID]types.UID `json:"slots"`
}

// newcomer is a Node that was created after a hand-over.
type newcomer struct {
	uid     types.UID
	created time.Time
	ready   bool
}

// removeReplaced deletes the handed-over slots for which a new Node is Ready, and returns the others.
func (w *waiter) removeReplaced(ctx context.Context, slots []*lease, scout *lease) ([]*lease, error) {
	handed := slices.DeleteFunc(slices.Clone(slots), func(l *lease) bool { return !isHandedOver(l) })
	if len(handed) == 0 {
		w.oldestHandOver.Store(nil)
		return slots, nil
	}
	slices.SortFunc(handed, func(a, b *lease) int { return handedOverAt(a).Compare(handedOverAt(b)) })
	oldest := handedOverAt(handed[0])
	w.oldestHandOver.Store(&oldest)

	if scout != nil && w.seen.quietFor(scout) < w.longestPause() {
		return slots, nil
	}
	scout, err := w.takeTurn(ctx, scout)
	if err != nil {
		return nil, err
	}
	newcomers, err := w.findNewcomers(ctx, oldest)
	if err != nil {
		return nil, err
	}
	paired, err := w.recordPairs(ctx, scout, handed, newcomers)
	if err != nil {
		return nil, err
	}
	for _, slot := range handed {
		if !paired[slot.UID] {
			continue
		}
		if err := w.config.Leases.Delete(ctx, slot.Name, unchanged(slot)); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		w.config.Log.Info("freed a fleet slot because a new node is ready", "slot", slot.Name, "holder", holder(slot))
	}
	return slices.DeleteFunc(slots, func(l *lease) bool { return isHandedOver(l) && paired[l.UID] }), nil
}

func (w *waiter) takeTurn(ctx context.Context, scout *lease) (*lease, error) {
	if scout == nil {
		scout = newLease(scoutName, roleScout)
		claim(scout, w.config.Node)
		return w.config.Leases.Create(ctx, scout, metav1.CreateOptions{})
	}
	claim(scout, w.config.Node)
	return w.config.Leases.Update(ctx, scout, metav1.UpdateOptions{})
}

// findNewcomers returns the Nodes created after the given second, oldest first.
// Timestamps are whole seconds, and no replacement joins within the one in which it was asked for.
func (w *waiter) findNewcomers(ctx context.Context, since time.Time) ([]newcomer, error) {
	var found []newcomer
	for options := (metav1.ListOptions{Limit: nodesPerPage}); ; {
		page, err := w.config.Nodes.List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("look for new nodes: %w", err)
		}
		for i := range page.Items {
			if node := &page.Items[i]; node.CreationTimestamp.After(since) {
				found = append(found, newcomer{node.UID, node.CreationTimestamp.Time, isReady(node)})
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			slices.SortFunc(found, func(a, b newcomer) int { return a.created.Compare(b.created) })
			return found, nil
		}
	}
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// recordPairs gives each Ready newcomer that has freed no slot yet the oldest slot that it can free, and returns
// the slots that have a newcomer. The pairs are stored before any slot is deleted, so a crash counts no Node twice.
func (w *waiter) recordPairs(ctx context.Context, scout *lease, handed []*lease, newcomers []newcomer) (map[types.UID]bool, error) {
	var before replacements
	// An unreadable list counts as empty: at worst, each new Node frees one slot more.
	_ = json.Unmarshal([]byte(scout.Annotations[replacementsAnnotation]), &before)

	// Nodes older than every hand-over can free nothing any more, and drop out of the list.
	after := replacements{Version: 1, Slots: map[types.UID]types.UID{}}
	paired := map[types.UID]bool{}
	for _, node := range newcomers {
		if slot, used := before.Slots[node.uid]; used {
			after.Slots[node.uid], paired[slot] = slot, true
		}
	}
	for _, node := range newcomers {
		if _, used := after.Slots[node.uid]; used || !node.ready {
			continue
		}
		i := slices.IndexFunc(handed, func(l *lease) bool { return !paired[l.UID] && node.created.After(handedOverAt(l)) })
		if i >= 0 {
			after.Slots[node.uid], paired[handed[i].UID] = handed[i].UID, true
		}
	}
	value, err := json.Marshal(after)
	if err != nil || string(value) == scout.Annotations[replacementsAnnotation] {
		return paired, err
	}
	metav1.SetMetaDataAnnotation(&scout.ObjectMeta, replacementsAnnotation, string(value))
	_, err = w.config.Leases.Update(ctx, scout, metav1.UpdateOptions{})
	return paired, err
}
