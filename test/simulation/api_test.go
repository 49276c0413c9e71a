package simulation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// namespace is the only one, so a name is a key.
const namespace = "default"

// database is what an API server stores. The lock of its world guards it.
type database struct {
	nodes        table[corev1.Node]
	pods         table[corev1.Pod]
	claims       table[corev1.PersistentVolumeClaim]
	volumes      table[corev1.PersistentVolume]
	deployments  table[appsv1.Deployment]
	replicaSets  table[appsv1.ReplicaSet]
	statefulSets table[appsv1.StatefulSet]
	daemonSets   table[appsv1.DaemonSet]
	budgets      table[policyv1.PodDisruptionBudget]
	leases       table[coordinationv1.Lease]
}

// table holds the objects of one kind. A stored object never changes: each write stores another.
type table[T any] struct {
	items map[string]*T
	// log has every write, so a resource version is a place in it.
	log     []write[T]
	changed wake.Signal
	// onWrite, if set, follows each write. Before is nil for a new object, and after for a deleted one.
	onWrite func(before, after *T)
	// admit, if set, sees the result of a client's patch before it is stored, and may refuse it.
	admit func(before, after *T) error
}

type write[T any] struct {
	object  *T
	deleted bool
	at      time.Time
}

func metaOf[T any](object *T) metav1.Object { return any(object).(metav1.Object) }

func clone[T any](object *T) *T { return any(any(object).(runtime.Object).DeepCopyObject()).(*T) }

// second is now, as a timestamp stores it.
func second() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

// version starts at 1, because 0 asks for any.
func (t *table[T]) version() string { return strconv.Itoa(len(t.log) + 1) }

func (t *table[T]) resource() schema.GroupResource {
	return schema.GroupResource{Resource: fmt.Sprintf("%T", *new(T))}
}

// all returns the objects in the order of their names.
func (t *table[T]) all() []*T {
	objects := make([]*T, 0, len(t.items))
	for _, name := range slices.Sorted(maps.Keys(t.items)) {
		objects = append(objects, t.items[name])
	}
	return objects
}

// put stores an object, which is the table's from then on.
func (t *table[T]) put(object *T) *T {
	if t.items == nil {
		t.items = map[string]*T{}
	}
	meta := metaOf(object)
	before := t.items[meta.GetName()]
	if before != nil {
		meta.SetUID(metaOf(before).GetUID())
		meta.SetCreationTimestamp(metaOf(before).GetCreationTimestamp())
	}
	if meta.GetUID() == "" {
		meta.SetUID(types.UID(meta.GetName() + "@" + t.version()))
	}
	if meta.GetCreationTimestamp().Time.IsZero() {
		meta.SetCreationTimestamp(second())
	}
	t.items[meta.GetName()] = object
	t.record(write[T]{object: object}, before, object)
	return object
}

// edit changes an object, if there is one of that name.
func (t *table[T]) edit(name string, change func(*T)) {
	if stored := t.items[name]; stored != nil {
		next := clone(stored)
		change(next)
		t.put(next)
	}
}

func (t *table[T]) remove(name string) {
	if stored := t.items[name]; stored != nil {
		delete(t.items, name)
		t.record(write[T]{object: clone(stored), deleted: true}, stored, nil)
	}
}

func (t *table[T]) record(w write[T], before, after *T) {
	w.at = time.Now()
	t.log = append(t.log, w)
	metaOf(w.object).SetResourceVersion(t.version())
	t.changed.Fire()
	if t.onWrite != nil {
		t.onWrite(before, after)
	}
}

// find returns an object, unless it has another UID or resource version than one that is given.
func (t *table[T]) find(name string, uid types.UID, version string) (*T, error) {
	stored := t.items[name]
	switch {
	case stored == nil:
		return nil, apierrors.NewNotFound(t.resource(), name)
	case uid != "" && uid != metaOf(stored).GetUID():
		return nil, apierrors.NewConflict(t.resource(), name, errors.New("the UID in the precondition does not match"))
	case version != "" && version != metaOf(stored).GetResourceVersion():
		return nil, apierrors.NewConflict(t.resource(), name, errors.New("the object has been modified"))
	}
	return stored, nil
}
