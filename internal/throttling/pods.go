package throttling

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/cgroup"
)

// configHash is an annotation of a mirror pod. It holds the UID that the kubelet uses, which differs from the mirror pod's.
const configHash = "kubernetes.io/config.hash"

// describe lists the pods that may have a cgroup, with their init and ephemeral containers too.
func describe(pods []*corev1.Pod) []cgroup.Pod {
	described := make([]cgroup.Pod, 0, len(pods))
	for _, pod := range pods {
		status := &pod.Status
		if status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed {
			continue
		}
		p := cgroup.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: cmp.Or(pod.Annotations[configHash], string(pod.UID))}
		lists := [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses}
		for _, statuses := range lists {
			for i := range statuses {
				// A status is not validated as a spec is, and a name given twice would fail the scrape.
				if !slices.ContainsFunc(p.Containers, func(c cgroup.Container) bool { return c.Name == statuses[i].Name }) {
					c := describeContainer(&statuses[i])
					c.RequestCores = requestCores(pod, c.Name)
					p.Containers = append(p.Containers, c)
				}
			}
		}
		described = append(described, p)
	}
	return described
}

func requestCores(pod *corev1.Pod, name string) float64 {
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			if containers[i].Name == name {
				request := containers[i].Resources.Requests[corev1.ResourceCPU]
				return float64(request.MilliValue()) / 1000
			}
		}
	}
	return 0
}

func describeContainer(status *corev1.ContainerStatus) cgroup.Container {
	c := cgroup.Container{Name: status.Name}
	if status.State.Running != nil {
		c.ID = status.ContainerID
	}
	if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil && ended.Reason == "OOMKilled" {
		c.OOMKilledID = ended.ContainerID
	}
	return c
}
