package startup

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
)

var (
	errNotRead = errors.New("it has not been read yet")
	errAbsent  = errors.New("it does not exist")
)

// templates holds the pod templates of the named DaemonSets. Only they tell a pod that is still to come from one that never will.
type templates struct {
	changed wake.Signal
	caches  map[types.NamespacedName]*kube.Cache[appsv1.DaemonSet, *corev1.PodSpec]
}

// watchTemplates watches each DaemonSet by its name, which is all that the chart's role allows, until ctx ends.
func watchTemplates(ctx context.Context, api func(namespace string) kube.DaemonSets, sets []types.NamespacedName) *templates {
	t := &templates{caches: map[types.NamespacedName]*kube.Cache[appsv1.DaemonSet, *corev1.PodSpec]{}}
	for _, set := range sets {
		t.caches[set] = &kube.Cache[appsv1.DaemonSet, *corev1.PodSpec]{
			Source: kube.From(api(set.Namespace)), Selected: kube.Named(set.Name), Changed: &t.changed,
			Keep: func(found *appsv1.DaemonSet) *corev1.PodSpec { return &found.Spec.Template.Spec },
		}
		go t.caches[set].Run(ctx)
	}
	return t
}

func (t *templates) get(set types.NamespacedName) (*corev1.PodSpec, error) {
	found, err := t.caches[set].Read()
	switch {
	case errors.Is(err, kube.ErrNotRead):
		return nil, errNotRead
	case err != nil:
		return nil, fmt.Errorf("it cannot be read: %w", err)
	case len(found) == 0:
		return nil, errAbsent
	}
	return found[0], nil
}
