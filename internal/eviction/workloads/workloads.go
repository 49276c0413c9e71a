// Package workloads says whether the workloads that had pods on a node are ready again.
package workloads

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// parallelReads is how many requests are under way at once.
const parallelReads = 16

// Ref names a controller in the apps group.
type Ref struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// OwnerOf returns the zero Ref for any other controller. That of a surged pod is its Deployment.
func OwnerOf(object metav1.Object) Ref {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil && ref.APIVersion == appsv1.SchemeGroupVersion.String() {
		return Ref{ref.Kind, object.GetNamespace(), ref.Name}
	}
	return Ref{}
}

// Workload is a Deployment, a StatefulSet or another ReplicaSet, and how many of its pods are ready.
type Workload struct {
	Ref
	Ready  int `json:"ready"`
	Wanted int `json:"wanted"`

	// staying is how many of the ready pods are not surged, and so on their way out.
	staying int
	// placement is the part of its pod template that says where a pod may run.
	placement corev1.PodSpec
	// owners holds the controllers that were asked about, and led to it.
	owners []Ref
}

func (w Workload) String() string {
	return fmt.Sprintf("%s %s/%s: %d of %d pods ready", w.Kind, w.Namespace, w.Name, w.Ready, w.Wanted)
}

// Client reads workloads from a cluster.
type Client struct{ API *kube.Client }

// Count returns the workloads of the controllers, in order and once each. It leaves out those that have been deleted.
// With an error, there may be more.
func (c Client) Count(ctx context.Context, owners []Ref) ([]Workload, error) {
	var (
		mu    sync.Mutex
		all   []Workload
		group errgroup.Group
	)
	group.SetLimit(parallelReads)
	for _, owner := range owners {
		group.Go(func() error {
			w, err := c.count(ctx, owner)
			if w == nil || err != nil {
				return ignoreNotFound(err)
			}
			mu.Lock()
			defer mu.Unlock()
			i := slices.IndexFunc(all, func(other Workload) bool { return other.Ref == w.Ref })
			if i < 0 {
				i, all = len(all), append(all, *w)
			}
			all[i].owners = append(all[i].owners, owner)
			return nil
		})
	}
	err := group.Wait()
	slices.SortFunc(all, func(a, b Workload) int { return cmp.Compare(a.String(), b.String()) })
	return all, err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// count returns nil for a DaemonSet.
func (c Client) count(ctx context.Context, owner Ref) (*Workload, error) {
	api := surge.Client(c)
	switch owner.Kind {
	case "ReplicaSet":
		set, err := api.ReplicaSet(ctx, owner.Namespace, owner.Name)
		if err != nil {
			return nil, err
		}
		if OwnerOf(set).Kind == "Deployment" {
			return c.count(ctx, OwnerOf(set))
		}
		return c.countPods(ctx, owner, set.Spec.Replicas, set.Spec.Selector, &set.Spec.Template.Spec)
	case "Deployment":
		d, err := api.Deployment(ctx, owner.Namespace, owner.Name)
		if err != nil {
			return nil, err
		}
		return c.countPods(ctx, owner, d.Spec.Replicas, d.Spec.Selector, &d.Spec.Template.Spec)
	case "StatefulSet":
		set, err := api.StatefulSet(ctx, owner.Namespace, owner.Name)
		if err != nil {
			return nil, err
		}
		return c.countPods(ctx, owner, set.Spec.Replicas, set.Spec.Selector, &set.Spec.Template.Spec)
	}
	return nil, nil
}

// countPods goes by the pods, because a workload's status lags behind an eviction and leaves surged pods out.
func (c Client) countPods(ctx context.Context, ref Ref, replicas *int32, selector *metav1.LabelSelector, spec *corev1.PodSpec) (*Workload, error) {
	pods, err := surge.Client(c).SelectedPods(ctx, ref.Namespace, selector)
	w := &Workload{
		Ref: ref, Wanted: int(ptr.Deref(replicas, 1)),
		placement: corev1.PodSpec{NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity},
	}
	for _, pod := range pods {
		// Selectors can overlap. A ReplicaSet has its Deployment's name, and a hash.
		replicaSet := Ref{"ReplicaSet", ref.Namespace, ref.Name + "-" + pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]}
		if owner := OwnerOf(pod); (owner == ref || owner == replicaSet) && eviction.IsReady(pod) {
			if w.Ready++; !surge.IsMarked(pod) {
				w.staying++
			}
		}
	}
	return w, err
}
