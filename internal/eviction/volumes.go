package eviction

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
)

const attachmentsPerPage = 1000

// Attachments names the node's VolumeAttachments, apart from those that the staying pods use.
// The API cannot select them by node, so this lists them all: call it once, then poll Attached.
func (c Client) Attachments(ctx context.Context, staying []*corev1.Pod) ([]string, error) {
	inUse, err := c.volumesOf(ctx, staying)
	if err != nil {
		return nil, err
	}
	nameIfUnused := func(a *storagev1.VolumeAttachment) string {
		if volume := a.Spec.Source.PersistentVolumeName; a.Spec.NodeName == c.Node && (volume == nil || !inUse[*volume]) {
			return a.Name
		}
		return ""
	}
	names, err := kube.Collect(ctx, c.API.VolumeAttachments().List, metav1.ListOptions{Limit: attachmentsPerPage}, nameIfUnused)
	if err != nil {
		return nil, fmt.Errorf("list VolumeAttachments: %w", err)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), nil
}

// Attached reports whether a VolumeAttachment still exists.
func (c Client) Attached(ctx context.Context, name string) (bool, error) {
	_, err := c.API.VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return true, err
}

// volumesOf returns the names of the PersistentVolumes that the pods claim.
func (c Client) volumesOf(ctx context.Context, pods []*corev1.Pod) (map[string]bool, error) {
	volumes := map[string]bool{}
	for _, pod := range pods {
		for _, volume := range pod.Spec.Volumes {
			var name string
			switch {
			case volume.PersistentVolumeClaim != nil:
				name = volume.PersistentVolumeClaim.ClaimName
			case volume.Ephemeral != nil:
				name = pod.Name + "-" + volume.Name
			default:
				continue
			}
			claim, err := c.API.PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err == nil {
				volumes[claim.Spec.VolumeName] = true
			} else if !apierrors.IsNotFound(err) {
				return nil, fmt.Errorf("read claim %s/%s: %w", pod.Namespace, name, err)
			}
		}
	}
	return volumes, nil
}
