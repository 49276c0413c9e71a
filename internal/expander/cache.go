package expander

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// pageSize keeps a page of history records, at 32 KiB each, to a few MiB.
	pageSize = 100
	// watchPause keeps a server that ends every watch at once from being pressed.
	watchPause = 250 * time.Millisecond
)

var listBackoff = retry.Backoff{First: 500 * time.Millisecond, Max: 10 * time.Second, Jitter: 0.25}

// ErrNotRead means that the API server has neither answered nor failed yet.
var ErrNotRead = errors.New("not read yet")

// cache holds a small value for each object of a watch, and knows when it is out of date.
// client-go's reflector would hold the whole first list in memory, and it hides a watch that cannot connect.
type cache[V any] struct {
	mu      sync.Mutex
	values  map[string]V // nil until the first list
	failure error
}

func (c *cache[V]) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *cache[V]) list() ([]V, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil && c.failure == nil {
		return nil, ErrNotRead
	}
	return slices.Collect(maps.Values(c.values)), c.failure
}

// source is where a cache's objects come from, and what it keeps of each.
type source[T any, PT object[T], L listObject, V any] struct {
	list     func(context.Context, metav1.ListOptions) (L, error)
	watch    func(context.Context, metav1.ListOptions) (watch.Interface, error)
	selector string
	keep     func(PT) V
}

type object[T any] interface {
	*T
	metav1.Object
}

type listObject interface {
	runtime.Object
	GetResourceVersion() string
}

// fill keeps c current until ctx ends.
func (s source[T, PT, L, V]) fill(ctx context.Context, c *cache[V]) {
	for pause := listBackoff.Pauses(); ctx.Err() == nil; wake.Sleep(ctx, pause()) {
		version, err := s.listInto(ctx, c)
		for err == nil && ctx.Err() == nil {
			if version, err = s.watchInto(ctx, c, version); err == nil {
				pause = listBackoff.Pauses()
				wake.Sleep(ctx, watchPause)
			}
		}
		c.locked(func() { c.failure = err })
	}
}

func (s source[T, PT, L, V]) listInto(ctx context.Context, c *cache[V]) (version string, err error) {
	values := map[string]V{}
	list := func(ctx context.Context, options metav1.ListOptions) (L, error) {
		page, err := s.list(ctx, options)
		if err == nil {
			version = page.GetResourceVersion()
		}
		return page, err
	}
	_, err = kube.Collect(ctx, list, metav1.ListOptions{LabelSelector: s.selector, Limit: pageSize}, func(item *T) (nothing struct{}) {
		values[PT(item).GetName()] = s.keep(item)
		return nothing
	})
	if err == nil {
		c.locked(func() { c.values = values })
	}
	return version, err
}

// watchInto returns no error if the server ends the watch, as it does from time to time.
func (s source[T, PT, L, V]) watchInto(ctx context.Context, c *cache[V], version string) (string, error) {
	events, err := s.watch(ctx, metav1.ListOptions{LabelSelector: s.selector, ResourceVersion: version, AllowWatchBookmarks: true})
	if err != nil {
		return "", err
	}
	defer events.Stop()
	defer context.AfterFunc(ctx, events.Stop)()
	c.locked(func() { c.failure = nil })
	// client-go turns a time-out into a watch that ends at once. A real one has at least a bookmark each minute.
	err = errors.New("the watch ended without an event")
	for event := range events.ResultChan() {
		item, ok := event.Object.(PT)
		if !ok {
			return "", apierrors.FromObject(event.Object)
		}
		version, err = item.GetResourceVersion(), nil
		switch event.Type {
		case watch.Added, watch.Modified:
			value := s.keep(item)
			c.locked(func() { c.values[item.GetName()] = value })
		case watch.Deleted:
			c.locked(func() { delete(c.values, item.GetName()) })
		}
	}
	return version, err
}
