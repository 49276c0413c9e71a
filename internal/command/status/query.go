package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// Query selects one node by name, or nodes by their labels. The zero value selects the fleet.
type Query struct{ Name, Selector string }

func (q Query) options() metav1.ListOptions {
	opts := metav1.ListOptions{LabelSelector: q.Selector}
	if q.Name != "" {
		opts.FieldSelector = fields.OneTermEqualSelector("metadata.name", q.Name).String()
	}
	return opts
}

// selectsDeleted is false under a selector, because the record of a deleted Node does not have its labels.
func (q Query) selectsDeleted(n Node) bool {
	return q.Selector == "" && (q.Name == "" || q.Name == n.Name)
}

// Find is Read for a name that a person gave. The name may lack its domain, as it does on a terminal,
// so Find also returns the query with the whole name.
func Find(ctx context.Context, nodes kube.Nodes, leases kube.Leases, query Query, now time.Time) (Fleet, Query, error) {
	fleet, err := Read(ctx, nodes, leases, query, now)
	if err != nil || query.Name == "" || len(fleet.Nodes) > 0 {
		return fleet, query, err
	}
	all, err := Read(ctx, nodes, leases, Query{}, now)
	if err != nil {
		return fleet, query, err
	}
	var names []string
	for _, n := range all.Nodes {
		if strings.HasPrefix(n.Name, query.Name+".") && !slices.Contains(names, n.Name) {
			names = append(names, n.Name)
		}
	}
	switch len(names) {
	case 0:
		return fleet, query, fmt.Errorf("found no node %q; nodesteward status lists them", query.Name)
	case 1:
		query.Name = names[0]
		fleet, err = Read(ctx, nodes, leases, query, now)
		return fleet, query, err
	}
	return fleet, query, fmt.Errorf("%d nodes start with %q, such as %s and %s; give the whole name",
		len(names), query.Name, names[0], names[1])
}
