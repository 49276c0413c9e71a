package eviction

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const attachmentsPerPage = 1000

// Attachments names the node's VolumeAttachments, apart from those that the staying pods use.
// The API cannot select them by node, so this lists them all: call it once, then poll Attached.
func (c Client) Attachments(ctx context.Context, staying []*corev1.Pod) ([]string, error) {
	inUse, err := c.volumesOf(ctx, staying)
	if err != nil {
		return nil, err
	}
	var names []string
	options := metav1.ListOptions{Limit: attachmentsPerPage}
	for {
		page, err := c.API.VolumeAttachments().List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list VolumeAttachments: %w", err)
		}
		for _, attachment := range page.Items {
			volume := attachment.Spec.Source.PersistentVolumeName
			if attachment.Spec.NodeName == c.Node && (volume == nil || !inUse[*volume]) {
				names = append(names, attachment.Name)
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return names, nil
		}
	}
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
