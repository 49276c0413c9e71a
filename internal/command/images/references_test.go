package images

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestReferencesOfAPod(t *testing.T) {
	for _, c := range []struct{ image, reported, id, want string }{
		{"r.example:5000/app", "", "", "r.example:5000/app:latest"},
		{"r.example/app:1@sha256:aa", "sha256:cc", "sha256:cc", "r.example/app:1 r.example/app@sha256:aa"},
		{"app:1", "docker.io/library/app:1", "docker-pullable://app@sha256:aa", "app:1 app@sha256:aa docker.io/library/app:1"},
		{"r.example/prod:1", "r.example/dev:7", "r.example/dev@sha256:aa", "r.example/dev:7 r.example/dev@sha256:aa r.example/prod:1 r.example/prod@sha256:aa"},
	} {
		found := references{}
		found.addPod(&corev1.Pod{
			Spec:   corev1.PodSpec{InitContainers: []corev1.Container{{Name: "a", Image: c.image}}},
			Status: corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{Name: "a", Image: c.reported, ImageID: c.id}}},
		})
		if got := strings.Join(slices.Sorted(maps.Keys(found)), " "); got != c.want {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}
