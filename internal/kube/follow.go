package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// firstEventWait is how long a watch may take to show an object that exists.
const firstEventWait = 2 * time.Second

// FollowOne is Follow for the object of one name, in one request if all goes well. A watch from resource
// version 0 begins with the object as it is. It is silent about a missing one, so Follow then takes over.
func FollowOne[T, L any, PT object[T], PL list[L]](ctx context.Context, resource Resource[T, L], name string, slim func(PT), show func([]PT, error)) {
	selected := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(), ResourceVersion: "0"}
	if events, err := resource.Watch(ctx, selected); err == nil {
		silence := time.AfterFunc(firstEventWait, events.Stop)
		for event := range events.ResultChan() {
			silence.Stop()
			item, ok := event.Object.(PT)
			if !ok || event.Type == watch.Deleted {
				break
			}
			slim(item)
			show([]PT{item}, nil)
		}
		events.Stop()
	}
	Follow[T, L, PT, PL](ctx, resource, selected, slim, show)
}

// listThenWatch costs two requests on every API server. A streamed list costs one, but three where it is refused.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// Follow watches the selected objects until ctx ends. After each change it shows all of them, and after a failed list the error.
// Each object passes through slim as it arrives.
func Follow[T, L any, PT object[T], PL list[L]](ctx context.Context, resource Resource[T, L], selected metav1.ListOptions, slim func(PT), show func([]PT, error)) {
	slimAny := func(o runtime.Object) error {
		if item, ok := o.(PT); ok {
			slim(item)
		}
		return nil
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector, options.FieldSelector = selected.LabelSelector, selected.FieldSelector
			result, err := resource.List(ctx, options)
			if err != nil {
				show(nil, err)
				return nil, err
			}
			return PL(result), meta.EachListItem(PL(result), slimAny)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = selected.LabelSelector, selected.FieldSelector
			events, err := resource.Watch(ctx, options)
			if apierrors.IsForbidden(err) {
				show(nil, err)
			}
			if err != nil {
				return nil, err
			}
			return slimWatch(events, func(event watch.Event) {
				if event.Type != watch.Bookmark {
					_ = slimAny(event.Object)
				}
			}), nil
		},
	}
	store := cache.NewUndeltaStore(func(all []any) {
		items := make([]PT, len(all))
		for i, item := range all {
			items[i] = item.(PT) // the reflector has checked the type
		}
		show(items, nil)
	}, cache.MetaNamespaceKeyFunc)
	// A node may have hundreds of these, so they must not press an API server that is failing.
	backoff := &wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 1, Steps: 5, Cap: 15 * time.Second}
	cache.NewReflectorWithOptions(listThenWatch{source}, PT(new(T)), store, cache.ReflectorOptions{Backoff: backoff}).RunWithContext(ctx)
}

// slimWatch is watch.Filter without its leak: that one's goroutine stays for good if an event is on its way when the watch is stopped.
func slimWatch(events watch.Interface, slim func(watch.Event)) watch.Interface {
	out := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(out)
	go func() {
		defer close(out)
		defer events.Stop()
		for {
			select {
			case <-proxy.StopChan():
				return
			case event, open := <-events.ResultChan():
				if !open {
					return
				}
				slim(event)
				select {
				case <-proxy.StopChan():
				case out <- event:
				}
			}
		}
	}()
	return proxy
}
