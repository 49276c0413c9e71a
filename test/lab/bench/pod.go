package bench

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodesteward/nodesteward/test/lab"
)

const app = "checkout"

// plainPod is for drains, where a bigger pod would mostly measure the API server.
func plainPod(i int, node *lab.Node) *corev1.Pod {
	pod := lab.Pod(app, lab.OnNode(node))
	pod.Name = fmt.Sprint(app, "-", i)
	return pod
}

// typicalPod has an application and a sidecar, and enough of the usual bulk to weigh on a watch's memory.
func typicalPod(i int, node *lab.Node) *corev1.Pod {
	pod := lab.Pod(app, lab.OnNode(node), lab.Label("pod-template-hash", "7d9f8c6b5"), lab.Label("team", "payments"),
		lab.Annotation("prometheus.io/scrape", "true"), lab.Annotation("prometheus.io/port", "8080"))
	pod.Name = fmt.Sprintf("%s-7d9f8c6b5-%05d", app, i)
	limits := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("512Mi")}
	container := corev1.Container{
		Name: "app", Image: "example.invalid/payments/checkout:1.42.0",
		Ports:        []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
		Resources:    corev1.ResourceRequirements{Limits: limits},
		VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/tmp"}},
	}
	for n := range 10 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", n), Value: "a value of an ordinary length"})
	}
	sidecar := container
	sidecar.Name, sidecar.Ports = "proxy", nil
	pod.Spec.Containers = []corev1.Container{container, sidecar}
	pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	return pod
}
