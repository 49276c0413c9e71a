package node

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// conditionReason tells the agent's conditions from those of an admin or another controller.
const conditionReason = "Nodesteward"

// ConditionChange is one entry of a strategic merge patch of a Node's conditions.
type ConditionChange struct {
	Type               corev1.NodeConditionType `json:"type"`
	Status             corev1.ConditionStatus   `json:"status,omitempty"`
	Reason             string                   `json:"reason,omitempty"`
	Message            string                   `json:"message,omitempty"`
	LastTransitionTime metav1.Time              `json:"lastTransitionTime,omitzero"`
	Directive          string                   `json:"$patch,omitempty"`
}

// ConditionChanges returns what it takes for a Node's conditions to show a record. A nil record removes the agent's.
// A condition that someone else has set to True stays as it is.
func ConditionChanges(n *corev1.Node, r *departure.Record) (changes []ConditionChange) {
	drained := r.IsLeaving() && r.Progress.Outcome == departure.Drained
	for _, c := range []struct {
		kind   corev1.NodeConditionType
		wanted bool
	}{
		{corev1.NodeMaintenancePlanned, r != nil && r.Action >= departure.Drain},
		{corev1.NodeDrainInProgress, r.IsLeaving() && !drained},
		{corev1.NodeDrained, drained},
	} {
		var current corev1.NodeCondition
		if i := slices.IndexFunc(n.Status.Conditions, func(other corev1.NodeCondition) bool { return other.Type == c.kind }); i >= 0 {
			current = n.Status.Conditions[i]
		}
		switch {
		case c.wanted && current.Status != corev1.ConditionTrue:
			changes = append(changes, ConditionChange{
				Type: c.kind, Status: corev1.ConditionTrue, Reason: conditionReason,
				Message: "Caused by " + string(r.Cause), LastTransitionTime: metav1.Now(),
			})
		case !c.wanted && current.Reason == conditionReason:
			changes = append(changes, ConditionChange{Type: c.kind, Directive: "delete"})
		}
	}
	return changes
}

// PatchConditions writes the changes, if there are any.
func (c *Client) PatchConditions(ctx context.Context, changes []ConditionChange) error {
	if len(changes) == 0 || c.dryRun != nil {
		return nil
	}
	var patch struct {
		Status struct {
			Conditions []ConditionChange `json:"conditions"`
		} `json:"status"`
	}
	patch.Status.Conditions = changes
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	written, err := c.api.Nodes().Patch(ctx, c.name, types.StrategicMergePatchType,
		body, metav1.PatchOptions{FieldManager: fieldManager}, "status")
	if err != nil {
		return fmt.Errorf("set the conditions of Node %s: %w", c.name, err)
	}
	c.remember(written)
	return nil
}
