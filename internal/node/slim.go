package node

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// maxAnnotation is longer than any pod annotation that the agent reads.
const maxAnnotation = 1024

// Slim drops the bulky parts of a Node that nothing reads, and returns it.
func Slim(n *corev1.Node) *corev1.Node {
	n.ManagedFields, n.Status.Images = nil, nil
	return n
}

// slimPod drops the bulky parts that nothing reads. Environment and arguments may hold secrets, too.
func slimPod(p *corev1.Pod) *corev1.Pod {
	p.ManagedFields, p.Spec.Affinity, p.Spec.EphemeralContainers = nil, nil, nil
	delete(p.Annotations, corev1.LastAppliedConfigAnnotation)
	maps.DeleteFunc(p.Annotations, func(_, value string) bool { return len(value) > maxAnnotation })
	p.Spec.Volumes = slices.DeleteFunc(p.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil
	})
	for _, containers := range [][]corev1.Container{p.Spec.InitContainers, p.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
			if c.Lifecycle != nil {
				containers[i].Lifecycle = &corev1.Lifecycle{PreStop: c.Lifecycle.PreStop}
			}
		}
	}
	return p
}
