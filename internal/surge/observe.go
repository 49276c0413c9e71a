package surge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// observation is one look at one pod. It starts the reads whose answers are missing, and waits for none.
type observation struct {
	*Owner
	siblings
	// peers are the siblings that can take the pod's place: all of them, or those of its own ReplicaSet in a Rollout.
	peers siblings
	node  *corev1.Node
	state *podState
	terms terms
	// owner is zero until the pod's workload is known, and shared is nil until its counts are.
	owner  workload.Ref
	shared *workloadState
	seen   view
	// holdEnds is when other tools may evict the pod.
	holdEnds time.Time
}

var errBehind = fmt.Errorf("its workload's watch does not show it: %w", kube.ErrNotRead)

func (o *Owner) observe(ctx context.Context, n *corev1.Node, object *corev1.Pod, now time.Time) *observation {
	look := &observation{
		Owner: o, node: n, state: o.pods[object.UID], terms: o.termsFor(object),
		siblings: siblings{object: object, pod: workload.NewPod(object), now: now},
	}
	if o.drain != nil {
		look.since, look.stays = o.drain.Started, o.drain.others
	}
	err := look.readWorkload(ctx)
	look.peers, look.seen = look.siblings.peers(), viewOf(look.pod, now)
	look.seen.deleted = look.seen.deleted || look.seen.stopping && look.state.unwanted
	look.seen.cannotPatch = look.state.patch.refused() || !look.terms.protects && look.terms.leaving && look.state.patch.keepsFailing()
	switch {
	case errors.Is(err, ErrNoDeployment):
		// Nothing protects the pod, so its workload need not be read.
		look.seen.cannotSurge, look.seen.wanted, err = err.Error(), 1, nil
	case err != nil:
	case look.State == nil:
		look.seen.orphaned = look.seen.marked && look.pod.Controller().IsZero()
	case look.terms.leaving:
		err = look.addWorkload(ctx)
	default:
		look.seen.spare = look.peers.isUndoneByEviction(look.pod)
	}
	look.seen.cannotEvict = look.state.evict.tries != nil && !look.state.evict.busy() && look.state.evict.err() != nil
	if look.terms.othersDrain {
		look.seen.cannotEvict = look.state.evict.keepsFailing() // a budget that refuses may yet open
	}
	look.addUnread(err)
	look.limitOrphanWait()
	if look.terms.leaving {
		look.addHold()
		look.addTimes()
		look.addTurn(ctx)
	}
	return look
}

// readWorkload leaves State nil for a pod whose fate does not depend on it. Otherwise the pod is taken from the same watch as its siblings.
func (look *observation) readWorkload(ctx context.Context) error {
	controller := look.pod.Controller()
	if look.pod.Stopping() || controller.IsZero() || !look.terms.leaving && !look.pod.Detached() {
		return nil
	}
	owner, err := look.tracker.Of(ctx, controller)
	look.owner = owner
	if err == nil && !look.terms.protects && !look.pod.Marked() && !owner.Surges() {
		return ErrNoDeployment
	}
	state, err := look.tracker.State(ctx, controller)
	if err != nil {
		return err
	}
	current := state.Find(look.pod.UID)
	if current == nil && !state.Gone {
		return errBehind
	}
	look.State, look.pod = state, cmp.Or(current, look.pod)
	return nil
}

func (look *observation) addWorkload(ctx context.Context) error {
	seen := &look.seen
	look.shared = look.workloadOf(look.State, look.now)
	seen.wanted, seen.countedWanted, seen.allowance = look.shared.wanted(look.State), !look.HasSpec(), look.Allowance
	seen.othersAvailable, seen.noneReady = look.countOthers(look.isAvailable), look.shared.firstSeen.noneReady
	seen.shortfall = look.Shortfall(look.Available(look.now), seen.wanted, look.pod.UID)

	peers, wasSurged := &look.peers, markOf(look.pod).wasSurged()
	seen.orphaned = wasSurged && (look.Gone || !look.Surges())
	look.state.mostReplicas = max(look.state.mostReplicas, peers.Replicas)
	seen.recovering = !wasSurged && peers.Count(peers.isStarting) > 0 && 1+peers.countOthers(peers.isAvailable) < peers.Replicas
	if wasSurged {
		seen.spare, seen.queued = peers.hasSpare(), peers.countOthers(peers.goesEarlier) > 0
		peers.describeReplacement(seen, recovery.IsPinned(look.noted, look.Ref))
		isReplacement := func(other *workload.Pod) bool {
			return peers.isNew(other) && other.Controller().UID == markOf(look.pod).ReplicaSet.UID
		}
		// It stays set, because the Deployment may be scaled up again while the eviction is on its way.
		look.state.unwanted = look.state.unwanted || peers.Replicas < look.state.mostReplicas ||
			seen.spare && peers.Count(isReplacement) == 0
	}
	err := look.addRollout(ctx)
	if err == nil {
		err = look.checkSurge(ctx)
	}
	if errors.As(err, new(CannotSurge)) {
		seen.cannotSurge, err = fmt.Sprintf("%.400s", err), nil
	}
	look.countWithinSet()
	err = cmp.Or(err, look.addUnseen(ctx))
	hasTaint := look.node != nil &&
		slices.ContainsFunc(look.node.Spec.Taints, func(t corev1.Taint) bool { return otherdrain.KeepsOff(t, &peers.Placement) })
	switch {
	case peers.isScalingDown():
		seen.notYet = fmt.Sprintf("%s has yet to scale down", look.Ref)
	case len(hardSpreads(&peers.Spec)) > 0 && !hasTaint:
		// Until a controller adds the taint, the scheduler still counts the pods here.
		seen.notYet = "the Node does not have the cordon's taint yet"
	}
	return err
}

