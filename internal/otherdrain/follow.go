package otherdrain

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// quietFor is how long after its last eviction a drain that leaves pods behind counts as over. A hold does not count.
const quietFor = 10 * time.Minute

// Follower tells from the node's pods when another tool's drain begins and ends. A cordon or a taint alone is no drain.
type Follower struct {
	// Drain is zero while there is none. A restarted agent sets it from its last report.
	Drain departure.OtherDrain
	// active is when the drain last showed a sign of life. Evictions up to ended were an earlier drain's.
	active, ended time.Time
}

// End is how a drain ended.
type End struct {
	Outcome departure.Outcome
	Reason  string
}

// Look takes the pods that a drain would evict, and whether the agent's own drain is under way. It returns nil unless a drain has ended.
func (f *Follower) Look(n *corev1.Node, leaving []*corev1.Pod, ownDrain bool, now time.Time) *End {
	switch {
	case ownDrain:
		return f.end(now, departure.Cancelled, "the agent's own drain took over")
	case n == nil && len(leaving) > 0:
		return f.end(now, departure.Incomplete, "the Node was deleted")
	case n == nil:
		return f.end(now, departure.Drained, "")
	}
	for _, pod := range leaving {
		f.lookAt(n, pod, now)
	}
	if f.Drain.IsZero() {
		return nil
	}
	if len(leaving) == 0 {
		f.Drain.Emptied = cmp.Or(f.Drain.Emptied, now)
	}
	f.active = cmp.Or(f.active, now)
	switch {
	case !IsMarked(n, f.Drain):
		return f.end(now, departure.Cancelled, "the node takes pods again")
	case f.Drain.Emptied.IsZero() && now.Sub(f.active) > quietFor:
		return f.end(now, departure.Incomplete, "no further pod was evicted for 10 minutes")
	}
	return nil
}

// IsMarked reports whether the node still has the cordon or the taint under which a drain began.
func IsMarked(n *corev1.Node, drain departure.OtherDrain) bool {
	return slices.ContainsFunc(Taints(n, &corev1.PodSpec{}), func(t corev1.Taint) bool { return toolOf(t.Key) == drain.Tool })
}

func (f *Follower) lookAt(n *corev1.Node, pod *corev1.Pod, now time.Time) {
	var asked departure.OtherDrain
	if stamp := CurrentStamp(n, pod, now); stamp != nil {
		asked = departure.OtherDrain{Tool: toolOf(stamp.Taint.Key), By: stamp.By, Started: stamp.At}
	} else if at, evicted := workload.EvictedAt(pod); evicted {
		if taints := Taints(n, &pod.Spec); len(taints) > 0 {
			asked = departure.OtherDrain{Tool: toolOf(taints[0].Key), Started: at}
		}
	}
	// A stamp stays for as long as its taint does, so an old one begins nothing.
	if !asked.Started.After(f.ended) || f.Drain.IsZero() && now.Sub(asked.Started) > quietFor {
		return
	}
	if f.Drain.IsZero() {
		f.Drain = asked
	}
	f.Drain.By, f.active = cmp.Or(f.Drain.By, asked.By), departure.Later(f.active, asked.Started)
	if pod.DeletionTimestamp != nil || departure.ReadHold(pod.Annotations).Until.After(now) {
		f.active = now
	}
}

func (f *Follower) end(now time.Time, outcome departure.Outcome, reason string) *End {
	drain := f.Drain
	*f = Follower{ended: now}
	switch {
	case drain.IsZero():
		return nil
	case !drain.Emptied.IsZero():
		return &End{Outcome: departure.Drained}
	}
	return &End{outcome, reason}
}
