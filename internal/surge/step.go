package surge

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/recovery"
)

// watchLag is how long a patch that worked is not repeated while the watch does not show it.
const watchLag = 5 * time.Second

// step looks at one pod, decides, and acts.
func (o *Owner) step(ctx context.Context, n *corev1.Node, pod *corev1.Pod, now time.Time) {
	look := o.observe(ctx, n, pod, now)
	state := look.state
	if look.terms.leaving && !state.asked && !look.seen.stopping {
		return // the drain has yet to come to it
	}
	action, why := next(look.seen, look.terms)
	if look.patchIsUnseen() && (action != evict || !look.seen.lastMoment) || action == evict && look.isNotingRise(ctx) {
		action, why = wait, reason{text: state.status.Note}
	}
	switch action {
	case detach, giveBack, release, endHold:
		look.patchPod(ctx, action)
	case takeTurn:
		look.takeTurn(ctx)
	case evict:
		look.evictPod(ctx)
	case wait, giveUp:
	}
	look.report(why)

	status := eviction.SurgeStatus{Waits: action != evict, Note: why.text, Workload: look.owner}
	status.Delete = action == evict && look.seen.miscounted && look.seen.spare
	status.OnlyIfUnready = action == evict && !look.seen.ready && !look.seen.lastMoment
	if action == giveUp {
		status.Kept, status.WayOut = true, eviction.AllowDowntime
	}
	if status != state.status && !look.seen.stopping {
		state.status = status
		o.changed.Fire()
	}
}

// patchIsUnseen reports whether the view is from before a patch. Once the watch shows this pod's mark,
// it has also shown every mark that another agent set before.
func (look *observation) patchIsUnseen() bool {
	before, now := look.state.patched, look.seen
	unchanged := before.marked == now.marked && before.detached == now.detached && before.released == now.released &&
		(before.held == now.held || look.state.patchedTo != endHold) // time alone ends a hold too
	patch := look.state.patch
	// A patch that failed may have landed. An undo is in no hurry, and must not evict a pod that it has given back.
	mayHaveLanded := patch.succeededWithin(watchLag) || !look.terms.leaving && patch.endedWithin(watchLag) && !patch.refused()
	return patch.busy() || look.state.evict.busy() || unchanged && mayHaveLanded
}

func (look *observation) patchPod(ctx context.Context, action action) {
	state, drain, pod := look.state, look.drain, look.object
	wanted, err := look.changeFor(action)
	state.patched, state.patchedTo = look.seen, action
	if action == detach {
		drain.patched = true
		if state.surged.IsZero() {
			state.surged = look.now
		}
	}
	look.start(ctx, &state.patch, func(ctx context.Context) error {
		if err != nil {
			return err
		}
		if action == detach {
			drain.BeforePatch()
		}
		return kube.IgnoreNotFound(wanted.patch(ctx, look.API.Pods(pod.Namespace), pod))
	}, func(error) {})
}

func (look *observation) changeFor(action action) (change, error) {
	mark := markOf(look.pod)
	switch {
	case action == detach:
		var before int
		if look.seen.turn == othersTurn {
			before = look.shared.turn.Available
		}
		mark = look.peers.newMark(before)
		mark.Hold = look.newHold()
		return mark.detach(), nil
	case action == endHold:
		return mark.endHold(), nil
	case !look.terms.leaving && !look.seen.stopping:
		return undoChange(look.pod)
	case mark.ReplicaSet.UID == "":
		return change{}, errNoReplicaSet
	}
	mark.Released = action == release
	return mark.giveBack(), nil
}

// isNotingRise has the drain store a count that has risen since it began, and reports whether that is under way.
// After a crash, the drain would else not wait for this pod's successor.
func (look *observation) isNotingRise(ctx context.Context) bool {
	if look.shared == nil || look.terms.othersDrain || look.terms.hasDeadline {
		return false
	}
	drain, ref, available := look.drain, look.Ref, min(look.Available(look.now), look.seen.wanted)
	if recovery.HasRisen(look.noted, ref, available) {
		look.start(ctx, &look.shared.note, func(context.Context) error {
			drain.NoteAvailable(ref, available)
			return nil
		}, func(error) {})
	}
	return look.shared.note.busy()
}

// evictPod leaves the call to the agent's own drain, if there is one, since that keeps the order and the times.
func (look *observation) evictPod(ctx context.Context) {
	state := look.state
	if (!look.terms.leaving || look.terms.othersDrain) && !state.evict.succeededWithin(watchLag) {
		spare := Spare{Pod: look.object, Workload: look.owner, Stamp: state.stamp, Delete: look.seen.miscounted}
		look.start(ctx, &state.evict, func(ctx context.Context) error { return look.Evict(ctx, spare) }, func(error) {})
	}
}

// report tells of the end of a surge once. A pod that never surged has an outcome only if a call was refused.
func (look *observation) report(why reason) {
	state, seen := look.state, look.seen
	if seen.cannotPatch && !seen.marked && look.terms.leaving {
		why = reason{Refused, "the patch failed: " + state.patch.err().Error()}
	}
	if state.ended || why.outcome == "" || !seen.detached && why.outcome != Refused {
		return
	}
	state.ended = true
	var took time.Duration
	if !state.surged.IsZero() && why.outcome != Refused {
		took = look.now.Sub(state.surged)
	}
	if why.outcome == Replaced {
		why.text = ""
	}
	look.reports = append(look.reports, func() { look.OnEnded(look.object, why.outcome, took, why.text) })
}
