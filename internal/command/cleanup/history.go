package cleanup

import (
	"context"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// deleteHistory takes one line of the report, because there may be thousands of records.
func (c *Cleaner) deleteHistory(ctx context.Context) Entry {
	entry, leases := Entry{Object: "history"}, c.API.Leases(c.Namespace)
	selected := metav1.ListOptions{LabelSelector: history.Label}
	records, err := kube.Collect(ctx, leases.List, selected, func(*coordinationv1.Lease) struct{} { return struct{}{} })
	if err == nil && len(records) > 0 && !c.DryRun {
		// The API server deletes them one by one, and ends a request after a minute.
		ctx, cancel := context.WithTimeout(ctx, 3*kube.CallTimeout)
		defer cancel()
		for again := true; again; again = ctx.Err() == nil && (apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err)) {
			err = leases.DeleteCollection(ctx, metav1.DeleteOptions{}, selected)
		}
	}
	entry.fail(err)
	if err == nil && len(records) > 0 {
		entry.Removed = []string{fmt.Sprintf("the Leases that record departures: %d", len(records))}
	}
	return entry
}