// checkSurge returns a CannotSurge, or the error of a read. A surge that is under way ends only if the Deployment forbids a second pod.
func (look *observation) checkSurge(ctx context.Context) error {
	state, forWorkload := look.state, checkWorkload(look.Ref, &look.peers.Spec, look.drain.Plan)
	if look.seen.detached || look.seen.released {
		if look.Recreate || look.seen.orphaned {
			return forWorkload
		}
		return nil
	}
	if err := cmp.Or(look.checkStart(look.object, state), forWorkload); err != nil {
		return err
	}
	if look.terms.othersDrain && workload.SelectsOneHost(&look.peers.Placement) {
		return namesNode(look.Kind)
	}
	if look.seen.cannotPatch {
		return CannotSurge("the patch failed: " + state.patch.err().Error())
	}
	if !hasClaims(look.object) {
		return nil
	}
	if err := state.claims.err(); err != nil && !errors.As(err, new(CannotSurge)) {
		look.start(ctx, &state.claims, func(ctx context.Context) error { return checkClaims(ctx, look.API, look.object) }, func(error) {})
	}
	return state.claims.err()
}

func (look *observation) addUnread(err error) {
	state := look.state
	if err == nil {
		state.unreadSince = time.Time{}
		return
	}
	state.unreadSince = departure.Earliest(state.unreadSince, look.now)
	look.seen.unread = fmt.Sprintf("its workload cannot be read: %.400s", err)
	if errors.Is(err, kube.ErrNotRead) {
		look.seen.unread = "it waits for its workload to be read"
	}
	look.seen.hopeless = kube.IsFinal(err) || !kube.IsOutage(err) && look.now.Sub(state.unreadSince) > failFor
}

// orphanWait is how long a tool may take between deleting a Deployment without its pods and creating the next.
const orphanWait = 15 * time.Second

func (look *observation) limitOrphanWait() {
	if !look.seen.orphaned {
		return
	}
	look.state.orphanedSince = departure.Earliest(look.state.orphanedSince, look.now)
	look.seen.orphaned = look.now.Sub(look.state.orphanedSince) < orphanWait
}

// verdictWait is added to the time-out while a busy control plane has yet to create or place a replacement.
const verdictWait = 30 * time.Second

func (look *observation) addTimes() {
	state, plan := look.state, look.drain.Plan
	passed := func(since time.Time) bool { return look.now.Sub(since) >= look.Timeout }
	look.seen.early = state.early
	look.seen.waited = state.asked && passed(state.since)
	look.seen.stalled = look.seen.waited && passed(state.unreadSince) && (!look.seen.noVerdict || passed(state.since.Add(verdictWait)))
	look.seen.lastMoment = mayGoAnyMoment(plan) || !state.latest.IsZero() && !look.now.Before(state.latest.Add(-headStart))
}

// addTurn reads the pod's budget and its workload's turn, but only for a pod that might go with no replacement,
// or whose workload is recovering.
func (look *observation) addTurn(ctx context.Context) {
	seen := &look.seen
	single := seen.cannotSurge != "" && seen.wanted == 1 && !seen.countedWanted
	mightGo := seen.cannotSurge != "" || !seen.ready || seen.waited || seen.released || seen.recovering
	if !look.terms.protects || look.shared == nil || single || !mightGo {
		return
	}
	found, err := look.tracker.Budget(ctx, look.object)
	switch {
	case err != nil:
	case found == nil:
		seen.budget = noBudget
	case found.Closed:
		seen.budget = budgetClosed
	default:
		seen.budget = budgetOpen
	}
	if found != nil && seen.cannotSurge != "" {
		return
	}
	seen.turn, seen.turnNote = look.readTurn(ctx)
	if err != nil {
		seen.turnNote = fmt.Sprintf("the budget of %s is not known: %.300s", look.Ref, err)
	}
	if err != nil || seen.turn == turnUnread {
		look.shared.unreadSince = departure.Earliest(look.shared.unreadSince, look.now)
	} else {
		look.shared.unreadSince = time.Time{}
	}
	seen.stalled = seen.stalled && look.now.Sub(departure.Later(look.shared.progress, look.shared.unreadSince)) >= look.Timeout
}
