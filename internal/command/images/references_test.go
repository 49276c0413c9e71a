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

func TestReferencesOfACustomResource(t *testing.T) {
	const object = `{"a":{"image":"plain:1"},"b":{"image":{"pullPolicy":"Always","reference":"volume:2"}},"c":{"image":{"pullPolicy":"Always"}},
		"d":{"image":{"pullSecrets":[{"name":"key"}],"registry":"r.example","repository":"parts","tag":"3"}},
		"e":{"image":{"digest":"sha256:aa","name":"pinned"}},"f":{"image":{"main":{"image":"nested:4"}}}}`
	found := references{}
	found.addFields([]byte(object))
	if got := strings.Join(slices.Sorted(maps.Keys(found)), " "); got != "nested:4 pinned@sha256:aa plain:1 r.example/parts:3 volume:2" {
		t.Errorf("got %s", got)
	}
}
