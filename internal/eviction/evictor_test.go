package eviction

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// stillNode has pods that never change. Each call takes 10 ms, and a budget holds the pods that are labelled so.
type stillNode struct {
	API
	pods  []*corev1.Pod
	start time.Time

	mu       sync.Mutex
	removals []removal
	warnings []string
}

type removal struct {
	pod       string
	at, grace time.Duration
}

func (n *stillNode) Pods() ([]*corev1.Pod, bool)                        { return n.pods, true }
func (n *stillNode) Changed() <-chan struct{}                           { return nil }
func (n *stillNode) RefreshPods(context.Context) ([]*corev1.Pod, error) { return n.pods, nil }
func (n *stillNode) MarkDisrupted(context.Context, *corev1.Pod) error   { return nil }
func (n *stillNode) TryDelete(context.Context, *corev1.Pod) error       { return nil }

func (n *stillNode) Check(pod *corev1.Pod, _ time.Time, _ bool) SurgeStatus {
	return SurgeStatus{OnlyIfUnready: pod.Labels["watch"] == "behind"}
}

func (n *stillNode) EvictUnchanged(_ context.Context, pod *corev1.Pod, _ time.Duration) error {
	return apierrors.NewConflict(corev1.Resource("pods"), pod.Name, errors.New("it has changed"))
}

func (n *stillNode) Evict(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	if pod.Labels["budget"] == "closed" {
		return apierrors.NewTooManyRequests("closed", 0)
	}
	return n.Delete(ctx, pod, grace)
}

func (n *stillNode) Delete(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	wake.Sleep(ctx, 10*time.Millisecond)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.removals = append(n.removals, removal{pod.Name, time.Since(n.start), grace})
	return nil
}

// evictWithin runs an evictor up to its deadline.
func evictWithin(t *testing.T, total time.Duration, pods ...*corev1.Pod) (n *stillNode) {
	synctest.Test(t, func(t *testing.T) {
		n = &stillNode{pods: pods, start: time.Now()}
		ctx, cancel := context.WithTimeout(t.Context(), total)
		defer cancel()
		NewEvictor(Config{
			Delay: new(atomic.Int64),
			Rules: Rules{Plan: departure.Plan{Since: n.start, Deadline: n.start.Add(total)}, Promised: func(*corev1.Pod) time.Time { return time.Time{} }},
			API:   n, Cache: n, Surger: n, Now: time.Now, Log: slog.New(slog.DiscardHandler),
			BalancersGone:  func() time.Time { return n.start },
			UpdateProgress: func(func(*departure.Progress)) {},
			OnSignalled:    func(Signal) {},
			Warn: func(reason, _ string) {
				n.mu.Lock()
				defer n.mu.Unlock()
				n.warnings = append(n.warnings, reason)
			},
		}).Run(ctx)
	})
	return n
}

func podIn(phase corev1.PodPhase, number int) *corev1.Pod {
	name := fmt.Sprint(phase, "-", number)
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Status: corev1.PodStatus{Phase: phase}}
}

func TestRunningPodsGoBeforeFinishedOnes(t *testing.T) {
	var pods []*corev1.Pod
	for i := range 1100 {
		pods = append(pods, podIn(corev1.PodSucceeded, i))
	}
	for i := range 20 {
		pods = append(pods, podIn(corev1.PodRunning, i))
	}
	removals := evictWithin(t, 2*time.Minute, pods...).removals
	if len(removals) != len(pods) || slices.ContainsFunc(removals[:20], func(r removal) bool { return r.pod[0] != 'R' }) {
		t.Errorf("%d removals, of which the first are %v", len(removals), removals[:20])
	}
}

func TestOnlyOneControllersPodsWaitForEachOther(t *testing.T) {
	for controllers, want := range map[int]time.Duration{1: 70 * time.Millisecond, 10: 10 * time.Millisecond} {
		var pods []*corev1.Pod
		for i := range 110 {
			pod := podIn(corev1.PodRunning, i)
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", UID: types.UID(fmt.Sprint(i % controllers)), Controller: new(true)}}
			pods = append(pods, pod)
		}
		if last := evictWithin(t, 2*time.Minute, pods...).removals[109].at; last != want {
			t.Errorf("with %d controllers, the last pod was evicted after %s", controllers, last)
		}
	}
}

func TestAnUnreadyPodThatKeepsChangingIsEvictedSoonWithNoWarning(t *testing.T) {
	pod := podIn(corev1.PodPending, 0)
	pod.Labels = map[string]string{"watch": "behind"}
	n := evictWithin(t, 2*time.Minute, pod)
	if at := n.removals[0].at; at < s || at > 10*s || len(n.warnings) > 0 {
		t.Errorf("it was evicted after %s, with the warnings %v", at, n.warnings)
	}
}

func TestPreStopSleepLeavesTimeAfterSIGTERM(t *testing.T) {
	for name, hook := range map[string]corev1.LifecycleHandler{
		"the sleep action": {Sleep: &corev1.SleepAction{Seconds: 60}},
		"a command":        {Exec: &corev1.ExecAction{Command: []string{"/bin/sleep", "60"}}},
		"a shell line":     {Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "sleep 60s; nginx -s quit"}}},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podIn(corev1.PodRunning, 0)
			pod.Labels = map[string]string{"budget": "closed"}
			pod.Spec = corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(90)), Containers: []corev1.Container{{Lifecycle: &corev1.Lifecycle{PreStop: &hook}}}}

			n := evictWithin(t, 2*time.Minute, pod)
			if r := n.removals[0]; r.grace != 75*s || r.at+r.grace > 101*s || slices.Contains(n.warnings, "PreStopCut") {
				t.Errorf("got %+v and the warnings %v", r, n.warnings)
			}
			if n := evictWithin(t, time.Minute, pod); !slices.Contains(n.warnings, "PreStopCut") {
				t.Errorf("a sleep that cannot fit gives the warnings %v", n.warnings)
			}
		})
	}
}
