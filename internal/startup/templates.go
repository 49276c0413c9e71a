package startup

import (
	"context"
	"errors"
	"fmt"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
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

	mu   sync.Mutex
	seen map[types.NamespacedName]template
}

type template struct {
	spec *corev1.PodSpec
	err  error
}

// watchTemplates watches each DaemonSet by its name, which is all that the chart's role allows, until ctx ends.
func watchTemplates(ctx context.Context, api func(namespace string) kube.DaemonSets, sets []types.NamespacedName) *templates {
	t := &templates{seen: map[types.NamespacedName]template{}}
	for _, set := range sets {
		byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, set.Name).String()}
		go kube.Follow(ctx, api(set.Namespace), byName, func(*appsv1.DaemonSet) {}, func(found []*appsv1.DaemonSet, err error) {
			switch {
			case err != nil:
				t.put(set, template{err: fmt.Errorf("it cannot be read: %w", err)})
			case len(found) == 0:
				t.put(set, template{err: errAbsent})
			default:
				t.put(set, template{spec: &found[0].Spec.Template.Spec})
			}
		})
	}
	return t
}

func (t *templates) put(set types.NamespacedName, latest template) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen[set] = latest
	t.changed.Fire()
}

func (t *templates) get(set types.NamespacedName) (*corev1.PodSpec, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	latest, known := t.seen[set]
	if !known {
		return nil, errNotRead
	}
	return latest.spec, latest.err
}
