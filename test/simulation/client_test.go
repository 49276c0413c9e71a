package simulation

import (
	"context"
	"encoding/json"
	"reflect"
	"strconv"
	"sync"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// link is one process's way to the API server, with the faults of its world.
type link interface {
	// request runs the effect under the world's lock, unless a fault comes first.
	request(ctx context.Context, to part, verb string, effect func() error) error
	// peek runs look under the world's lock. It says how far the watches lag, and whether they deliver nothing.
	peek(look func()) (lag time.Duration, away bool)
}

// client has the methods of a kube.Client that the simulated code uses.
type client struct {
	link
	db *database
}

func (c client) Nodes() kube.Nodes {
	return resource[corev1.Node, corev1.NodeList]{c.link, apiServer, &c.db.nodes}
}

func (c client) Pods(string) kube.Pods {
	return resource[corev1.Pod, corev1.PodList]{c.link, apiServer, &c.db.pods}
}

func (c client) PersistentVolumeClaims(string) kube.PersistentVolumeClaims {
	return resource[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList]{c.link, apiServer, &c.db.claims}
}

func (c client) PersistentVolumes() kube.PersistentVolumes {
	return resource[corev1.PersistentVolume, corev1.PersistentVolumeList]{c.link, apiServer, &c.db.volumes}
}

func (c client) Deployments(string) kube.Deployments {
	return resource[appsv1.Deployment, appsv1.DeploymentList]{c.link, apiServer, &c.db.deployments}
}

func (c client) ReplicaSets(string) kube.ReplicaSets {
	return resource[appsv1.ReplicaSet, appsv1.ReplicaSetList]{c.link, apiServer, &c.db.replicaSets}
}

func (c client) StatefulSets(string) kube.StatefulSets {
	return resource[appsv1.StatefulSet, appsv1.StatefulSetList]{c.link, apiServer, &c.db.statefulSets}
}

func (c client) DaemonSets(string) kube.DaemonSets {
	return resource[appsv1.DaemonSet, appsv1.DaemonSetList]{c.link, apiServer, &c.db.daemonSets}
}

func (c client) PodDisruptionBudgets(string) kube.PodDisruptionBudgets {
	return resource[policyv1.PodDisruptionBudget, policyv1.PodDisruptionBudgetList]{c.link, apiServer, &c.db.budgets}
}

func (c client) Leases(string) kube.Leases {
	return resource[coordinationv1.Lease, coordinationv1.LeaseList]{c.link, leases, &c.db.leases}
}

// No world has Karpenter's or Argo's kinds.
func (client) NodeClaim(_ context.Context, name string) (*kube.NodeClaim, error) {
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "nodeclaims"}, name)
}

func (client) Rollout(_ context.Context, _, name string) (*kube.Rollout, error) {
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "rollouts"}, name)
}

// resource is the calls on one table.
type resource[T, L any] struct {
	link
	part  part
	table *table[T]
}

// answer returns a copy of the effect's result. Like client-go, it returns an empty object beside an error.
func (r resource[T, L]) answer(ctx context.Context, verb string, effect func() (*T, error)) (*T, error) {
	var result *T
	if err := r.request(ctx, r.part, verb, func() (err error) { result, err = effect(); return err }); err != nil {
		return new(T), err
	}
	return clone(result), nil
}

func (r resource[T, L]) Get(ctx context.Context, name string, _ metav1.GetOptions) (*T, error) {
	return r.answer(ctx, "get", func() (*T, error) { return r.table.find(name, "", "") })
}

func (r resource[T, L]) Create(ctx context.Context, object *T, _ metav1.CreateOptions) (*T, error) {
	return r.answer(ctx, "create", func() (*T, error) {
		if name := metaOf(object).GetName(); r.table.items[name] != nil {
			return nil, apierrors.NewAlreadyExists(r.table.resource(), name)
		}
		return r.table.put(clone(object)), nil
	})
}

func (r resource[T, L]) Update(ctx context.Context, object *T, _ metav1.UpdateOptions) (*T, error) {
	return r.answer(ctx, "update", func() (*T, error) {
		meta := metaOf(object)
		if _, err := r.table.find(meta.GetName(), meta.GetUID(), meta.GetResourceVersion()); err != nil {
			return nil, err
		}
		return r.table.put(clone(object)), nil
	})
}

func (r resource[T, L]) Patch(
	ctx context.Context, name string, kind types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string,
) (*T, error) {
	return r.answer(ctx, "patch", func() (*T, error) {
		stored, err := r.table.find(name, "", "")
		if err != nil {
			return nil, err
		}
		next, err := patched(stored, kind, patch)
		if err != nil || metaOf(next).GetUID() != metaOf(stored).GetUID() {
			return nil, apierrors.NewInvalid(schema.GroupKind{}, name, nil)
		}
		if _, err := r.table.find(name, "", metaOf(next).GetResourceVersion()); err != nil {
			return nil, err
		}
		if r.table.admit != nil {
			if err := r.table.admit(stored, next); err != nil {
				return nil, err
			}
		}
		return r.table.put(next), nil
	})
}

