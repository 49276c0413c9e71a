package node

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/nodesteward/nodesteward/internal/retry"
)

// idleBackoff keeps the two watches of an idle agent under 0.25 requests a second while the API server fails.
var idleBackoff = retry.Backoff{First: 250 * time.Millisecond, Max: 8 * time.Second, Jitter: 0.25}

// Hurry makes a failing watch retry within 2 s. Otherwise it backs off, to spare an API server in trouble.
func (c *Client) Hurry(on bool) {
	if c.hurried.Swap(on) != on {
		c.hurryChanged.Fire()
	}
}

// runWatch runs a watch into store until ctx ends.
func runWatch[T object, L runtime.Object](
	ctx context.Context, c *Client, store *objectCache[T], example T,
	list func(context.Context, metav1.ListOptions) (L, error),
	open func(context.Context, metav1.ListOptions) (watch.Interface, error),
) {
	pause := idleBackoff.Pauses()
	prepare := func(ctx context.Context, options *metav1.ListOptions) {
		options.FieldSelector = store.selector.String()
		hurryChanged := c.hurryChanged.Next()
		if err := store.err(); err == nil || errors.Is(err, ErrStarting) || c.hurried.Load() {
			pause = idleBackoff.Pauses()
			return
		}
		select {
		case <-ctx.Done():
		case <-hurryChanged:
		case <-time.After(pause()):
		}
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			prepare(ctx, &options)
			result, err := list(ctx, options)
			store.setFailure(err)
			return result, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			prepare(ctx, &options)
			result, err := open(ctx, options)
			// A server that cannot stream the first list refuses, and the reflector then lists.
			if !apierrors.IsInvalid(err) {
				store.setFailure(err)
			}
			return result, err
		},
	}
	// The reflector's default back-off grows to a minute, which is half of a spot notice.
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 3, Cap: time.Second}
	cache.NewReflectorWithOptions(source, example, store, cache.ReflectorOptions{Backoff: backoff}).RunWithContext(ctx)
}
