package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

// A page holds about pageBytes. The first is short, because nothing says yet how large the objects are.
const (
	pageBytes = 1 << 20
	firstPage = 20
	maxPage   = 2000
)

// backoffReset is how often the pauses after failures start again from the shortest, as in client-go.
const backoffReset = 2 * time.Minute

var errSilent = errors.New("the watch ended without an event")

// Source lists and watches objects of the type T.
type Source[T any] struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// From makes a Source of a Resource.
func From[T, L any](resource Resource[T, L]) Source[T] {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := resource.List(ctx, options)
		return any(page).(runtime.Object), err
	}
	return Source[T]{list, resource.Watch}
}

// Named selects the object of one name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}

// WatchOptions adjusts how a Cache is filled.
type WatchOptions struct {
	// Stream asks for the first list as part of the watch. That saves a request, and costs one where it is refused.
	Stream bool
	// SilenceFails takes a watch that ends without an event for a failure, and lists again. client-go turns a time-out into
	// such a watch, and a real one has at least a bookmark each minute. It is not for use with Stream or Visit.
	SilenceFails bool
	// Pages, if set, bounds the pages that all who share it have in memory.
	Pages *semaphore.Weighted
	// Pause, if set, is called before each request, and takes the place of the usual back-off after a failure.
	Pause func(ctx context.Context, failing bool)
}

// Run keeps the cache current until ctx ends.
func (c *Cache[T, K]) Run(ctx context.Context) {
	// A node may have hundreds of watches, so they must not press an API server that is failing.
	backoff := &wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 1, Steps: 5, Cap: 15 * time.Second}
	if c.Pause != nil {
		backoff = &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 3, Cap: time.Second}
	}
	store := &reflectorStore[T, K]{Cache: c}
	stream := c.Stream && c.Visit == nil
	source := listWatch{&cache.ListWatch{ListWithContextFunc: store.list, WatchFuncWithContext: store.watch}, stream}
	reflector := cache.NewReflectorWithOptions(source, new(T), store, cache.ReflectorOptions{Backoff: backoff})
	// The reflector's own Run paces errors by one time for the whole process, which makes it sleep for years on a fake clock.
	_ = backoff.DelayWithReset(clock.RealClock{}, backoffReset).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		if err := reflector.ListAndWatchWithContext(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "a watch failed")
		}
		return false, nil
	})
}

// Refresh lists the objects, and corrects Items. A watch can stall without any sign.
func (c *Cache[T, K]) Refresh(ctx context.Context) ([]K, error) {
	items, version, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	values := slices.Collect(maps.Values(items))
	c.advance(version, func() { c.set(items) })
	return values, nil
}

// list asks for the latest state, because the API server ignores the page size of a list from resource version 0.
func (c *Cache[T, K]) list(ctx context.Context) (items map[string]K, version string, err error) {
	items = map[string]K{}
	for options := c.Selected; ; {
		page, err := c.readPage(ctx, options, items)
		if err != nil {
			return nil, "", err
		}
		if page.Continue == "" {
			return items, page.ResourceVersion, nil
		}
		options.Continue = page.Continue
	}
}

func (c *Cache[T, K]) readPage(ctx context.Context, options metav1.ListOptions, into map[string]K) (metav1.ListMeta, error) {
	if c.Pages != nil {
		if err := c.Pages.Acquire(ctx, 1); err != nil {
			return metav1.ListMeta{}, err
		}
		defer c.Pages.Release(1)
	}
	options.Limit = firstPage
	if largest := c.largest.Load(); largest > 0 {
		options.Limit = min(max(pageBytes/largest, firstPage/2), maxPage)
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	page, err := c.Source.list(ctx, options)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	// Without a copy, a pointer to one object would keep its whole page in memory.
	err = meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
		item := c.keep(any(object).(*T))
		into[item.key] = item.value
		return nil
	})
	listed := page.(metav1.ListInterface)
	return metav1.ListMeta{ResourceVersion: listed.GetResourceVersion(), Continue: listed.GetContinue()}, err
}

