package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// ListFunc is the List method of a typed client.
type ListFunc[L runtime.Object] func(context.Context, metav1.ListOptions) (L, error)

// Collect lists in pages, and returns the result of keep for each item. Only a few pages are in memory at once.
// A list that fails midway gives an error and no items.
func Collect[L runtime.Object, Item, Kept any](
	ctx context.Context, list ListFunc[L], opts metav1.ListOptions, keep func(*Item) Kept,
) ([]Kept, error) {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		// The limit is for each page, so that a hung server fails the list but a long list can finish.
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		return list(ctx, opts)
	})
	pages.PageBufferSize = 1

	var kept []Kept
	err := pages.EachListItem(ctx, opts, func(obj runtime.Object) error {
		item, ok := any(obj).(*Item)
		if !ok {
			return fmt.Errorf("the list holds %T, not %T", obj, item)
		}
		kept = append(kept, keep(item))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return kept, nil
}
