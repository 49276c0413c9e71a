package doctor

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	safeToEvictKey = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	safeVolumesKey = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
)

// localVolumeNames lists the volumes that keep data on the node's disk, except scratch space and those
// that the pod has already declared expendable to cluster-autoscaler.
func localVolumeNames(p *corev1.Pod) []string {
	if p.Annotations[safeToEvictKey] == "true" {
		return nil
	}
	var names []string
	for _, v := range p.Spec.Volumes {
		local := v.EmptyDir != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault && !isScratch(p, v.Name) ||
			v.HostPath != nil && ptr.Deref(v.HostPath.Type, "") != corev1.HostPathSocket &&
				len(writablePaths(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), v.Name)) > 0
		if local && !slices.Contains(splitList(p.Annotations[safeVolumesKey]), v.Name) {
			names = append(names, v.Name)
		}
	}
	return names
}

var (
	scratchWords = []string{"tmp", "tmpdir", "temp", "cache", "scratch"}
	// scratchRoots hold sockets, logs and generated configuration. Istio puts the last in every pod that has its sidecar.
	scratchRoots = []string{"/run/", "/var/run/", "/var/log/", "/dev/shm/", "/etc/", "/var/lib/istio/"}
)

// isScratch goes by an emptyDir's name and by where it is written. What only an init container writes, it writes again in the next pod.
func isScratch(p *corev1.Pod, volume string) bool {
	sidecars := filter(p.Spec.InitContainers, func(c corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	})
	return containsAny(strings.Split(volume, "-"), scratchWords...) ||
		!slices.ContainsFunc(writablePaths(append(sidecars, p.Spec.Containers...), volume), mayHoldData)
}

func mayHoldData(dir string) bool {
	dir = path.Join("/", dir) + "/"
	// A dot folder such as ~/.cache counts like any other.
	folders := strings.Split(strings.ReplaceAll(dir, "/.", "/"), "/")
	return !containsAny(folders, scratchWords...) &&
		!slices.ContainsFunc(scratchRoots, func(root string) bool { return strings.HasPrefix(dir, root) })
}

func writablePaths(containers []corev1.Container, volume string) (paths []string) {
	for i := range containers {
		for _, mount := range containers[i].VolumeMounts {
			if mount.Name == volume && !mount.ReadOnly {
				paths = append(paths, mount.MountPath)
			}
		}
	}
	return paths
}
