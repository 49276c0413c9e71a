package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// Fleet is the Nodes by name, then the deleted ones, latest first.
type Fleet struct {
	Time  time.Time `json:"time"`
	Nodes []Node    `json:"nodes"`
	// Incomplete says why deleted Nodes are missing. Reading their Leases needs a permission of its own.
	Incomplete string `json:"incomplete,omitempty"`
}

// Read lists the fleet, or only the node called name if that is not empty.
func Read(ctx context.Context, nodes kube.Nodes, leases kube.Leases, name string, now time.Time) (Fleet, error) {
	var opts metav1.ListOptions
	if name != "" {
		opts.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	live, err := kube.Collect(ctx, nodes.List, opts, fromNode)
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
		if !exists && (name == "" || row.Name == name) {
			fleet.Nodes = append(fleet.Nodes, row)
		}
	}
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
