// Package recovery notes what a node carries before its drain, and says afterwards whether all of that is back.
package recovery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// API is what a Checker reads of a cluster.
type API interface {
	workload.API
	Nodes() kube.Nodes
	DaemonSets(namespace string) kube.DaemonSets
	PersistentVolumes() kube.PersistentVolumes
	PersistentVolumeClaims(namespace string) kube.PersistentVolumeClaims
}

// Checker only reads.
type Checker struct {
	API API

	// suspects holds the workloads that were not back at the last look.
	mu       sync.Mutex
	suspects map[workload.Ref]bool
}

// Note returns the workloads of a node's pods, and the DaemonSets that are ready there.
func (c *Checker) Note(ctx context.Context, pods []*corev1.Pod) ([]departure.Workload, error) {
	noted := map[workload.Ref]departure.Workload{}
	var replicas []*corev1.Pod
	var controllers []workload.Ref
	for _, pod := range pods {
		controller := workload.ControllerOf(pod)
		if controller.Is(workload.DaemonSet) && workload.IsReady(pod) {
			noted[controller] = stored(controller, true)
		} else if workload.IsReplica(pod) && pod.DeletionTimestamp == nil {
			replicas, controllers = append(replicas, pod), append(controllers, controller)
		}
	}
	reader, nodes, now := workload.NewReader(c.API), nodeFinder{API: c.API, known: map[string]bool{}}, time.Now()
	if err := reader.ReadAhead(ctx, controllers); err != nil {
		return nil, err
	}
	for i, pod := range replicas {
		state, _ := reader.Read(ctx, controllers[i]) // it has been read
		if state.Gone {
			continue
		}
		// A StatefulSet's pods have claims of their own, so some may be able to move and others not.
		moves, err := nodes.canMove(ctx, pod, &state.Placement)
		if err != nil {
			return nil, fmt.Errorf("find out where %s can run: %w", workload.Name(pod), err)
		}
		w := cmp.Or(noted[state.Ref], stored(state.Ref, state.HasSpec()))
		w.Ready, w.Pods, w.AllowDowntime = state.Available(now), w.Pods+1, w.AllowDowntime || workload.AllowsDowntime(pod)
		if !moves {
			w.Pinned++
		}
		noted[state.Ref] = w
	}
	var all []departure.Workload
	for _, w := range noted {
		all = append(all, w)
	}
	slices.SortFunc(all, func(a, b departure.Workload) int { return cmp.Compare(RefOf(a).String(), RefOf(b).String()) })
	return all, nil
}

// stored leaves out what is not needed, because every watcher of Nodes receives the record.
func stored(ref workload.Ref, foundByName bool) departure.Workload {
	w := departure.Workload{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}
	if !foundByName {
		w.APIVersion, w.UID = ref.APIVersion, string(ref.UID)
	}
	return w
}

// RefOf names a workload that has been noted.
func RefOf(w departure.Workload) workload.Ref {
	version := cmp.Or(w.APIVersion, workload.AppsVersion)
	return workload.Ref{APIVersion: version, Kind: w.Kind, Namespace: w.Namespace, Name: w.Name, UID: types.UID(w.UID)}
}

// Raise notes that a workload has had more available pods than at first, as when another drain had left it short then.
func Raise(noted []departure.Workload, ref workload.Ref, available int) {
	for i, w := range noted {
		if isNoteOf(w, ref) {
			noted[i].Ready = max(w.Ready, available)
		}
	}
}

// HasRisen reports whether Raise would change anything.
func HasRisen(noted []departure.Workload, ref workload.Ref, available int) bool {
	return slices.ContainsFunc(noted, func(w departure.Workload) bool { return isNoteOf(w, ref) && w.Ready < available })
}

func isNoteOf(w departure.Workload, ref workload.Ref) bool {
	return w.Kind == ref.Kind && w.Namespace == ref.Namespace && w.Name == ref.Name
}

// IsPinned reports whether a workload's pods on this node fit no other, as far as that has been noted.
func IsPinned(noted []departure.Workload, ref workload.Ref) bool {
	return slices.ContainsFunc(noted, func(w departure.Workload) bool { return isNoteOf(w, ref) && w.Pinned > 0 })
}

// Merge adds to an earlier note, because the pods that have been evicted since must come back too. The DaemonSets are as they are now.
func Merge(earlier, now []departure.Workload) []departure.Workload {
	merged := slices.DeleteFunc(slices.Clone(earlier), isDaemonSet)
	for _, w := range now {
		if !slices.ContainsFunc(merged, func(known departure.Workload) bool { return isNoteOf(known, RefOf(w)) }) {
			merged = append(merged, w)
		}
	}
	return merged
}
