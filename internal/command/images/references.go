package images

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// references is a set of images, each as REPOSITORY:TAG or REPOSITORY@DIGEST.
type references map[string]bool

// split takes an image's name apart. A registry's port is no tag.
func split(image string) (repository, tag, digest string) {
	repository, digest, _ = strings.Cut(strings.TrimSpace(image), "@")
	if at := strings.LastIndex(repository, ":"); at > strings.LastIndex(repository, "/") {
		repository, tag = repository[:at], repository[at+1:]
	}
	return repository, tag, digest
}

// add keeps both the tag and the digest of a name that has both. One with neither means the tag latest.
func (r references) add(image string) {
	repository, tag, digest := split(image)
	if tag == "" && digest == "" {
		tag = "latest"
	}
	// A runtime may report the ID of an image's configuration, which no registry knows it by.
	if repository == "" || repository == "sha256" {
		return
	}
	if tag != "" {
		r[repository+":"+tag] = true
	}
	if digest != "" {
		r[repository+"@"+digest] = true
	}
}

// imagesOf returns the image of each container, by its name.
func imagesOf(spec *corev1.PodSpec) map[string]string {
	images := map[string]string{}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			images[containers[i].Name] = containers[i].Image
		}
	}
	for i := range spec.EphemeralContainers {
		images[spec.EphemeralContainers[i].Name] = spec.EphemeralContainers[i].Image
	}
	return images
}

func (r references) addSpec(spec *corev1.PodSpec) {
	for _, image := range imagesOf(spec) {
		r.add(image)
	}
	for i := range spec.Volumes {
		if source := spec.Volumes[i].Image; source != nil {
			r.add(source.Reference)
		}
	}
}

// addPod adds what runs, too. Its tag may have moved on since the pull.
func (r references) addPod(pod *corev1.Pod) {
	r.addSpec(&pod.Spec)
	asked, status := imagesOf(&pod.Spec), &pod.Status
	for _, statuses := range [][]corev1.ContainerStatus{
		status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses,
	} {
		for i := range statuses {
			r.add(statuses[i].Image)
			// A node that has one image under several names reports any of them, so the pod's own repository gets the digest too.
			if repository, _, digest := split(strings.TrimPrefix(statuses[i].ImageID, "docker-pullable://")); digest != "" {
				own, _, _ := split(asked[statuses[i].Name])
				r.add(repository + "@" + digest)
				r.add(own + "@" + digest)
			}
		}
	}
}
