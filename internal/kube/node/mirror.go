package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/nodesteward/nodesteward/internal/wake"
)

type object interface {
	metav1.Object
	runtime.Object
}

// mirror is the store behind one watch. It is a cache.ReflectorStore that also knows why it is stale.
type mirror[T object] struct {
	selector fields.Selector
	slim     func(T)
	changed  *wake.Signal

	mu      sync.Mutex
	items   map[cache.ObjectName]T // nil until the first list
	last    T                      // the latest to arrive, even if it is deleted by now
	failure error
}

func newMirror[T object](selector fields.Selector, slim func(T), changed *wake.Signal) *mirror[T] {
	return &mirror[T]{selector: selector, slim: slim, changed: changed}
}

// follow runs a watch into m until ctx ends.
func follow[T object, L runtime.Object](
	ctx context.Context, m *mirror[T], example T,
	list func(context.Context, metav1.ListOptions) (L, error),
	open func(context.Context, metav1.ListOptions) (watch.Interface, error),
) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = m.selector.String()
			result, err := list(ctx, options)
			m.note(err)
			return result, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = m.selector.String()
			result, err := open(ctx, options)
			// A server that cannot stream the first list refuses, and the reflector then lists.
			if !apierrors.IsInvalid(err) {
				m.note(err)
			}
			return result, err
		},
	}
	// The default backoff grows to a minute, which is half of a spot notice.
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 3, Cap: time.Second}
	cache.NewReflectorWithOptions(source, example, m, cache.ReflectorOptions{Backoff: backoff}).RunWithContext(ctx)
}

func (m *mirror[T]) note(err error) { m.change(func() { m.failure = err }) }

func (m *mirror[T]) err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == nil && m.items == nil {
		return ErrStarting
	}
	return m.failure
}

func (m *mirror[T]) list() (items []T, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.items)), m.items != nil
}

func (m *mirror[T]) newest() T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last
}

func (m *mirror[T]) change(apply func()) {
	m.mu.Lock()
	apply()
	m.mu.Unlock()
	m.changed.Fire()
}

func (m *mirror[T]) accept(untyped any) (T, error) {
	item, ok := untyped.(T)
	if !ok {
		return item, fmt.Errorf("watch delivered a %T", untyped)
	}
	m.slim(item)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last = item
	return item, nil
}

func (m *mirror[T]) Add(untyped any) error { return m.Update(untyped) }

func (m *mirror[T]) Update(untyped any) error {
	item, err := m.accept(untyped)
	if err == nil {
		m.change(func() { m.items[cache.MetaObjectToName(item)] = item })
	}
	return err
}

func (m *mirror[T]) Delete(untyped any) error {
	item, err := m.accept(untyped)
	if err == nil {
		m.change(func() { delete(m.items, cache.MetaObjectToName(item)) })
	}
	return err
}

func (m *mirror[T]) Replace(list []any, _ string) error {
	items := make(map[cache.ObjectName]T, len(list))
	for _, untyped := range list {
		item, err := m.accept(untyped)
		if err != nil {
			return err
		}
		items[cache.MetaObjectToName(item)] = item
	}
	m.change(func() { m.items = items })
	return nil
}

func (m *mirror[T]) Resync() error { return nil }
