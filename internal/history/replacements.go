package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// replacementLabels are set by controllers, and have the same value on a pod and its replacement. One watch
// for each key covers all of a node's workloads.
var replacementLabels = []string{
	appsv1.StatefulSetPodNameLabel, appsv1.DefaultDeploymentUniqueLabelKey, "batch.kubernetes.io/controller-uid",
	"rollouts-pod-template-hash", appsv1.ControllerRevisionHashLabelKey,
}

const (
	// maxWatchDelay is how long the watches wait for a pause in the evictions. A pod says when it became ready, so that loses nothing.
	maxWatchDelay = 10 * time.Second
	pairInterval  = 500 * time.Millisecond
	// answerLag is how long after a controller has reacted to a call the agent may learn that it worked.
	answerLag = 500 * time.Millisecond
)

var watchBackoff = retry.Backoff{First: time.Second, Max: time.Minute, Jitter: 0.5}

func selectorOf(pod *corev1.Pod) string {
	for _, key := range replacementLabels {
		if value := pod.Labels[key]; value != "" {
			return key + "=" + value
		}
	}
	return ""
}

// Left returns when the pod was signalled, or else when it was gone. It is zero for one that still runs.
func (p *Pod) Left() time.Time { return cmp.Or(p.Signalled, p.Gone) }

// Replaceable reports whether the agent looks out for the pod's replacement once the pod has left.
func (p *Pod) Replaceable() bool { return p.Selector != "" && (p.How == "" || p.Stopped()) }

func (p *Pod) awaitsReplacement(now time.Time) bool {
	return p.Replaceable() && !p.Spare && p.Replacement.Name == "" && !p.Left().IsZero() && now.Sub(p.Left()) < followFor
}

// candidate is a ready pod that was created since the drain started.
type candidate struct {
	Replacement
	id, namespace, controller, selector string
	created                             time.Time
}

// selection is the values of one label that are being watched.
type selection struct {
	values []string
	stop   context.CancelFunc
}

// replacementFinder pairs an entry's pods with their replacements.
type replacementFinder struct {
	*entry
	watches map[string]selection
	running sync.WaitGroup
	// candidates is guarded by the entry.
	candidates map[string]candidate
}

func (e *entry) followReplacements(ctx context.Context) {
	f := &replacementFinder{entry: e, watches: map[string]selection{}, candidates: map[string]candidate{}}
	defer f.running.Wait()
	awaited := func() bool {
		now := e.now()
		for _, p := range e.pods {
			if p.awaitsReplacement(now) {
				return true
			}
		}
		return false
	}
	for e.waitFor(ctx, awaited) && wake.Sleep(ctx, pairInterval) {
		for start := time.Now(); e.evicting() && time.Since(start) < maxWatchDelay && ctx.Err() == nil; {
			wake.Sleep(ctx, lookInterval)
		}
		for f.adjustWatches(ctx); len(f.watches) > 0 && wake.Sleep(ctx, pairInterval); {
			f.locked(f.pair)
			f.adjustWatches(ctx)
		}
	}
}

// adjustWatches also selects the pods that have yet to leave, so that a drain opens each watch once.
func (f *replacementFinder) adjustWatches(ctx context.Context) {
	wanted, needed := map[string][]string{}, map[string]bool{}
	f.locked(func() {
		now := f.now()
		for _, p := range f.pods {
			key, value, _ := strings.Cut(p.Selector, "=")
			awaited := p.awaitsReplacement(now)
			if awaited || p.Replaceable() && p.Left().IsZero() && f.record.Unfinished() {
				wanted[key], needed[key] = append(wanted[key], value), needed[key] || awaited
			}
		}
	})
	for _, key := range replacementLabels {
		values := slices.Compact(slices.Sorted(slices.Values(wanted[key])))
		open, isOpen := f.watches[key]
		if isOpen && len(values) > 0 && !slices.ContainsFunc(values, func(v string) bool { return !slices.Contains(open.values, v) }) {
			continue
		}
		if isOpen {
			open.stop()
			delete(f.watches, key)
		}
		if needed[key] {
			ctx, stop := context.WithCancel(ctx)
			f.watches[key] = selection{values, stop}
			f.running.Go(func() { f.watch(ctx, fmt.Sprintf("%s in (%s)", key, strings.Join(values, ","))) })
		}
	}
}

