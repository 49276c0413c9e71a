package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConfigMaps are where the expander publishes its certificate authority.
type ConfigMaps = Resource[corev1.ConfigMap, corev1.ConfigMapList]

func (c *Client) ConfigMaps(namespace string) ConfigMaps {
	return open[corev1.ConfigMap, corev1.ConfigMapList](c, c.core, "configmaps", namespace)
}

// HasClusterAutoscaler looks in every namespace for the ConfigMap in which cluster-autoscaler writes its status.
func (c *Client) HasClusterAutoscaler(ctx context.Context) (bool, error) {
	status := metav1.ListOptions{FieldSelector: "metadata.name=cluster-autoscaler-status", ResourceVersion: "0"}
	found, err := c.ConfigMaps(metav1.NamespaceAll).List(ctx, status)
	return err == nil && len(found.Items) > 0, err
}
