package node

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"github.com/nodesteward/nodesteward/internal/wake"
)

type object interface {
	metav1.Object
	runtime.Object
}

// objectCache is the store behind one watch. It is a cache.ReflectorStore that also knows why it is stale,
// and that takes the answer to any other request if that is newer than the watch.
type objectCache[T object] struct {
	selector fields.Selector
	slim     func(T)
	changed  *wake.Signal

	mu      sync.Mutex
	items   map[cache.ObjectName]T // nil until the first list
	version string
	last    T // the latest to arrive, even if it is deleted by now
	failure error
}

func (c *objectCache[T]) setFailure(err error) { c.change(func() { c.failure = err }) }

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

// advance applies a change as of a resource version, unless the cache is past that.
func (c *objectCache[T]) advance(version string, apply func()) {
	c.change(func() {
		if order, err := resourceversion.CompareResourceVersion(version, c.version); err != nil || order > 0 {
			c.version = version
			apply()
		}
	})
}

// offer takes all the objects as of a resource version. They must be slim.
func (c *objectCache[T]) offer(items []T, version string) {
	c.advance(version, func() { c.set(items) })
}

func (c *objectCache[T]) set(items []T) {
	c.items = make(map[cache.ObjectName]T, len(items))
	for _, item := range items {
		c.items[cache.MetaObjectToName(item)], c.last = item, item
	}
}

func (c *objectCache[T]) accept(untyped any) (T, error) {
	item, ok := untyped.(T)
	if !ok {
		return item, fmt.Errorf("watch delivered a %T", untyped)
	}
	c.slim(item)
	return item, nil
}

// Transformer slims each object of a streamed list as it arrives, so that the list is never in memory whole.
func (c *objectCache[T]) Transformer() cache.TransformFunc {
	return func(untyped any) (any, error) { return c.accept(untyped) }
}

func (c *objectCache[T]) Add(untyped any) error { return c.Update(untyped) }

func (c *objectCache[T]) Update(untyped any) error {
	item, err := c.accept(untyped)
	if err == nil {
		c.advance(item.GetResourceVersion(), func() { c.items[cache.MetaObjectToName(item)], c.last = item, item })
	}
	return err
}

func (c *objectCache[T]) Delete(untyped any) error {
	item, err := c.accept(untyped)
	if err == nil {
		c.advance(item.GetResourceVersion(), func() {
			c.last = item
			delete(c.items, cache.MetaObjectToName(item))
		})
	}
	return err
}

// Replace takes even an older list, because resource versions start again when etcd is restored.
func (c *objectCache[T]) Replace(list []any, version string) (err error) {
	items := make([]T, len(list))
	for i, untyped := range list {
		if items[i], err = c.accept(untyped); err != nil {
			return err
		}
	}
	c.change(func() {
		c.version = version
		c.set(items)
	})
	return nil
}

func (c *objectCache[T]) Resync() error { return nil }
