package webhook

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// patch is a JSON Patch. Those built here add to lists, and create only the parents that are missing.
type patch []operation

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func add[T any](path string, value T) patch { return patch{{Op: "add", Path: path, Value: value}} }

// appendMissing appends those of the wanted items that the list at path lacks.
func appendMissing[T any](path string, list []T, wanted ...T) patch {
	if len(list) == 0 {
		return add(path, wanted)
	}
	var p patch
	for _, item := range wanted {
		if !slices.ContainsFunc(list, func(has T) bool { return equality.Semantic.DeepEqual(has, item) }) {
			p = append(p, add(path+"/-", item)...)
		}
	}
	return p
}

func preferNodes(spec *corev1.PodSpec, term corev1.PreferredSchedulingTerm) patch {
	fresh := &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{term}}
	switch {
	case spec.Affinity == nil:
		return add("/spec/affinity", corev1.Affinity{NodeAffinity: fresh})
	case spec.Affinity.NodeAffinity == nil:
		return add("/spec/affinity/nodeAffinity", fresh)
	default:
		return appendMissing("/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution",
			spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution, term)
	}
}

func annotate(meta *metav1.ObjectMeta, key, value string) patch {
	if _, has := meta.Annotations[key]; has {
		return nil
	}
	if len(meta.Annotations) == 0 {
		return add("/metadata/annotations", map[string]string{key: value})
	}
	return add("/metadata/annotations/"+strings.ReplaceAll(key, "/", "~1"), value)
}

// ifUnchanged makes the API server answer with a conflict if the object is no longer the one that was read.
func (p patch) ifUnchanged(meta *metav1.ObjectMeta) patch {
	return append(p, operation{Op: "replace", Path: "/metadata/resourceVersion", Value: meta.ResourceVersion})
}
