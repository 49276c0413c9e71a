package kube

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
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

// watchedPods answers each watch with the next of watches.
type watchedPods struct {
	pagedPods
	watches chan watch.Interface
	from    []string
}

func (p *watchedPods) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	select {
	case events := <-p.watches:
		p.from = append(p.from, options.ResourceVersion)
		return events, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestVisitSeesEveryObjectWithoutAListAndKeepsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := &watchedPods{watches: make(chan watch.Interface)}
		var seen []string
		c := &Cache[corev1.Pod, struct{}]{Source: From(Pods(pods)), Visit: func(pod *corev1.Pod) { seen = append(seen, pod.Name) }}
		go c.Run(t.Context())
		for range 2 {
			events := watch.NewFake()
			pods.watches <- events
			events.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "new", ResourceVersion: "9"}})
			events.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "old", ResourceVersion: "2"}})
			events.Delete(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "gone", ResourceVersion: "10"}})
			events.Stop()
		}
		synctest.Wait()
		kept, _ := c.Items()
		if strings.Join(seen, " ") != "new old new old" || len(kept)+len(pods.asked) > 0 || !slices.Equal(pods.from, []string{"0", "0"}) {
			t.Errorf("saw %v and kept %v, from the lists %v and watches from %v", seen, kept, pods.asked, pods.from)
		}
	})
}

func TestAWatchThatTimesOutIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := &watchedPods{watches: make(chan watch.Interface)}
		names := namesOf(pods)
		names.SilenceFails = true
		go names.Run(t.Context())
		time.Sleep(30 * time.Second)
		pods.watches <- watch.NewEmptyWatch()
		synctest.Wait()
		if err := names.Err(); !errors.Is(err, errSilent) {
			t.Errorf("after a time-out, the error is %v", err)
		}
		events := watch.NewFake()
		pods.watches <- events
		events.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "11"}})
		events.Stop()
		synctest.Wait()
		if err := names.Err(); err != nil || len(pods.asked) != 2 {
			t.Errorf("after a watch with a bookmark, the error is %v, and there were %d lists", err, len(pods.asked))
		}
	})
}
