package cleanup

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// deleteHistory takes one line of the report, because there may be thousands of records.
func (c *Cleaner) deleteHistory(ctx context.Context) Entry {
	ctx, cancel := context.WithTimeout(ctx, 3*kube.CallTimeout)
	defer cancel()
	entry, leases := Entry{Object: "history"}, c.API.Leases(c.Namespace)
	selected := metav1.ListOptions{LabelSelector: history.Label}
	first, err := leases.List(ctx, metav1.ListOptions{LabelSelector: history.Label, Limit: 1})
	found := err == nil && (len(first.Items) > 0 || first.Continue != "")
	if found && !c.DryRun {
		// The API server deletes them one by one, and ends a request after a minute.
		for again := true; again; again = ctx.Err() == nil && (apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err)) {
			err = leases.DeleteCollection(ctx, metav1.DeleteOptions{}, selected)
		}
	}
	entry.fail(err)
	if found && err == nil {
		entry.Removed = []string{"the Leases that record departures"}
	}
	return entry
}
