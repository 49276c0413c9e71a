package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"
)

// ListFunc is the List method of a typed client.
type ListFunc[L runtime.Object] func(context.Context, metav1.ListOptions) (L, error)

// LargePage is the page size of a command that reads the whole cluster. Fewer pages are quicker.
// What runs in a pod keeps client-go's 500, to save memory.
const LargePage = 2000

// Collect lists in pages, and returns the result of keep for each item. A list that fails midway gives an error and no items.
func Collect[L runtime.Object, Item, Kept any](
	ctx context.Context, list ListFunc[L], opts metav1.ListOptions, keep func(*Item) Kept,
) (kept []Kept, _ error) {
	if err := Each(ctx, list, opts, func(item *Item) { kept = append(kept, keep(item)) }); err != nil {
		return nil, err
	}
	return kept, nil
}

// Each visits the items of a list. Only a few pages are in memory at once.
func Each[L runtime.Object, Item any](ctx context.Context, list ListFunc[L], opts metav1.ListOptions, visit func(*Item)) error {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		// The limit is for each page, so that a hung server fails the list but a long list can finish.
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		return list(ctx, opts)
	})
	pages.PageBufferSize = 1

	return pages.EachListItem(ctx, opts, func(obj runtime.Object) error {
		item, ok := any(obj).(*Item)
		if !ok {
			return fmt.Errorf("the list holds %T, not %T", obj, item)
		}
		visit(item)
		return nil
	})
}

// CountNodes reads one Node.
func CountNodes(ctx context.Context, nodes Nodes) (int, error) {
	page, err := nodes.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return 0, fmt.Errorf("count the nodes: %w", err)
	}
	return len(page.Items) + int(ptr.Deref(page.RemainingItemCount, 0)), nil
}
