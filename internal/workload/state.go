package workload

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// State is a workload and its pods at one moment. Nobody may change it.
type State struct {
	Ref
	// Spec is zero if the workload is Gone. For a kind that cannot be read, it has only what its ReplicaSets say.
	Spec
	// Gone is set if the workload's object is not found. It then wants nothing.
	Gone bool
	Pods []*Pod

	unreadable bool
	// sets holds the ReplicaSets of a kind that cannot be read.
	sets []*Spec
}

// withSpec returns the state of a kind that can be read, as yet without pods. Found holds the object of that name, if there is one.
func withSpec(ref Ref, found []*Spec) (*State, error) {
	switch {
	case len(found) == 0, ref.UID != "" && found[0].uid != ref.UID:
		return &State{Ref: ref, Gone: true}, nil
	case ref.Is(ReplicaSet) && found[0].workload.UID != found[0].uid:
		return &State{Ref: ref, Gone: true}, nil // a Deployment has adopted it
	case found[0].orphaning:
		return nil, fmt.Errorf("%s is being deleted without its pods, which may get a new owner", ref)
	}
	ref.UID = found[0].uid
	return &State{Ref: ref, Spec: *found[0]}, nil
}

// withoutSpec returns the state of a kind that cannot be read, from all the ReplicaSets and pods of its namespace.
func withoutSpec(ref Ref, sets []*Spec, pods []*Pod) *State {
	s := &State{Ref: ref, Spec: Spec{Allowance: 1}, unreadable: true}
	own := map[types.UID]bool{ref.UID: true}
	for _, set := range sets {
		if set.workload.UID == ref.UID {
			own[set.uid], s.sets = true, append(s.sets, set)
			s.Replicas, s.MinReady = s.Replicas+set.Replicas, max(s.MinReady, set.MinReady)
		}
	}
	if len(own) == 1 {
		s.Replicas = math.MaxInt
	}
	for _, pod := range pods {
		if own[pod.Controller().UID] {
			s.Pods = append(s.Pods, pod)
		}
	}
	return s
}

// OfSet returns the part of a Rollout that is one ReplicaSet. A Service selects just one of those, so a canary's or a preview's
// pod cannot stand in for a stable one. setOf names a pod's ReplicaSet, or the one that it was taken from.
func (s *State) OfSet(set types.UID, setOf func(*Pod) types.UID) *State {
	part := &State{Ref: s.Ref, Pods: slices.DeleteFunc(slices.Clone(s.Pods), func(pod *Pod) bool { return setOf(pod) != set })}
	if i := slices.IndexFunc(s.sets, func(spec *Spec) bool { return spec.uid == set }); i >= 0 {
		part.Spec = *s.sets[i]
	}
	return part
}

// addPods takes those of the selected pods that are the workload's own. Selectors can overlap.
func (s *State) addPods(selected []*Pod, workloadOf func(controller Ref) (Ref, error)) (failure error) {
	own := map[Ref]bool{}
	for _, pod := range selected {
		controller := pod.Controller()
		if _, known := own[controller]; !known {
			own[controller] = controller.UID == s.UID
			if s.Is(Deployment) && controller.Is(ReplicaSet) {
				workload, err := workloadOf(controller)
				own[controller], failure = workload.UID == s.UID, cmp.Or(failure, err)
			}
		}
		if own[controller] {
			s.Pods = append(s.Pods, pod)
		}
	}
	return failure
}

// Wanted is how many pods the workload should have. A kind that cannot be read wants as many as it has now,
// or as were ready before the drain, whichever is more. If it has ReplicaSets, it wants no more than they do.
func (s *State) Wanted(readyBefore int) int {
	if s.unreadable {
		return min(max(readyBefore, s.Count((*Pod).Live)), s.Replicas)
	}
	return s.Replicas
}

// Unreplaced counts the evicted pods that are still stopping, and for which the controller has created no other yet.
func (s *State) Unreplaced() (evicted int) {
	first := int64(math.MaxInt64)
	for _, pod := range s.Pods {
		if pod.Stopping() && pod.Evicted && !pod.Marked() {
			evicted, first = evicted+1, min(first, pod.evictedAt)
		}
	}
	return max(0, evicted-s.Count(func(pod *Pod) bool { return pod.Live() && pod.created >= first }))
}

// HasSpec reports whether Wanted is the workload's own word.
func (s *State) HasSpec() bool { return !s.unreadable }

// Count counts the pods that match.
func (s *State) Count(match func(*Pod) bool) (n int) {
	for _, pod := range s.Pods {
		if match(pod) {
			n++
		}
	}
	return n
}

// Available counts the pods as their controller does. Surged pods count too, since they still serve.
func (s *State) Available(now time.Time) int {
	return s.Count(func(pod *Pod) bool { return s.IsAvailable(pod, now) })
}

// IsAvailable reports whether a pod has been ready for minReadySeconds.
func (s *State) IsAvailable(pod *Pod, now time.Time) bool { return pod.ReadyFor(s.MinReady, now) }

// Find returns nil if the workload has no such pod.
func (s *State) Find(uid types.UID) *Pod {
	if i := slices.IndexFunc(s.Pods, func(pod *Pod) bool { return pod.UID == uid }); i >= 0 {
		return s.Pods[i]
	}
	return nil
}

// Worst returns the pod that matches and is furthest from being ready, or nil if all that match are ready.
func (s *State) Worst(match func(*Pod) bool) (worst *Pod) {
	for _, pod := range s.Pods {
		if pod.Ready() || !pod.Live() || !match(pod) {
			continue
		}
		if worst == nil || cmp.Or(cmp.Compare(pod.Problem.Trouble, worst.Problem.Trouble),
			cmp.Compare(pod.created, worst.created), cmp.Compare(worst.Name, pod.Name)) > 0 {
			worst = pod
		}
	}
	return worst
}

// Describe names a pod that is not ready, its node and its problem.
func (p *Pod) Describe() string {
	if p.Node() == "" {
		return p.Name + " " + p.Problem.Text
	}
	return fmt.Sprintf("%s on %s %s", p.Name, p.Node(), p.Problem.Text)
}

// Shortfall says how many pods are available, and why one of the others is not. It leaves out the pod of that UID.
func (s *State) Shortfall(available, wanted int, except types.UID) string {
	text := fmt.Sprintf("%s has %d of %d pods available", s.Ref, available, wanted)
	if worst := s.Worst(func(pod *Pod) bool { return pod.UID != except }); worst != nil {
		return text + ": " + worst.Describe()
	}
	if s.CreateError != "" {
		return fmt.Sprintf("%s: a pod cannot be created: %.300s", text, s.CreateError)
	}
	return text
}
