package recovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// NotBack is the error of a check that could read all that it needs. It names the workload, and the pod and node that fail.
type NotBack string

func (n NotBack) Error() string { return string(n) }

// Short is the NotBack of a workload that lacks pods.
type Short struct {
	NotBack
	Workload workload.Ref
	Wanted   int
	// Successors are its pods from after the drain's start, whichever node's they replace. Back are the available ones.
	Successors, Back []types.UID
	// lacks is how many more it needs, and awaited are its pods that do not count.
	lacks   int
	awaited []*workload.Pod
}

func (s Short) Unwrap() error { return s.NotBack }

// IsNewerThan reports whether the pods that the workload lacks are on their way out, yet to be created, or from after that time.
func (s Short) IsNewerThan(t time.Time) bool {
	isOlder := func(pod *workload.Pod) bool { return !pod.Stopping() && !pod.Detached() && !pod.CreatedSince(t) }
	return !slices.ContainsFunc(s.awaited, isOlder)
}

// IsReady reports whether the pods that the workload lacks are ready, but have not been so for long enough.
func (s Short) IsReady() bool {
	isMissing := func(pod *workload.Pod) bool { return !pod.Ready() || pod.Detached() }
	return len(s.awaited) >= s.lacks && !slices.ContainsFunc(s.awaited, isMissing)
}

// Moved returns nil if the pods that could move have available successors. It leaves out those that can only
// return with the node, or with its replacement, and the workloads that allow downtime.
func (c *Checker) Moved(ctx context.Context, carried departure.Carried, action departure.Action) error {
	carried.Workloads = slices.DeleteFunc(slices.Clone(carried.Workloads), func(w departure.Workload) bool { return w.AllowDowntime })
	return c.checkWorkloads(ctx, carried, 0, func(w departure.Workload, state *workload.State) int {
		// If the new pods are all ready, the scheduler has placed them ahead of an older one, which now waits for this node.
		isNew := func(pod *workload.Pod) bool { return pod.Live() && pod.CreatedSince(carried.Since) }
		overtaken := state.Count(isNew) >= w.Pods && state.Worst(isNew) == nil
		unplaceable := state.Count(func(pod *workload.Pod) bool {
			return pod.Live() && !pod.Ready() && (isNew(pod) || overtaken) && needsThisNode(pod.Problem, action)
		})
		return max(w.Pinned, min(unplaceable, w.Pods+state.Count(servesSurged)))
	})
}

// servesSurged is for a pod that another node has surged. If its replacement fits nowhere, it stands in for that,
// because it may be waiting until this node is back.
func servesSurged(pod *workload.Pod) bool { return pod.Detached() && pod.Ready() }

// needsThisNode goes by the scheduler's verdict. A machine is not given up for a pod that is only kept out by taints,
// because new nodes with a bad image have those too.
func needsThisNode(problem workload.Problem, action departure.Action) bool {
	return problem.Trouble == workload.Unplaceable &&
		(action != departure.Replace || problem.Mentions("anti-affinity", "topology spread", "free ports", "olume"))
}

// Workloads returns nil if every noted workload has been back for so long. DaemonSets are not among them.
func (c *Checker) Workloads(ctx context.Context, carried departure.Carried, settle time.Duration) error {
	return c.checkWorkloads(ctx, carried, settle, func(_ departure.Workload, state *workload.State) int {
		unplaceable := state.Count(func(pod *workload.Pod) bool {
			return pod.Live() && !pod.Ready() && pod.Problem.Trouble == workload.Unplaceable
		})
		return min(unplaceable, state.Count(servesSurged))
	})
}

// checkWorkloads looks first at those that were not back last time, so that a long wait costs few requests.
func (c *Checker) checkWorkloads(
	ctx context.Context, carried departure.Carried, settle time.Duration, excused func(departure.Workload, *workload.State) int,
) error {
	reader := workload.NewReader(c.API)
	check := func(w departure.Workload) error {
		state, err := reader.Read(ctx, RefOf(w))
		if err == nil {
			err = isBack(w, state, carried.Since, settle, excused(w, state))
		}
		c.suspect(RefOf(w), err != nil)
		return err
	}
	all := slices.DeleteFunc(slices.Clone(carried.Workloads), isDaemonSet)
	var refs []workload.Ref
	for _, w := range all {
		refs = append(refs, RefOf(w))
		if c.isSuspect(RefOf(w)) {
			if err := check(w); err != nil {
				return err
			}
		}
	}
	_ = reader.ReadAhead(ctx, refs) // check has each error
	for _, w := range all {
		if err := check(w); err != nil {
			return err
		}
	}
	return nil
}

// isBack reports whether a workload has as many available pods as before, or as it still wants.
// A pod that another node has surged is leaving too, and does not count.
func isBack(before departure.Workload, state *workload.State, since time.Time, settle time.Duration, excused int) error {
	now := time.Now()
	counts := func(pod *workload.Pod) bool { return !pod.Detached() && pod.ReadyFor(max(state.MinReady, settle), now) }
	available, wanted := state.Count(counts), min(before.Ready, state.Wanted(before.Ready))
	if available+excused >= wanted {
		return nil
	}
	short := Short{Workload: state.Ref, Wanted: wanted, lacks: wanted - available - excused}
	for _, pod := range state.Pods {
		if pod.CreatedSince(since) && pod.Live() {
			short.Successors = append(short.Successors, pod.UID)
		}
		switch {
		case counts(pod) && pod.CreatedSince(since):
			short.Back = append(short.Back, pod.UID)
		case !counts(pod) && (pod.Live() || pod.Stopping()):
			short.awaited = append(short.awaited, pod)
		}
	}
	// An older pod that flaps is not this node's doing, as long as the workload can bear it.
	successors, succeeded := len(short.Successors), len(short.Back)
	complete := state.Count(func(pod *workload.Pod) bool { return pod.Live() && !pod.PendingSince(since) }) >= wanted
	if complete && before.Pods > 0 && succeeded >= before.Pods && succeeded == successors && wanted-available <= max(state.Allowance, 1) {
		return nil
	}
	short.NotBack = NotBack(state.Shortfall(available, wanted, ""))
	if settle > 0 && state.Available(now) >= wanted {
		short.NotBack = NotBack(fmt.Sprintf("%s has not been available for %s yet", state.Ref, settle))
	}
	return short
}

func (c *Checker) suspect(ref workload.Ref, is bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.suspects == nil {
		c.suspects = map[workload.Ref]bool{}
	}
	delete(c.suspects, ref)
	if is {
		c.suspects[ref] = true
	}
}

func (c *Checker) isSuspect(ref workload.Ref) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.suspects[ref]
}
