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

// pairsIn takes an unreadable list for an empty one: at worst, each new Node frees one slot more.
func pairsIn(finder *lease) map[types.UID]types.UID {
	var stored replacements
	if finder != nil {
		_ = json.Unmarshal([]byte(finder.Annotations[replacementsAnnotation]), &stored)
	}
	return stored.Slots
}

// newNode is a Node that was created after a hand-over.
type newNode struct {
	name    string
	uid     types.UID
	created time.Time
	ready   bool
	labels  map[string]string
}

// follows reports whether the Node can take the place of one that left a group at that time.
func (n newNode) follows(group Group, left time.Time) bool {
	return n.ready && n.created.After(left) && (group.Name == "" || n.labels[group.Label] == group.Name)
}

// succeeds reports whether the Node can take the place of a slot's holder.
func (n newNode) succeeds(slot *lease) bool {
	return successorOf(slot).Node == "" && !sharesSuccessor(slot) && n.follows(successorOf(slot).Group, handedOverAt(slot))
}

func sharesSuccessor(slot *lease) bool { return slot.Annotations[replacedAnnotation] != "" }

// isSharedBy reports whether the Node can free a slot whose own new Node has been replaced, and still free another.
func (n newNode) isSharedBy(slot *lease) bool {
	return sharesSuccessor(slot) && n.follows(successorOf(slot).Group, handedOverAt(slot))
}

// nodeListing is the cluster's Nodes at one moment.
type nodeListing struct {
	// new is oldest first.
	new     []newNode
	created map[string]time.Time
}

// isGone reports whether the Node that had a name at some time has been deleted.
func (l nodeListing) isGone(name string, at time.Time) bool {
	created, exists := l.created[name]
	return !exists || created.After(at)
}

// sharedBy returns the slot's own new Node if that has stayed after all, or else the newest such Node, or "".
func (l nodeListing) sharedBy(slot *lease) (name string) {
	for _, n := range l.new {
		if n.isSharedBy(slot) && name != slot.Annotations[replacedAnnotation] {
			name = n.name
		}
	}
	return name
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

// findNewNodes counts a Node as new if it was created after the given second.
// Timestamps are whole seconds, and a replacement never joins in the second in which it was requested.
// It pages by hand, because kube.Collect reads pages ahead.
func (w *waiter) findNewNodes(ctx context.Context, since time.Time) (nodeListing, error) {
	found := nodeListing{created: map[string]time.Time{}}
	for options := (metav1.ListOptions{Limit: nodesPerPage}); ; {
		page, err := w.config.Nodes.List(ctx, options)
		if err != nil {
			return found, fmt.Errorf("look for new nodes: %w", err)
		}
		for i := range page.Items {
			n := &page.Items[i]
			found.created[n.Name] = n.CreationTimestamp.Time
			if n.CreationTimestamp.After(since) {
				found.new = append(found.new, newNode{n.Name, n.UID, n.CreationTimestamp.Time, node.TakesPods(n), n.Labels})
			}
		}
		if page.Continue == "" {
			slices.SortFunc(found.new, func(a, b newNode) int { return a.created.Compare(b.created) })
			return found, nil
		}
		options.Continue = page.Continue
	}
}

// recordPairs pairs each Ready new Node that has freed no slot yet with the oldest slot that it can free, and returns
// each paired slot's Node. It stores the pairs before any slot is deleted, so that no Node frees a second slot after a crash.
func (w *waiter) recordPairs(ctx context.Context, finder *lease, handedOver []*lease, newNodes []newNode) (map[types.UID]string, error) {
	before := pairsIn(finder)
	// A Node that is older than every hand-over can free no slot, so it is dropped from the list.
	after := replacements{Version: 1, Slots: map[types.UID]types.UID{}}
	paired := map[types.UID]string{}
	for _, node := range newNodes {
		if slot, used := before[node.uid]; used {
			after.Slots[node.uid], paired[slot] = slot, node.name
		}
	}
	for _, node := range newNodes {
		if _, used := after.Slots[node.uid]; used {
			continue
		}
		i := slices.IndexFunc(handedOver, func(l *lease) bool { return paired[l.UID] == "" && node.succeeds(l) })
		if i >= 0 {
			after.Slots[node.uid], paired[handedOver[i].UID] = handedOver[i].UID, node.name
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
