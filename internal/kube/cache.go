package kube

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// ErrNotRead is a Cache's error until the API server has answered, or failed to, for the first time.
var ErrNotRead = errors.New("waiting for the first answer")

// Cache keeps a small value K for each selected object T, and knows when it is out of date.
// Set its fields, and call Run.
type Cache[T, K any] struct {
	Source   Source[T]
	Selected metav1.ListOptions
	// Keep owns the object that it is given.
	Keep func(*T) K
	// Visit, if set, takes the place of Keep where there may be too many objects to keep. It is given each object as it is,
	// and again at each change. Items stays empty, and nothing is listed.
	Visit func(*T)
	// Changed, if set, fires at each change of Items or Err.
	Changed *wake.Signal
	WatchOptions

	// largest is the size in bytes of the largest object so far.
	largest atomic.Int64

	mu      sync.Mutex
	items   map[string]K // nil until the first list
	version string
	last    K
	failure error
}

// Items returns the values in no order. Until known is true, an empty list says nothing.
func (c *Cache[T, K]) Items() (items []K, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.AppendSeq(make([]K, 0, len(c.items)), maps.Values(c.items)), c.items != nil
}

// Read returns Items, and Err.
func (c *Cache[T, K]) Read() ([]K, error) {
	err := c.Err()
	items, _ := c.Items()
	return items, err
}

// Err says why Items may be out of date.
func (c *Cache[T, K]) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil && c.items == nil {
		return ErrNotRead
	}
	return c.failure
}

// Last returns the latest value to arrive, even if its object is deleted by now.
func (c *Cache[T, K]) Last() K {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last
}

// Offer takes the answer to another request for the only selected object, if that is newer than the watch.
func (c *Cache[T, K]) Offer(object *T) {
	item := c.keep(object)
	c.advance(item.version, func() { c.set(map[string]K{item.key: item.value}) })
}

// kept is one object's value.
type kept[K any] struct {
	key, version string
	value        K
}

func (c *Cache[T, K]) keep(object *T) kept[K] {
	meta := any(object).(apiObject)
	c.largest.Store(max(c.largest.Load(), int64(meta.Size())))
	return kept[K]{key: meta.GetNamespace() + "/" + meta.GetName(), version: meta.GetResourceVersion(), value: c.Keep(object)}
}

// apiObject is what a pointer to any type of the Kubernetes API has.
type apiObject interface {
	metav1.Object
	Size() int
}

func (c *Cache[T, K]) change(apply func()) {
	c.mu.Lock()
	apply()
	c.mu.Unlock()
	if c.Changed != nil {
		c.Changed.Fire()
	}
}

// advance applies a change as of a resource version, unless the cache is past that.
func (c *Cache[T, K]) advance(version string, apply func()) {
	c.change(func() {
		if order, err := resourceversion.CompareResourceVersion(version, c.version); err != nil || order > 0 {
			c.version = version
			apply()
		}
	})
}

func (c *Cache[T, K]) set(items map[string]K) {
	c.items = items
	for _, value := range items {
		c.last = value
	}
}

func (c *Cache[T, K]) setFailure(err error) { c.change(func() { c.failure = err }) }
