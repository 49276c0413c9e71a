package cleanup

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// lease is one of the agents' Leases.
type lease struct {
	metav1.ObjectMeta
	// targets are those that a deleted Node left, and that its machine may still need.
	targets []departure.Target
	// orphan is a launch that no Node's record has.
	orphan *fleet.Launch
}

// listLeases gives each Node the Lease that lists the targets of its machine's earlier Node.
// Unless the Nodes are known, no machine counts as gone.
func (c *Cleaner) listLeases(ctx context.Context, nodes []*nodeCleanup, known bool) ([]*lease, error) {
	leases, err := kube.Collect(ctx, c.API.Leases(c.Namespace).List, metav1.ListOptions{LabelSelector: "!" + history.Label},
		func(l *coordinationv1.Lease) *lease { return &lease{ObjectMeta: l.ObjectMeta} })
	if err != nil {
		return nil, err
	}
	leases = slices.DeleteFunc(leases, func(l *lease) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Keys(l.Labels)), func(key string) bool { return strings.HasPrefix(key, keyPrefix) })
	})
	for _, l := range leases {
		l.orphan = orphanedLaunch(l, nodes)
		record, _ := departure.Decode[departure.Record](l.Annotations, departure.RecordAnnotation)
		if record == nil || len(record.ToUndo.Targets) == 0 {
			continue
		}
		l.targets = record.ToUndo.Targets
		i := slices.IndexFunc(nodes, func(n *nodeCleanup) bool { return n.listed.Name == l.Annotations[departure.NodeAnnotation] })
		switch {
		case i < 0:
			// If the machine still runs, a timer starts its kubelet at RestartAt, which registers a new Node.
			if known && time.Since(record.RestartAt) > departure.MachineStaysAfter {
				l.targets = nil
			}
		case nodes[i].listed.Spec.ProviderID == l.Annotations[departure.ProviderIDAnnotation]:
			nodes[i].earlier = l
		case nodes[i].listed.Spec.ProviderID != "":
			l.targets = nil // another machine has the name now
		}
	}
	return leases, nil
}

func (c *Cleaner) deleteLease(ctx context.Context, l *lease) Entry {
	entry := Entry{Object: "lease/" + l.Name}
	if len(l.targets) > 0 {
		entry.note("it stays, since it lists targets to register if Node %s is in service at a later run",
			l.Annotations[departure.NodeAnnotation])
		return entry
	}
	if l.orphan != nil {
		entry.note("its launch may have left the Auto Scaling group %s one larger than the %d instances that it wanted before",
			l.orphan.Group, l.orphan.Before.Desired)
	}
	if !c.DryRun {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		entry.fail(c.API.Leases(c.Namespace).Delete(ctx, l.Name, *metav1.NewPreconditionDeleteOptions(string(l.UID))))
	}
	if len(entry.Errors) == 0 {
		entry.Removed = []string{"the Lease"}
	}
	return entry
}
