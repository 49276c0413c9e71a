package surge

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	turnPoll = 2 * time.Second
	// A turn whose pod still runs is renewed, and lets the pod go for a while after each write. Other agents take it
	// once they have seen it unchanged for so long that an eviction cannot be on its way any more.
	renewTurnAfter = 20 * time.Second
	turnValidFor   = 45 * time.Second
	turnLapsesIn   = turnValidFor + kube.CallTimeout + 15*time.Second
	// followTurnFor is how long a workload is watched for its recovery once none of its pods is left here.
	followTurnFor = time.Hour
)

// workloadState is what the node's pods of one workload share.
type workloadState struct {
	ref workload.Ref
	// used is when a pod last needed it. firstSeen is nil until one has in the present Drain.
	used      time.Time
	firstSeen *firstSeen
	// progress is when the turn last went to another pod. unreadSince is since when it or the budget cannot be read.
	progress, unreadSince time.Time

	// note is the calls of Drain.NoteAvailable.
	note call
	// lease is the calls on the turn, which is nil if the workload has none.
	lease call
	turn  *fleet.Turn
	known bool
	// mayHold is set while it is not known whether a write of the turn has taken effect.
	mayHold bool
	// unchangedSince is when this agent first saw the turn as it is, and written when it last began to write it.
	unchangedSince, written time.Time
}

// firstSeen is a workload as it was before this Drain evicted any of its pods.
type firstSeen struct {
	// available includes the pods that something else has just evicted, since a kind that cannot be read still wants those.
	available int
	noneReady bool
	// several is set if it had more than one pod, ready or not.
	several bool
}

func (o *Owner) workloadOf(state *workload.State, now time.Time) *workloadState {
	w := o.workloads[state.UID]
	if w == nil {
		w = &workloadState{ref: state.Ref}
		o.workloads[state.UID] = w
	}
	if w.firstSeen == nil {
		live, evicted := state.Count((*workload.Pod).Live), state.Unreplaced()
		w.firstSeen = &firstSeen{available: state.Available(now) + evicted, noneReady: true, several: live+evicted > 1}
	}
	w.used, w.firstSeen.noneReady = now, w.firstSeen.noneReady && state.Count((*workload.Pod).Ready) == 0
	return w
}

func (w *workloadState) wanted(state *workload.State) int {
	var before int
	if w.firstSeen != nil {
		before = w.firstSeen.available
	}
	// A single pod needs no turn, so another node's eviction must not make it seem one before that turn has been read.
	if w.firstSeen != nil && w.firstSeen.several {
		before = max(before, 2)
	}
	if w.turn != nil {
		before = max(before, w.turn.Wanted)
	}
	return state.Wanted(before)
}

// recovered reports whether the pod that has the turn has left, and the workload is as well off as before.
func (w *workloadState) recovered(state *workload.State, now time.Time) bool {
	// A kind that cannot be read would seem to want one pod less until the successor has been created, even of an unready pod.
	complete := state.HasSpec() || state.Count((*workload.Pod).Live) >= w.wanted(state)
	return complete && !w.holderRuns(state) && state.Available(now) >= min(w.turn.Available, w.wanted(state))
}

func (w *workloadState) holderRuns(state *workload.State) bool {
	holder := state.Find(w.turn.PodUID)
	return holder != nil && holder.Live()
}

// callLease makes one call that gives the turn as it now is.
func (o *Owner) callLease(ctx context.Context, w *workloadState, writes bool, request func(context.Context) (*fleet.Turn, error)) {
	var found *fleet.Turn
	began := time.Now()
	o.start(ctx, &w.lease, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		found, err = request(ctx)
		return err
	}, func(err error) {
		w.known, w.mayHold = err == nil, err != nil && (writes || w.mayHold)
		if err != nil {
			return
		}
		if found != nil && (w.turn == nil || w.turn.PodUID != found.PodUID) || found == nil && w.turn != nil {
			w.progress = o.Now()
		}
		if found == nil || w.turn == nil || found.ResourceVersion() != w.turn.ResourceVersion() {
			w.unchangedSince, w.written = time.Now(), time.Time{}
		}
		w.turn = found
		if writes {
			w.written = began
		}
	})
}

