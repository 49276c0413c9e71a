package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// Fleet is the Nodes by name, then the deleted ones, latest first.
type Fleet struct {
	Time  time.Time `json:"time"`
	Nodes []Node    `json:"nodes"`
	// Incomplete says why deleted Nodes are missing. Reading their Leases needs a permission of its own.
	Incomplete string `json:"incomplete,omitempty"`
	Totals     Totals `json:"totals"`
	// Pauses has one entry for each namespace whose agents are paused. PauseUnknown says why they could not be read.
	Pauses       []Pause `json:"pauses,omitempty"`
	PauseUnknown string  `json:"pauseUnknown,omitempty"`
	// Halts has the groups whose automatic reboots and replacements wait, because one of their nodes has failed.
	Halts []fleet.HaltedGroup `json:"halts,omitempty"`
	// Rolls has those that are under way, and those that a failure has halted within a day.
	Rolls []Roll `json:"rolls,omitempty"`
	// Awaited has the nodes that went down to be replaced or rebooted, and are not back.
	Awaited []fleet.Awaited `json:"awaited,omitempty"`
	// Pods is nil if the agents' pods could not be read, and PodsUnknown then says why.
	Pods        *OwnPods `json:"pods,omitempty"`
	PodsUnknown string   `json:"podsUnknown,omitempty"`
	// Wrong has a few words for each kind of thing that is wrong.
	Wrong []string `json:"wrong"`
}

// Source is the cluster. Its Leases and pods are only those of the agents' namespace.
type Source struct {
	Nodes  kube.Nodes
	Leases kube.Leases
	Pods   func(context.Context) (*OwnPods, error)
}

// Read lists the nodes that the query selects.
func Read(ctx context.Context, from Source, query Query, now time.Time) (Fleet, error) {
	leases := listOnce(ctx, from.Leases)
	live, err := kube.Collect(ctx, from.Nodes.List, query.options(), fromNode)
	if err != nil {
		return Fleet{}, fmt.Errorf("list nodes: %w", err)
	}
	slices.SortFunc(live, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	fleet := Fleet{Time: now, Nodes: append([]Node{}, live...)}

	deleted, err := readDeleted(ctx, leases, now)
	if err != nil {
		fleet.Incomplete = "deleted nodes are not shown: " + err.Error()
	}
	for _, row := range deleted {
		// The Lease is written before the Node is deleted. A later Node of the same name has another UID.
		at, exists := slices.BinarySearchFunc(live, row.Name, func(n Node, name string) int { return cmp.Compare(n.Name, name) })
		exists = exists && live[at].UID == row.UID
		if !exists && query.selectsDeleted(row) {
			fleet.Nodes = append(fleet.Nodes, row)
		}
	}
	fleet.readPauses(ctx, leases)
	if query == (Query{}) && fleet.PauseUnknown == "" {
		fleet.readRolls(ctx, leases)
	}
	if fleet.Pods, err = from.Pods(ctx); err != nil {
		fleet.PodsUnknown = "agents that are down are not shown: " + err.Error()
	}
	fleet.assess()
	return fleet, nil
}

func readDeleted(ctx context.Context, leases kube.Leases, now time.Time) ([]Node, error) {
	// An expired Lease stays until another node departs, so the selector leaves it out.
	unexpired := metav1.ListOptions{LabelSelector: departure.KeepUntilLabel + ">" + strconv.FormatInt(now.Unix(), 10)}
	rows, err := kube.Collect(ctx, leases.List, unexpired, fromLease)
	if err != nil {
		return nil, fmt.Errorf("list leases: %w", err)
	}
	slices.SortFunc(rows, func(a, b Node) int { return cmp.Or(b.Deleted.Compare(a.Deleted), cmp.Compare(a.Name, b.Name)) })
	return rows, nil
}
