package kube

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// endpoint is the URL of one resource, in one namespace or in none.
type endpoint struct {
	group               rest.Interface
	parameters          runtime.ParameterCodec
	resource, namespace string
}

func (e endpoint) call(method string, options runtime.Object) *rest.Request {
	request := e.group.Verb(method).NamespaceIfScoped(e.namespace, e.namespace != "").Resource(e.resource)
	if options != nil {
		request.VersionedParams(options, e.parameters)
	}
	return request
}

func (e endpoint) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return e.call(http.MethodGet, &options).Watch(ctx)
}

func (e endpoint) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return e.call(http.MethodDelete, nil).Name(name).Body(&options).Do(ctx).Error()
}

func (e endpoint) DeleteCollection(ctx context.Context, options metav1.DeleteOptions, selected metav1.ListOptions) error {
	return e.call(http.MethodDelete, &selected).Body(&options).Do(ctx).Error()
}

// typed adds the calls whose answers are a T, or a list of them.
type typed[T, L any, PT object[T], PL list[L]] struct{ endpoint }

func answer[T any, PT list[T]](ctx context.Context, request *rest.Request) (*T, error) {
	result := new(T)
	return result, request.Do(ctx).Into(PT(result))
}

func (t typed[T, L, PT, PL]) Get(ctx context.Context, name string, options metav1.GetOptions) (*T, error) {
	return answer[T, PT](ctx, t.call(http.MethodGet, &options).Name(name))
}

func (t typed[T, L, PT, PL]) List(ctx context.Context, options metav1.ListOptions) (*L, error) {
	return answer[L, PL](ctx, t.call(http.MethodGet, &options))
}

func (t typed[T, L, PT, PL]) Create(ctx context.Context, item *T, options metav1.CreateOptions) (*T, error) {
	return answer[T, PT](ctx, t.call(http.MethodPost, &options).Body(PT(item)))
}

func (t typed[T, L, PT, PL]) Update(ctx context.Context, item *T, options metav1.UpdateOptions) (*T, error) {
	return answer[T, PT](ctx, t.call(http.MethodPut, &options).Name(PT(item).GetName()).Body(PT(item)))
}

func (t typed[T, L, PT, PL]) Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (*T, error) {
	request := t.call(http.MethodPatch, &options).SetHeader("Content-Type", string(kind))
	return answer[T, PT](ctx, request.Name(name).SubResource(subresources...).Body(patch))
}
