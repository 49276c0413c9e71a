package kube

import corev1 "k8s.io/api/core/v1"

// ConfigMaps are where the expander publishes its certificate authority.
type ConfigMaps = Resource[corev1.ConfigMap, corev1.ConfigMapList]

func (c *Client) ConfigMaps(namespace string) ConfigMaps {
	return open[corev1.ConfigMap, corev1.ConfigMapList](c, c.core, "configmaps", namespace)
}