type listWatch struct {
	*cache.ListWatch
	stream bool
}

func (l listWatch) IsWatchListSemanticsUnSupported() bool { return !l.stream }

// reflectorStore is a Cache as a cache.Reflector sees it.
type reflectorStore[T, K any] struct {
	*Cache[T, K]
	// listed goes from list to Replace. Given the objects themselves, the reflector would hold all of them at once.
	listed map[string]K
	// silent is set from the start of a watch until its first event.
	silent bool
}

func (s *reflectorStore[T, K]) pause(ctx context.Context) {
	if err := s.Err(); s.Pause != nil {
		s.Pause(ctx, err != nil && !errors.Is(err, ErrNotRead))
	}
}

func (s *reflectorStore[T, K]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	if s.Visit != nil {
		return &metav1.List{}, nil
	}
	s.pause(ctx)
	items, version, err := s.Cache.list(ctx)
	if err != nil {
		s.setFailure(err)
		return nil, err
	}
	s.listed, s.silent = items, false
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, nil
}

// watch notes a failure, because the reflector retries a refused connection in silence.
func (s *reflectorStore[T, K]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if s.SilenceFails && s.silent {
		s.setFailure(errSilent)
		return nil, errSilent
	}
	s.pause(ctx)
	options.LabelSelector, options.FieldSelector = s.Selected.LabelSelector, s.Selected.FieldSelector
	if s.Visit != nil {
		// From version 0, a watch begins with the objects as they are. They come in no order, so it cannot be resumed.
		// With bookmarks, the API server takes it for a streamed list, which it refuses on an older etcd.
		options.ResourceVersion, options.AllowWatchBookmarks = "0", false
	}
	events, err := s.Source.watch(ctx, options)
	s.silent = err == nil
	// A server that cannot stream the first list refuses, and the reflector then lists.
	if !apierrors.IsInvalid(err) {
		s.setFailure(err)
	}
	return events, err
}

func (s *reflectorStore[T, K]) accept(untyped any) (kept[K], error) {
	switch item := untyped.(type) {
	case *T:
		return s.keep(item), nil
	case kept[K]:
		return item, nil
	}
	return kept[K]{}, fmt.Errorf("the watch delivered a %T", untyped)
}

// Transformer is applied to each object of a streamed list as it arrives.
func (s *reflectorStore[T, K]) Transformer() cache.TransformFunc {
	return func(untyped any) (any, error) { return s.accept(untyped) }
}

func (s *reflectorStore[T, K]) Add(untyped any) error { return s.Update(untyped) }

func (s *reflectorStore[T, K]) Update(untyped any) error {
	if object, ok := untyped.(*T); ok && s.Visit != nil {
		s.Visit(object)
		return nil
	}
	item, err := s.accept(untyped)
	if err == nil {
		s.advance(item.version, func() { s.items[item.key], s.last = item.value, item.value })
	}
	return err
}

func (s *reflectorStore[T, K]) Delete(untyped any) error {
	if s.Visit != nil {
		return nil
	}
	item, err := s.accept(untyped)
	if err == nil {
		s.advance(item.version, func() {
			s.last = item.value
			delete(s.items, item.key)
		})
	}
	return err
}

// Replace takes even an older list, because resource versions start again when etcd is restored.
func (s *reflectorStore[T, K]) Replace(streamed []any, version string) error {
	items := s.listed
	s.listed = nil
	if items == nil {
		items = make(map[string]K, len(streamed))
	}
	for _, untyped := range streamed {
		item, err := s.accept(untyped)
		if err != nil {
			return err
		}
		items[item.key] = item.value
	}
	s.change(func() {
		s.version, s.failure = version, nil
		s.set(items)
	})
	return nil
}

// UpdateResourceVersion is called after each event, even a bookmark.
func (s *reflectorStore[T, K]) UpdateResourceVersion(string) { s.silent = false }

func (s *reflectorStore[T, K]) Resync() error { return nil }
