package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// Awaited is a node that went down to be replaced or rebooted, and whose place is not yet taken.
type Awaited struct {
	Node string `json:"node"`
	Group
	Since  time.Time `json:"since"`
	Reboot bool      `json:"reboot,omitempty"`
	Roll   string    `json:"roll,omitempty"`
	// Missing says what is not back, once a Node has followed it.
	Missing string `json:"missing,omitempty"`
}

// ListAwaited returns those whose slots still wait, the oldest first.
func ListAwaited(ctx context.Context, leases kube.Leases) (awaited []Awaited, _ error) {
	list, err := leases.List(ctx, metav1.ListOptions{LabelSelector: roleLabel + "=" + roleSlot})
	if err != nil {
		return nil, fmt.Errorf("read the fleet's slots: %w", err)
	}
	for i := range list.Items {
		if slot := &list.Items[i]; isHandedOver(slot) {
			wanted := successorOf(slot)
			awaited = append(awaited, Awaited{
				holder(slot), wanted.Group, handedOverAt(slot).UTC(), wanted.Reboot, rollOf(slot), slot.Annotations[missingAnnotation],
			})
		}
	}
	slices.SortFunc(awaited, func(a, b Awaited) int { return a.Since.Compare(b.Since) })
	return awaited, nil
}
