package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const groupHaltAnnotation = "nodesteward.dev/halt"

// groupHalt keeps the automatic reboots and replacements of a group from starting, after one of its nodes has failed.
type groupHalt struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// On is the Node that followed it, if one has. Stayed is set if it never went down.
	On     string `json:"on,omitempty"`
	Stayed bool   `json:"stayed,omitempty"`
	handOver
}

// groupHaltOf takes an unreadable halt for one of the nodes that have no group.
func groupHaltOf(l *lease) groupHalt {
	var halt groupHalt
	if json.Unmarshal([]byte(l.Annotations[groupHaltAnnotation]), &halt) != nil {
		halt = groupHalt{Node: holder(l), Reason: "its Lease is unreadable", handOver: handOver{At: l.CreationTimestamp.Time}}
	}
	return halt
}

// Halt stops what would follow a replacement or a reboot that this node has given up: the rest of its roll,
// and for as long as its workloads are not back, the automatic drains of its group.
func (s *Slots) Halt(ctx context.Context, roll string, group Group, failure departure.Failure) error {
	if err := s.haltRoll(ctx, roll, s.config.Node, failure.Reason, nil); err != nil {
		return err
	}
	if s.config.Recovery.Workloads(ctx, failure.Carried, 0) == nil {
		return nil
	}
	stored := handOver{Version: 1, At: time.Now().UTC().Truncate(time.Second), Successor: Successor{Group: group, Carried: failure.Carried}}
	return s.haltGroup(ctx, groupHalt{Node: s.config.Node, Reason: failure.Reason, Stayed: true, handOver: stored})
}

func (s *Slots) haltGroup(ctx context.Context, halt groupHalt) error {
	text, err := json.Marshal(halt)
	if err != nil {
		return err
	}
	l := newLease(fmt.Sprintf("halt-group-%.8x", sha256.Sum256([]byte(halt.Node))), roleGroupHalt)
	l.Annotations, l.Spec.HolderIdentity = map[string]string{groupHaltAnnotation: string(text)}, &halt.Node
	if err := put(ctx, s.config.Leases, l); err != nil {
		return fmt.Errorf("halt the node's group: %w", err)
	}
	return nil
}

// haltsOfGroup returns the halts that hold this waiter.
func (w *waiter) haltsOfGroup(found listing) []*lease {
	return slices.DeleteFunc(slices.Clone(found.groupHalts), func(l *lease) bool {
		return w.Group == nil || groupHaltOf(l).Group != *w.Group
	})
}

// hasRecovered goes by the Node that failed for as long as that exists, and else by the newest of the group.
func (w *waiter) hasRecovered(ctx context.Context, halt groupHalt, nodes nodeListing) bool {
	if halt.Stayed {
		return w.config.Recovery.Workloads(ctx, halt.Carried, 0) == nil
	}
	name := halt.On
	if _, exists := nodes.created[name]; !exists {
		name = ""
		for _, n := range nodes.new {
			if n.follows(halt.Group, halt.At) {
				name = n.name
			}
		}
	}
	if name == "" {
		return false
	}
	n, err := w.config.Nodes.Get(ctx, name, metav1.GetOptions{})
	return err == nil && w.checkBack(ctx, halt.handOver, n) == nil
}

// HaltedGroup is a group whose automatic reboots and replacements wait.
type HaltedGroup struct {
	Namespace string `json:"namespace"`
	Group
	// Node is the one that failed.
	Node   string    `json:"node"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

func (h HaltedGroup) String() string {
	of := "nodes with no group"
	if h.Name != "" {
		of = "the group " + h.Name
	}
	return fmt.Sprintf("automatic reboots and replacements of %s wait, because %s failed: %s", of, h.Node, h.Reason)
}

func haltedGroupOf(l *lease) HaltedGroup {
	halt := groupHaltOf(l)
	return HaltedGroup{l.Namespace, halt.Group, halt.Node, halt.Reason, l.CreationTimestamp.UTC()}
}

func listGroupHalts(ctx context.Context, leases kube.Leases) ([]lease, error) {
	list, err := leases.List(ctx, metav1.ListOptions{LabelSelector: roleLabel + "=" + roleGroupHalt})
	if err != nil {
		return nil, fmt.Errorf("read the halts: %w", err)
	}
	return list.Items, nil
}

// Halts returns the halted groups. One that has recovered is listed until its next node wants to start.
func Halts(ctx context.Context, leases kube.Leases) (halts []HaltedGroup, _ error) {
	all, err := listGroupHalts(ctx, leases)
	for i := range all {
		halts = append(halts, haltedGroupOf(&all[i]))
	}
	return halts, err
}

// LiftHalts lets every group go on, and returns those that were halted.
func LiftHalts(ctx context.Context, leases kube.Leases) (lifted []HaltedGroup, _ error) {
	all, err := listGroupHalts(ctx, leases)
	for i := range all {
		if err := leases.Delete(ctx, all[i].Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return lifted, err
		}
		lifted = append(lifted, haltedGroupOf(&all[i]))
	}
	return lifted, err
}