func patched[T any](stored *T, kind types.PatchType, patch []byte) (*T, error) {
	text, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	if kind == types.JSONPatchType {
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(patch); err == nil {
			text, err = operations.Apply(text)
		}
	} else {
		text, err = strategicpatch.StrategicMergePatch(text, patch, stored)
	}
	if err != nil {
		return nil, err
	}
	next := new(T)
	return next, json.Unmarshal(text, next)
}

func (r resource[T, L]) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	only := ptr.Deref(options.Preconditions, metav1.Preconditions{})
	return r.request(ctx, r.part, "delete", func() error {
		_, err := r.table.find(name, ptr.Deref(only.UID, ""), ptr.Deref(only.ResourceVersion, ""))
		if err == nil {
			r.table.remove(name)
		}
		return err
	})
}

// DeleteCollection is only ever asked for what is weeks old.
func (resource[T, L]) DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error {
	return nil
}

func (r resource[T, L]) List(ctx context.Context, options metav1.ListOptions) (*L, error) {
	var all []*T
	var meta metav1.ListMeta
	list, selected := new(L), selectionOf(options)
	err := r.request(ctx, r.part, "list", func() error { all, meta.ResourceVersion = r.table.all(), r.table.version(); return nil })
	if err != nil {
		return list, err
	}
	// A limit applies only to the lists that sample or count Nodes. Later pages would need the state at the first.
	var items []T
	var remaining int64
	for _, object := range all {
		switch {
		case !selected.has(metaOf(object)):
		case options.Limit > 0 && options.Limit <= 2 && len(items) == int(options.Limit):
			remaining++
			meta.RemainingItemCount = &remaining
		default:
			items = append(items, *clone(object))
		}
	}
	value := reflect.ValueOf(list).Elem()
	value.FieldByName("Items").Set(reflect.ValueOf(items))
	value.FieldByName("ListMeta").Set(reflect.ValueOf(meta))
	return list, nil
}

func (r resource[T, L]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil {
		return nil, apierrors.NewInvalid(schema.GroupKind{}, "sendInitialEvents", nil)
	}
	if err := r.request(ctx, r.part, "watch", nothing); err != nil {
		return nil, err
	}
	seen, _ := strconv.Atoi(options.ResourceVersion)
	ctx, stop := context.WithCancel(ctx)
	s := stream{make(chan watch.Event), stop}
	go r.deliver(ctx, max(seen-1, 0), selectionOf(options), s.events)
	return s, nil
}

// deadAfter is how long client-go takes to find that a silent connection is dead.
const deadAfter = 45 * time.Second

// deliver sends the writes from a place in the log on.
func (r resource[T, L]) deliver(ctx context.Context, from int, selected selection, events chan<- watch.Event) {
	defer close(events)
	for ctx.Err() == nil {
		changed := r.table.changed.Next()
		var writes []write[T]
		lag, _ := r.peek(func() { writes = r.table.log[from:] })
		from += len(writes)
		for _, w := range writes {
			if !selected.has(metaOf(w.object)) {
				continue
			}
			if due := time.Until(w.at.Add(lag)); due > 0 {
				wake.Sleep(ctx, due)
			}
			for _, away := r.peek(func() {}); away; _, away = r.peek(func() {}) {
				if !wake.Sleep(ctx, time.Second) || time.Since(w.at) > deadAfter {
					return
				}
			}
			event := watch.Event{Type: watch.Modified, Object: any(clone(w.object)).(runtime.Object)}
			if w.deleted {
				event.Type = watch.Deleted
			}
			select {
			case events <- event:
			case <-ctx.Done():
				return
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

type stream struct {
	events chan watch.Event
	stop   context.CancelFunc
}

func (s stream) Stop()                          { s.stop() }
func (s stream) ResultChan() <-chan watch.Event { return s.events }

// selection is the selectors of a list or a watch. No simulated object ever stops matching one.
type selection struct {
	labels     labels.Selector
	name, node string
}

// selections saves the parsing, which would take much of the time.
var selections sync.Map

func selectionOf(options metav1.ListOptions) selection {
	key := [2]string{options.LabelSelector, options.FieldSelector}
	if known, found := selections.Load(key); found {
		return known.(selection)
	}
	byLabels, err := labels.Parse(options.LabelSelector)
	if err != nil {
		panic(err)
	}
	s, byFields := selection{labels: byLabels}, fields.ParseSelectorOrDie(options.FieldSelector)
	s.name, _ = byFields.RequiresExactMatch(metav1.ObjectNameField)
	s.node, _ = byFields.RequiresExactMatch("spec.nodeName")
	selections.Store(key, s)
	return s
}

func (s selection) has(object metav1.Object) bool {
	if pod, is := object.(*corev1.Pod); is && s.node != "" && pod.Spec.NodeName != s.node {
		return false
	}
	return (s.name == "" || s.name == object.GetName()) && s.labels.Matches(labels.Set(object.GetLabels()))
}
