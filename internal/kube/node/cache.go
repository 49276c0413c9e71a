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

// objectCache is the store behind one watch. It is a cache.ReflectorStore that also knows why it is stale.
type objectCache[T object] struct {
	selector fields.Selector
	slim     func(T)
	changed  *wake.Signal

	mu      sync.Mutex
	items   map[cache.ObjectName]T // nil until the first list
	last    T                      // the latest to arrive, even if it is deleted by now
	failure error
}

func newCache[T object](selector fields.Selector, slim func(T), changed *wake.Signal) *objectCache[T] {
	return &objectCache[T]{selector: selector, slim: slim, changed: changed}
}

// runWatch runs a watch into c until ctx ends.
func runWatch[T object, L runtime.Object](
	ctx context.Context, c *objectCache[T], example T,
	list func(context.Context, metav1.ListOptions) (L, error),
	open func(context.Context, metav1.ListOptions) (watch.Interface, error),
) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = c.selector.String()
			result, err := list(ctx, options)
			c.note(err)
			return result, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = c.selector.String()
			result, err := open(ctx, options)
			// A server that cannot stream the first list refuses, and the reflector then lists.
			if !apierrors.IsInvalid(err) {
				c.note(err)
			}
			return result, err
		},
	}
	// The default backoff grows to a minute, which is half of a spot notice.
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 3, Cap: time.Second}
	cache.NewReflectorWithOptions(source, example, c, cache.ReflectorOptions{Backoff: backoff}).RunWithContext(ctx)
}

func (c *objectCache[T]) note(err error) { c.change(func() { c.failure = err }) }

func (c *objectCache[T]) err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil && c.items == nil {
		return ErrStarting
	}
	return c.failure
}

func (c *objectCache[T]) list() (items []T, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.items)), c.items != nil
}

func (c *objectCache[T]) newest() T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last
}

func (c *objectCache[T]) change(apply func()) {
	c.mu.Lock()
	apply()
	c.mu.Unlock()
	c.changed.Fire()
}

func (c *objectCache[T]) accept(untyped any) (T, error) {
	item, ok := untyped.(T)
	if !ok {
		return item, fmt.Errorf("watch delivered a %T", untyped)
	}
	c.slim(item)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = item
	return item, nil
}

func (c *objectCache[T]) Add(untyped any) error { return c.Update(untyped) }

func (c *objectCache[T]) Update(untyped any) error {
	item, err := c.accept(untyped)
	if err == nil {
		c.change(func() { c.items[cache.MetaObjectToName(item)] = item })
	}
	return err
}

func (c *objectCache[T]) Delete(untyped any) error {
	item, err := c.accept(untyped)
	if err == nil {
		c.change(func() { delete(c.items, cache.MetaObjectToName(item)) })
	}
	return err
}

func (c *objectCache[T]) Replace(list []any, _ string) error {
	items := make(map[cache.ObjectName]T, len(list))
	for _, untyped := range list {
		item, err := c.accept(untyped)
		if err != nil {
			return err
		}
		items[cache.MetaObjectToName(item)] = item
	}
	c.change(func() { c.items = items })
	return nil
}

func (c *objectCache[T]) Resync() error { return nil }
