package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/recovery"
)

// Recovery says whether what a node carried is back. A recovery.Checker does.
type Recovery interface {
	Node(ctx context.Context, carried departure.Carried, n *corev1.Node, down time.Time, settle time.Duration) error
	Workloads(ctx context.Context, carried departure.Carried, settle time.Duration) error
}

// review frees the handed-over slots whose nodes are back with all that they carried, halts the roll and the group of
// those that are overdue, and lifts the halts of groups that have recovered. It returns what is left.
func (w *waiter) review(ctx context.Context, found listing) (listing, error) {
	handedOver := slices.DeleteFunc(slices.Clone(found.slots), func(l *lease) bool { return !isHandedOver(l) })
	slices.SortFunc(handedOver, func(a, b *lease) int { return handedOverAt(a).Compare(handedOverAt(b)) })
	var oldest time.Time
	w.oldestHandOver.Store(nil)
	if len(handedOver) > 0 {
		oldest = handedOverAt(handedOver[0])
		w.oldestHandOver.Store(new(oldest))
	}
	halts := w.haltsOfGroup(found)
	for _, halt := range halts {
		oldest = departure.Earliest(oldest, groupHaltOf(halt).At)
	}
	if len(handedOver)+len(halts) == 0 || found.finder != nil && w.seen.unchangedFor(found.finder) < w.maxPause() {
		return found, nil
	}
	finder, err := w.claimFinder(ctx, found.finder)
	if err != nil {
		return found, err
	}
	nodes, err := w.findNewNodes(ctx, oldest)
	if err != nil {
		return found, err
	}
	// A node that is lost in a reboot may have a broken kernel, so no replacement lets its roll go on.
	replaceable := slices.DeleteFunc(slices.Clone(handedOver), func(slot *lease) bool {
		return successorOf(slot).Reboot && (!nodes.isGone(holder(slot), handedOverAt(slot)) || rollOf(slot) != "")
	})
	unclaimed := slices.DeleteFunc(slices.Clone(nodes.new), func(n newNode) bool {
		return slices.ContainsFunc(handedOver, func(slot *lease) bool { return successorOf(slot).Node == n.name })
	})
	successors, err := w.recordPairs(ctx, finder, replaceable, unclaimed)
	if err != nil {
		return found, err
	}
	var changed bool
	for _, slot := range handedOver {
		successor := cmp.Or(nodes.sharedBy(slot), successors[slot.UID])
		freed, err := w.reviewSlot(ctx, found, slot, successor, nodes.isGone(holder(slot), handedOverAt(slot)))
		if err != nil {
			return found, err
		}
		changed = changed || freed
	}
	for _, halt := range halts {
		if w.hasRecovered(ctx, groupHaltOf(halt), nodes) {
			if err := w.free(ctx, halt, "lifted the halt of a group that has recovered"); err != nil {
				return found, err
			}
			changed = true
		}
	}
	if changed {
		return w.list(ctx) // a freed slot may have left a halt
	}
	return found, nil
}

