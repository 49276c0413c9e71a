package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
)

const fieldManager = "nodesteward"

// Update applies change to a copy of the Node and writes the difference in one patch, if there is any.
// Labels, annotations, taints and the cordon can change. If someone else has changed one of the same
// fields meanwhile, change runs again on a fresh copy. Updates do not wait for each other.
func (c *Client) Update(ctx context.Context, change func(*corev1.Node) error) error {
	return c.UpdateFrom(ctx, nil, change)
}

// UpdateFrom is Update for a caller that has a copy of the Node, which saves a read if the client has none.
func (c *Client) UpdateFrom(ctx context.Context, known *corev1.Node, change func(*corev1.Node) error) (err error) {
	start, current := time.Now(), cmp.Or(c.Node(), known)
	if current == nil || c.unsure.Load() {
		current, err = c.get(ctx)
		if err != nil {
			return err
		}
	}
	for {
		wanted := current.DeepCopy()
		if err := change(wanted); err != nil {
			return err
		}
		patch := difference(current, wanted)
		refused := c.patch(ctx, patch)
		// A failed test has the same status as an invalid Node, and no details.
		if !apierrors.IsInvalid(refused) && !apierrors.IsConflict(refused) {
			return refused
		}
		current, err = c.get(ctx)
		if err != nil {
			return err
		}
		if apierrors.IsInvalid(refused) && patch.appliesTo(current) {
			return refused
		}
		// Each call has its own limit, so that a slow one is not cut short by the time that earlier ones took.
		if time.Since(start) > kube.CallTimeout {
			return fmt.Errorf("others keep changing Node %s: %w", c.name, context.DeadlineExceeded)
		}
	}
}

func (c *Client) get(ctx context.Context) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	c.unsure.Store(false)
	n, err := c.api.Nodes().Get(ctx, c.name, metav1.GetOptions{})
	if err != nil {
		c.unsure.Store(true)
		return nil, fmt.Errorf("read Node %s: %w", c.name, err)
	}
	c.remember(n)
	return n, nil
}

// remember keeps the next Update from starting with a copy that is older than this answer.
func (c *Client) remember(n *corev1.Node) {
	if _, watched := c.nodes.Items(); watched {
		c.nodes.Offer(Slim(n))
	}
}

func (c *Client) patch(ctx context.Context, patch nodePatch) error {
	if len(patch.changes) == 0 {
		return nil
	}
	body, err := json.Marshal(patch.operations())
	if err != nil {
		return err
	}
	if c.dryRun != nil {
		c.dryRun.Debug("dry run: would patch the Node", "patch", string(body))
		return nil
	}
	if err := c.reverts.admit(patch); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	written, err := c.api.Nodes().Patch(ctx, c.name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		c.unsure.Store(true)
		return fmt.Errorf("patch Node %s: %w", c.name, err)
	}
	c.reverts.note(patch)
	c.remember(written)
	return nil
}

// Delete deletes the Node with this UID. A Node that is gone, or is another by now, is no error.
func (c *Client) Delete(ctx context.Context, uid types.UID) error {
	if c.dryRun != nil {
		c.dryRun.Debug("dry run: would delete the Node")
		return nil
	}
	err := c.api.Nodes().Delete(ctx, c.name, *metav1.NewPreconditionDeleteOptions(string(uid)))
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete Node %s: %w", c.name, err)
	}
	return nil
}
