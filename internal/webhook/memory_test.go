package webhook

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

func TestBackfillListsInPages(t *testing.T) {
	const count = 120
	var critical corev1.PodTemplateSpec
	critical.Spec.PriorityClassName = "system-cluster-critical"
	var objects []runtime.Object
	for i := range count {
		m := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: strconv.Itoa(i), ResourceVersion: "1"}
		objects = append(objects, &corev1.Pod{ObjectMeta: m}, &appsv1.DaemonSet{ObjectMeta: m},
			&appsv1.Deployment{ObjectMeta: m, Spec: appsv1.DeploymentSpec{Template: critical}})
	}
	w, api := newWebhook(lifespan.Enforce, objects...)
	api.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		_, list, err := clienttesting.ObjectReaction(api.Tracker())(action)
		if err != nil {
			return true, nil, err
		}
		items, _ := meta.ExtractList(list)
		// The API server ignores the limit of a list at resource version 0.
		if o := action.(clienttesting.ListActionImpl).ListOptions; o.Limit > 0 && o.ResourceVersion != "0" {
			first, _ := strconv.Atoi(o.Continue)
			items = items[first:]
			if len(items) > int(o.Limit) {
				items = items[:o.Limit]
				list.(metav1.ListInterface).SetContinue(strconv.Itoa(first + len(items)))
			}
		}
		if len(items) > 50 {
			t.Errorf("%d %s came in one answer", len(items), action.GetResource().Resource)
		}
		return true, list, meta.SetList(list, items)
	})
	patched := map[string]bool{}
	api.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		patched[action.GetResource().Resource+action.(clienttesting.PatchAction).GetName()] = true
		// The API server calls the webhook, whose toleration raises the generation.
		changed := metav1.ObjectMeta{Generation: 1}
		return true, map[string]runtime.Object{
			"daemonsets": &appsv1.DaemonSet{ObjectMeta: changed}, "deployments": &appsv1.Deployment{ObjectMeta: changed},
		}[action.GetResource().Resource], nil
	})

	for _, round := range []func(context.Context) error{w.backfillPods, w.backfillWorkloads} {
		if err := round(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if len(patched) != len(objects) {
		t.Errorf("%d of %d objects were patched", len(patched), len(objects))
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestReviewsInFlightAreBounded(t *testing.T) {
	for name, tc := range map[string]struct {
		length, admitted int64
	}{
		"large":               {1400 << 10, 5},
		"of no stated length": {-1, 1},
		"small":               {64 << 10, 64},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const count = 200
				w, _ := newWebhook(lifespan.Prefer)
				var reading, turnedAway atomic.Int64
				var calls sync.WaitGroup
				burst := func(bodyTakes time.Duration) {
					reading.Store(0)
					turnedAway.Store(0)
					for range count {
						in := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mutate/pods",
							readerFunc(func([]byte) (int, error) {
								reading.Add(1)
								time.Sleep(bodyTakes)
								return 0, io.EOF
							}))
						in.ContentLength = tc.length
						calls.Go(func() {
							out := httptest.NewRecorder()
							if w.reviewRoutes().ServeHTTP(out, in); out.Code == http.StatusServiceUnavailable {
								turnedAway.Add(1)
							}
						})
					}
					synctest.Wait()
				}

				burst(time.Minute)
				if start := time.Now(); name != "small" && (admit(t, w, podAsking("7")).Patch == nil || time.Since(start) > 0) {
					t.Error("an ordinary pod waits behind the large reviews")
				}
				calls.Wait()
				if reading.Load() != tc.admitted || turnedAway.Load() != count-tc.admitted {
					t.Errorf("%d bodies were read at once, want %d; %d were turned away", reading.Load(), tc.admitted, turnedAway.Load())
				}

				burst(time.Millisecond)
				if calls.Wait(); reading.Load() != count {
					t.Errorf("only %d of %d reviews got their turn in a quick burst", reading.Load(), count)
				}
			})
		})
	}
}