// reviewSlot takes the name of the slot's new Node, if it has one. A rebooted node checks itself, unless it is overdue.
func (w *waiter) reviewSlot(ctx context.Context, found listing, slot *lease, successor string, gone bool) (freed bool, _ error) {
	wanted := successorOf(slot)
	if wanted.Node != "" && !(gone && sharesSuccessor(slot)) {
		var err error
		if successor, err = w.launchedSuccessor(ctx, slot, gone); err != nil {
			return false, err
		}
	}
	switch {
	case successor != "":
	case wanted.Reboot && gone && rollOf(slot) != "":
		return true, w.fail(ctx, slot, nil, "its Node was deleted while it rebooted")
	case !isOverdue(slot, 1):
		return false, nil
	case wanted.Reboot && !gone:
		successor = holder(slot)
	case wanted.Automatic:
		return false, nil // the slot itself keeps the fleet from losing more nodes
	default:
		return true, w.fail(ctx, slot, nil, fmt.Sprintf("after %s, no new node has taken its place", time.Duration(wanted.Timeout)))
	}
	n, err := w.config.Nodes.Get(ctx, successor, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	_, freed, err = w.settle(ctx, found, slot, n)
	return freed, err
}

// launchedSuccessor returns "" until the holder's machine is on its way out, which needs the slot, and while the new Node is missing.
func (w *waiter) launchedSuccessor(ctx context.Context, slot *lease, gone bool) (string, error) {
	if !gone {
		old, err := w.config.Nodes.Get(ctx, holder(slot), metav1.GetOptions{})
		if err != nil {
			return "", kube.IgnoreNotFound(err)
		}
		if state, _ := node.Load(old); !state.Record.Irreversible() && (state.Record == nil || !state.Record.Terminating) {
			return "", nil
		}
	}
	n, err := w.config.Nodes.Get(ctx, successorOf(slot).Node, metav1.GetOptions{})
	if err != nil {
		return "", kube.IgnoreNotFound(err)
	}
	return n.Name, nil
}

func isOverdue(slot *lease, timeouts int) bool {
	wanted := successorOf(slot)
	return wanted.Timeout > 0 && time.Since(handedOverAt(slot)) > time.Duration(timeouts)*time.Duration(wanted.Timeout+wanted.Settle)
}

// MostTimeouts is how often a slot may wait for --ready-timeout.
const MostTimeouts = 2

// timeoutsFor says for how many time-outs a slot may wait. It gets a second one if a read has failed, or if the problem may be
// a later drain's doing: a node that moves a workload's pods one after another leaves no moment at which that is whole.
func (l listing) timeoutsFor(problem error, slot *lease) int {
	if !errors.As(problem, new(recovery.NotBack)) {
		return MostTimeouts
	}
	short, is := errors.AsType[recovery.Short](problem)
	isLater := func(other *lease) bool { return !isHandedOver(other) || handedOverAt(other).After(handedOverAt(slot)) }
	if is && short.IsNewerThan(handedOverAt(slot)) && (short.IsReady() || slices.ContainsFunc(l.slots, isLater)) {
		return MostTimeouts
	}
	return 1
}

// settle frees a slot if all is back on the Node that follows its holder, or if the time for that is over.
// Problem says what is not back. What cannot be read counts as not back.
func (s *Slots) settle(ctx context.Context, found listing, slot *lease, n *corev1.Node) (problem error, freed bool, err error) {
	stored := handOverOf(slot)
	problem = s.checkBack(ctx, stored, n)
	switch {
	case ctx.Err() != nil:
		return problem, false, ctx.Err()
	case problem == nil:
		return nil, true, s.succeed(ctx, slot, n)
	case isOverdue(slot, found.timeoutsFor(problem, slot)):
		problem = fmt.Errorf("after %s, %w", time.Duration(stored.Timeout), problem)
		return problem, true, s.fail(ctx, slot, n, problem.Error())
	}
	if text := fmt.Sprintf("%.500s", problem); text != slot.Annotations[missingAnnotation] {
		slot.Annotations[missingAnnotation] = text
		_, _ = s.config.Leases.Update(ctx, slot, metav1.UpdateOptions{}) // it is only for show
	}
	return problem, false, nil
}

// checkBack returns nil if a Node has taken the place of one that went down, and all that that one carried is back.
func (s *Slots) checkBack(ctx context.Context, stored handOver, n *corev1.Node) error {
	if stored.Reboot && !n.CreationTimestamp.After(stored.At) && (stored.BootID == "" || stored.BootID == n.Status.NodeInfo.BootID) {
		return recovery.NotBack(n.Name + " has not come back from its reboot")
	}
	if err := s.config.Recovery.Node(ctx, stored.Carried, n, cmp.Or(stored.Launched, stored.At), time.Duration(stored.Settle)); err != nil {
		return err
	}
	return s.config.Recovery.Workloads(ctx, stored.Carried, time.Duration(stored.Settle))
}

func (s *Slots) succeed(ctx context.Context, slot *lease, n *corev1.Node) error {
	if err := s.noteInRoll(ctx, rollOf(slot), func(r *Roll) { r.addRolled(holder(slot), n) }); err != nil {
		return err
	}
	if err := (Turns{s.config.Leases}).endAll(ctx, holder(slot), successorOf(slot).Workloads); err != nil {
		return err
	}
	return s.free(ctx, slot, "freed a fleet slot because its node and workloads are back")
}

// fail halts the slot's roll and its group, and only then frees it. The Node is nil if none has followed the holder.
func (s *Slots) fail(ctx context.Context, slot *lease, n *corev1.Node, reason string) error {
	halt := groupHalt{Node: holder(slot), Reason: fmt.Sprintf("%.1000s", reason), handOver: handOverOf(slot)}
	if n != nil {
		halt.On = n.Name
	}
	if err := s.haltRoll(ctx, rollOf(slot), holder(slot), halt.Reason, n); err != nil {
		return err
	}
	if err := s.haltGroup(ctx, halt); err != nil {
		return err
	}
	return s.free(ctx, slot, "freed a fleet slot whose node or workloads did not come back")
}

// NotRecovered is the error of a rebooted node whose slot was freed with something still missing.
type NotRecovered struct{ Reason string }

func (n NotRecovered) Error() string { return n.Reason }

// CheckReboot frees this node's slot after a reboot, once all that the node carried is back. Until then it returns what is missing.
// It returns nil at once if the slot does not wait for that.
func (s *Slots) CheckReboot(ctx context.Context, own *corev1.Node) error {
	found, err := s.list(ctx)
	if err != nil {
		return err
	}
	rebooted := func(stored handOver) bool {
		return stored.Reboot && stored.BootID != "" && stored.BootID != own.Status.NodeInfo.BootID
	}
	i := slices.IndexFunc(found.slots, s.isOwn)
	if i < 0 {
		// A waiter may have seen the time run out first.
		if at := slices.IndexFunc(found.groupHalts, s.isOwn); at >= 0 && rebooted(groupHaltOf(found.groupHalts[at]).handOver) {
			return NotRecovered{groupHaltOf(found.groupHalts[at]).Reason}
		}
		return nil
	}
	if !rebooted(handOverOf(found.slots[i])) {
		return nil
	}
	problem, freed, err := s.settle(ctx, found, found.slots[i], own)
	if err == nil && freed && problem != nil {
		return NotRecovered{problem.Error()}
	}
	return errors.Join(err, problem)
}
