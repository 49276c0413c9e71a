package kube

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pagedPods has so many pods of one size, and notes the options of each list.
type pagedPods struct {
	Pods
	count, size int
	asked       []metav1.ListOptions
}

func (p *pagedPods) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	p.asked = append(p.asked, options)
	from, _ := strconv.Atoi(options.Continue)
	to, list := min(from+int(options.Limit), p.count), &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "10"}}
	for i := from; i < to; i++ {
		list.Items = append(list.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i), GenerateName: strings.Repeat("x", p.size)}})
	}
	if to < p.count {
		list.Continue = strconv.Itoa(to)
	}
	return list, nil
}

func namesOf(pods Pods) *Cache[corev1.Pod, string] {
	return &Cache[corev1.Pod, string]{Source: From(pods), Keep: func(pod *corev1.Pod) string { return pod.Name }}
}

func TestPagesShrinkWithTheSizeOfTheObjects(t *testing.T) {
	for size, pages := range map[int]int{1 << 10: 2, 400 << 10: 10} {
		pods := &pagedPods{count: 110, size: size}
		names, err := namesOf(pods).Refresh(t.Context())
		fromCache := slices.ContainsFunc(pods.asked, func(o metav1.ListOptions) bool { return o.ResourceVersion != "" })
		if len(names) != 110 || err != nil || len(pods.asked) != pages || fromCache {
			t.Errorf("%d bytes each: got %d pods and %v from %+v", size, len(names), err, pods.asked)
		}
	}
}

func TestALaggingWatchDoesNotUndoAList(t *testing.T) {
	names := namesOf(&pagedPods{count: 1})
	if _, err := names.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	store := reflectorStore[corev1.Pod, string]{Cache: names}
	for _, version := range []string{"9", "11"} {
		if err := store.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p" + version, ResourceVersion: version}}); err != nil {
			t.Fatal(err)
		}
	}
	if got, _ := names.Items(); len(got) != 2 || slices.Contains(got, "p9") {
		t.Errorf("the cache has %v", got)
	}
}
