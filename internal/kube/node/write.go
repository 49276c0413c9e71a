package node

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

const (
	fieldManager = "nodesteward"
	// An Update's time limit is short, because a hung write keeps the next one waiting.
	// It grows with the time that the last one took, so that a slow server is written to at all.
	shortestWrite = 5 * time.Second
	longestWrite  = 30 * time.Second
)

// Update applies change to a copy of the Node and writes the difference in one patch, if there is any.
// Labels, annotations, taints and the cordon can change. After a conflict, change runs again on a fresh copy.
func (c *Client) Update(ctx context.Context, change func(*corev1.Node) error) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, min(max(2*c.lastWrite, shortestWrite), longestWrite))
	defer cancel()
	defer func(start time.Time) { c.lastWrite = time.Since(start) }(time.Now())

	current := c.newest()
	for {
		if current == nil {
			var err error
			if current, err = c.api.Nodes().Get(ctx, c.name, metav1.GetOptions{}); err != nil {
				return fmt.Errorf("read Node %s: %w", c.name, err)
			}
			c.written, c.unsure = current, false
		}
		if err := c.patch(ctx, current, change); !apierrors.IsConflict(err) {
			return err
		}
		current = nil
	}
}

// newest returns the latest copy of the Node that is known, or nil if the server must be asked.
func (c *Client) newest() *corev1.Node {
	watched := c.Node()
	if watched == nil || c.unsure {
		return nil
	}
	if c.written == nil {
		return watched
	}
	order, err := resourceversion.CompareResourceVersion(watched.ResourceVersion, c.written.ResourceVersion)
	switch {
	case err != nil:
		return nil
	case order < 0:
		return c.written
	}
	c.written = nil
	return watched
}

func (c *Client) patch(ctx context.Context, current *corev1.Node, change func(*corev1.Node) error) error {
	wanted := current.DeepCopy()
	if err := change(wanted); err != nil {
		return err
	}
	patch, differs := difference(current, wanted)
	if !differs {
		return nil
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	if c.dryRun != nil {
		c.dryRun.Debug("dry run: would patch the Node", "patch", string(body))
		return nil
	}
	written, err := c.api.Nodes().Patch(ctx, c.name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if c.unsure = err != nil; c.unsure {
		return fmt.Errorf("patch Node %s: %w", c.name, err)
	}
	c.written = written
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

// mergePatch replaces the whole list of taints, so it carries the resource version that it was made from.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool           `json:"unschedulable,omitempty"`
		Taints        *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
}

func difference(current, wanted *corev1.Node) (p mergePatch, differs bool) {
	p.Metadata.ResourceVersion = current.ResourceVersion
	p.Metadata.Labels = changedKeys(current.Labels, wanted.Labels)
	p.Metadata.Annotations = changedKeys(current.Annotations, wanted.Annotations)
	if current.Spec.Unschedulable != wanted.Spec.Unschedulable {
		p.Spec.Unschedulable = &wanted.Spec.Unschedulable
	}
	if !equality.Semantic.DeepEqual(current.Spec.Taints, wanted.Spec.Taints) {
		p.Spec.Taints = &wanted.Spec.Taints
	}
	return p, len(p.Metadata.Labels)+len(p.Metadata.Annotations) > 0 || p.Spec.Unschedulable != nil || p.Spec.Taints != nil
}

// changedKeys maps each changed key to its new value, or to nil if it is to go.
func changedKeys(current, wanted map[string]string) map[string]*string {
	changes := map[string]*string{}
	for key := range current {
		if _, stays := wanted[key]; !stays {
			changes[key] = nil
		}
	}
	for key, value := range wanted {
		if old, exists := current[key]; !exists || old != value {
			changes[key] = &value
		}
	}
	return changes
}
