package request

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/eviction/surge"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/kube/node"
)

const (
	// listTimeout is short, because the drain is asked for only after the first list.
	listTimeout  = 5 * time.Second
	countTimeout = 30 * time.Second
	// parallelReads is how many requests a command has under way at once.
	parallelReads = 16
)

// Workload is a Deployment or StatefulSet, and how many of its pods are ready.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Ready     int    `json:"ready"`
	Wanted    int    `json:"wanted"`
}

func (w Workload) String() string {
	return fmt.Sprintf("%s %s/%s: %d of %d pods ready", w.Kind, w.Namespace, w.Name, w.Ready, w.Wanted)
}

// Workloads remembers the controllers of a node's pods while the node drains.
type Workloads struct {
	pods      eviction.Client
	api       surge.Client
	owners    map[owner]bool
	listAgain sync.Once
	err       error
}

type owner struct{ namespace, kind, name string }

// FindWorkloads lists the node's pods before a request is made.
func FindWorkloads(ctx context.Context, api *kube.Client, client *node.Client) *Workloads {
	w := &Workloads{pods: eviction.Client{API: api, Node: client.Name()}, api: surge.Client{API: api}, owners: map[owner]bool{}}
	w.list(ctx)
	if n := client.Node(); n != nil {
		// Nothing stores whose pods a drain under way has evicted.
		if state, _ := node.Load(n); state.Record.IsLeaving() && state.Record.Progress.Evicted+state.Record.Progress.Overridden > 0 {
			w.err = cmp.Or(w.err, errors.New("some pods had left before this command started"))
		}
	}
	return w
}

// Observe lists once more when the node stops taking pods, for those that came while the drain waited.
func (w *Workloads) Observe(ctx context.Context, record *departure.Record) {
	if record.IsLeaving() {
		w.listAgain.Do(func() { w.list(ctx) })
	}
}

func (w *Workloads) list(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	pods, err := w.pods.Pods(ctx)
	w.err = cmp.Or(w.err, err)
	for _, pod := range pods {
		if o := ownerOf(pod); o != (owner{}) && !eviction.Exited(pod) {
			w.owners[o] = true
		}
	}
}

// ownerOf returns the controller if it is in the apps group. That of a surged pod is its Deployment.
func ownerOf(object metav1.Object) owner {
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil && ref.APIVersion == appsv1.SchemeGroupVersion.String() {
		return owner{object.GetNamespace(), ref.Kind, ref.Name}
	}
	return owner{}
}

// NotBack returns the workloads with fewer ready pods than they want. With an error, there may be more.
func (w *Workloads) NotBack(ctx context.Context) ([]Workload, error) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	owners := slices.Collect(maps.Keys(w.owners))
	all := make([]Workload, len(owners))
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, o := range owners {
		group.Go(func() (err error) {
			if all[i], err = w.count(ctx, o); apierrors.IsNotFound(err) {
				return nil // deleted since
			}
			return err
		})
	}
	err := cmp.Or(group.Wait(), w.err)
	all = slices.DeleteFunc(all, func(w Workload) bool { return w.Ready >= w.Wanted })
	slices.SortFunc(all, func(a, b Workload) int { return cmp.Compare(a.String(), b.String()) })
	all = slices.CompactFunc(all, func(a, b Workload) bool { return a.Kind == b.Kind && a.Namespace == b.Namespace && a.Name == b.Name })
	if err != nil && len(all) == 0 {
		return nil, err
	}
	return all, err
}

// count goes by the pods, because a workload's status lags behind an eviction and leaves surged pods out.
func (w *Workloads) count(ctx context.Context, o owner) (Workload, error) {
	var replicas *int32
	var selector *metav1.LabelSelector
	switch o.kind {
	case "ReplicaSet":
		set, err := w.api.ReplicaSet(ctx, o.namespace, o.name)
		if err != nil || ownerOf(set).kind != "Deployment" {
			return Workload{}, err
		}
		return w.count(ctx, ownerOf(set))
	case "Deployment":
		d, err := w.api.Deployment(ctx, o.namespace, o.name)
		if err != nil {
			return Workload{}, err
		}
		replicas, selector = d.Spec.Replicas, d.Spec.Selector
	case "StatefulSet":
		set, err := w.api.StatefulSet(ctx, o.namespace, o.name)
		if err != nil {
			return Workload{}, err
		}
		replicas, selector = set.Spec.Replicas, set.Spec.Selector
	default:
		return Workload{}, nil
	}
	pods, err := w.api.SelectedPods(ctx, o.namespace, selector)
	if err != nil {
		return Workload{}, err
	}
	workload := Workload{Kind: o.kind, Namespace: o.namespace, Name: o.name, Wanted: int(ptr.Deref(replicas, 1))}
	for _, pod := range pods {
		// Selectors can overlap. A ReplicaSet has its Deployment's name, and a hash.
		replicaSet := owner{o.namespace, "ReplicaSet", o.name + "-" + pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]}
		if (ownerOf(pod) == o || ownerOf(pod) == replicaSet) && isReady(pod) {
			workload.Ready++
		}
	}
	return workload, nil
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
