package status

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/nodesteward/nodesteward/internal/cli"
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

// Find is Read for a name that a person gave, which may be short. It also returns the query with the whole name.
func Find(ctx context.Context, from Source, query Query, now time.Time) (Fleet, Query, error) {
	fleet, err := Read(ctx, from, query, now)
	if err != nil || query.Name == "" || len(fleet.Nodes) > 0 {
		return fleet, query, err
	}
	all, err := Read(ctx, from, Query{}, now)
	if err != nil {
		return fleet, query, err
	}
	var fitting []string
	for _, n := range all.Nodes {
		if cli.NodeIs(query.Name, n.Name, n.Instance) {
			fitting = append(fitting, n.Name)
		}
	}
	if query.Name, err = cli.OneNode(query.Name, fitting); err == nil {
		fleet, err = Read(ctx, from, query, now)
	}
	return fleet, query, err
}