// watch costs one request, unless the server ends it.
func (f *replacementFinder) watch(ctx context.Context, selector string) {
	pods := &kube.Cache[corev1.Pod, struct{}]{
		Source:   kube.From(f.API.Pods(metav1.NamespaceAll)),
		Selected: metav1.ListOptions{LabelSelector: selector},
		Visit:    func(pod *corev1.Pod) { f.locked(func() { f.consider(pod) }) },
	}
	// Each new watch sends all of the pods again, so even one that worked is followed by a pause.
	pause, first := watchBackoff.Pauses(), true
	pods.Pause = func(ctx context.Context, _ bool) {
		if !first {
			wake.Sleep(ctx, pause())
		}
		first = false
	}
	pods.Run(ctx)
}

// consider keeps only the pods that could be a replacement, because a workload may have thousands. The caller holds the lock.
func (f *replacementFinder) consider(pod *corev1.Pod) {
	owner := workload.ControllerOf(pod)
	if owner.IsZero() || !workload.IsReady(pod) || !createdSince(pod.CreationTimestamp.Time, f.record.DrainStarted) {
		return
	}
	id := idOf(pod)
	if _, known := f.candidates[id]; known || len(f.candidates) >= maxPods {
		return
	}
	// The condition's time is cut to whole seconds. If the watch shows it within that second, its own time is closer.
	ready := f.now()
	if since := workload.Condition(pod, corev1.PodReady).LastTransitionTime; !since.IsZero() {
		ready = departure.Earliest(ready, stamp(since.Add(time.Second-time.Millisecond)))
	}
	f.candidates[id] = candidate{
		Replacement: Replacement{ready, pod.Name, pod.Spec.NodeName},
		id:          id, namespace: pod.Namespace, controller: owner.Name, selector: selectorOf(pod), created: pod.CreationTimestamp.Time,
	}
}

func createdSince(created, t time.Time) bool {
	return !created.Before(t.Add(-answerLag).Truncate(time.Second))
}

// pair gives the pods that left first the candidates that were ready first. Nothing in Kubernetes says which
// of a ReplicaSet's new pods is for which old one. The caller holds the lock.
func (f *replacementFinder) pair() {
	now := f.now()
	var waiting []*Pod
	taken := map[[2]string]bool{}
	for _, p := range f.pods {
		taken[[2]string{p.Namespace, p.Replacement.Name}] = true
		if p.awaitsReplacement(now) {
			waiting = append(waiting, p)
		}
	}
	if len(waiting) == 0 {
		return
	}
	slices.SortFunc(waiting, func(a, b *Pod) int { return cmp.Or(a.Left().Compare(b.Left()), comparePods(*a, *b)) })
	for _, c := range slices.SortedFunc(maps.Values(f.candidates), func(a, b candidate) int {
		return cmp.Or(a.Ready.Compare(b.Ready), cmp.Compare(a.Name, b.Name))
	}) {
		// A pod that lands on this node during the drain has to leave too.
		if taken[[2]string{c.namespace, c.Name}] || f.pods[c.id] != nil {
			continue
		}
		i := slices.IndexFunc(waiting, func(p *Pod) bool {
			return p.Selector == c.selector && p.Controller == c.controller && p.Namespace == c.namespace &&
				createdSince(c.created, departure.Earliest(p.Surged, p.Left()))
		})
		if i >= 0 {
			p := waiting[i]
			c.Ready = departure.Earliest(c.Ready, p.Replacement.Ready)
			f.editPod(p, func() { p.Replacement = c.Replacement })
			waiting = slices.Delete(waiting, i, i+1)
		}
	}
}