func (o *Owner) getTurn(ctx context.Context, w *workloadState) {
	o.callLease(ctx, w, false, func(ctx context.Context) (*fleet.Turn, error) { return o.Turns.Get(ctx, w.ref.UID) })
}

// readTurn keeps the turn fresh, and says what it means for this pod.
func (look *observation) readTurn(ctx context.Context) (turn, string) {
	w := look.shared
	// The eviction that has made the pod unready may be later than the last read.
	if look.state.wasReady && !look.seen.ready {
		w.known = false
	}
	look.state.wasReady = look.seen.ready
	valid := time.Since(w.written) < turnValidFor
	if !w.known || !valid && !w.lease.succeededWithin(turnPoll) {
		look.getTurn(ctx, w)
	}
	switch held := w.turn; {
	case valid && held != nil && held.PodUID == look.pod.UID:
		return ownTurn, ""
	case !w.known:
		return turnUnread, fmt.Sprintf("the turn of %s is not known: %.300s", w.ref, w.lease.err())
	case held == nil:
		return noTurn, ""
	case held.PodUID == look.pod.UID, w.recovered(look.State, look.now):
		return turnOver, ""
	case w.holderRuns(look.State) && time.Since(w.unchangedSince) > turnLapsesIn:
		return turnOver, ""
	}
	note := fmt.Sprintf("it waits until %s has left %s and its workload has recovered: %s", w.turn.Pod, w.turn.Node, look.seen.shortfall)
	if w.turn.Node == look.pod.Node() {
		return nodesTurn, note
	}
	return othersTurn, note
}

func (look *observation) takeTurn(ctx context.Context) {
	w, read := look.shared, look.shared.turn
	turn := fleet.Turn{
		Workload: w.ref.String(), Node: look.pod.Node(), Pod: look.object.Name, PodUID: look.pod.UID,
		Available: look.Available(look.now), Wanted: look.seen.wanted,
	}
	look.callLease(ctx, w, true, func(ctx context.Context) (*fleet.Turn, error) {
		// The watch may not show yet what ended the last turn. This one would then note too few pods, and end too soon.
		if turn.Available < turn.Wanted {
			state, err := workload.NewReader(look.API).Read(ctx, w.ref)
			if err != nil {
				return nil, err
			}
			turn.Available = max(turn.Available, state.Available(look.Now()))
		}
		return look.Turns.Take(ctx, w.ref.UID, read, turn)
	})
}

// tendTurns renews and ends the turns of this node's pods, and forgets the other workloads. It reports whether any is left.
func (o *Owner) tendTurns(ctx context.Context, n *corev1.Node, now time.Time) (busy bool) {
	for uid, w := range o.workloads {
		own := (w.mayHold || w.turn != nil && n != nil && w.turn.Node == n.Name) && now.Sub(w.used) < followTurnFor
		if own {
			o.tendTurn(ctx, w, now)
		} else if !w.lease.busy() && (o.drain == nil || now.Sub(w.used) > o.Timeout) {
			delete(o.workloads, uid)
		}
		busy = busy || own
	}
	return busy
}

func (o *Owner) tendTurn(ctx context.Context, w *workloadState, now time.Time) {
	if !w.known {
		o.getTurn(ctx, w)
		return
	}
	state, err := o.tracker.State(ctx, w.ref)
	held, holder := w.turn, o.pods[w.turn.PodUID]
	// The pod may have been evicted just as the drain ended, and the watches have to show that first.
	abandoned := o.drain == nil && now.Sub(w.used) > 2*watchLag
	switch {
	case err != nil:
	case w.recovered(state, now), abandoned && w.holderRuns(state) && state.Available(now) >= held.Available:
		w.written = time.Time{}
		o.callLease(ctx, w, false, func(ctx context.Context) (*fleet.Turn, error) { return nil, o.Turns.End(ctx, held) })
	case w.holderRuns(state) && holder != nil && holder.asked && !w.written.IsZero() && time.Since(w.written) > renewTurnAfter:
		o.callLease(ctx, w, true, func(ctx context.Context) (*fleet.Turn, error) { return o.Turns.Take(ctx, w.ref.UID, held, *held) })
	}
}
