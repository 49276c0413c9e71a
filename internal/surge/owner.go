package surge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// poll is for what changes with time alone, such as minReadySeconds.
const poll = time.Second

// API is what an Owner needs of the cluster.
type API interface {
	workload.TrackerAPI
	ClaimReader
	RolloutReader
	otherdrain.ClaimReader
}

// Node is the watch on the node and its pods.
type Node interface {
	eviction.Cache
	Node() *corev1.Node
}

// Config is all that an Owner works from.
type Config struct {
	API   API
	Node  Node
	Turns fleet.Turns
	// Enabled is false if no new surge may start. Those that an earlier agent started are still seen to their end.
	Enabled bool
	// Self is the agent's own pod.
	Self types.NamespacedName
	// Timeout is how long a pod waits where there is no deadline.
	Timeout time.Duration
	// Record returns the node's departure, or nil.
	Record func() *departure.Record
	// MachineEnds returns when the cloud will stop the machine, or zero.
	MachineEnds func() time.Time
	// Evict is for a pod that has been replaced while no drain of the agent's own runs.
	Evict func(context.Context, Spare) error
	// OnEnded takes no time for a surge that never began, or that an earlier drain began.
	OnEnded func(pod *corev1.Pod, outcome Outcome, took time.Duration, why string)
	Now     func() time.Time
}

// Spare is a pod that is no longer needed.
type Spare struct {
	Pod      *corev1.Pod
	Workload workload.Ref
	// Stamp is nil unless another tool has asked for the pod's eviction.
	Stamp *otherdrain.Stamp
	// Delete is set if its budget cannot judge the eviction.
	Delete bool
}

// Drain is one run of a drain, for which an Owner holds pods back.
type Drain struct {
	Plan    departure.Plan
	Started time.Time
	// BeforePatch writes down that pods may have to be given back.
	BeforePatch func()
	// NoteAvailable writes down that a workload has more available pods than were noted, before one of them goes.
	NoteAvailable func(workload.Ref, int)

	// others is set if another tool drains the node.
	others bool
	// patched is set once a pod has been detached.
	patched bool
}

// Owner is the one owner of a node's surges, whoever asks for them. Without a Drain it undoes those that it finds.
type Owner struct {
	Config
	tracker *workload.Tracker
	calls   sync.WaitGroup
	// due wakes Run, and changed tells the evictor.
	due, changed wake.Signal

	// mu is held during each pass, and never during a call.
	mu sync.Mutex
	// served is the agent's own drain, and drain the one in force.
	served, drain *Drain
	pods          map[types.UID]*podState
	workloads     map[types.UID]*workloadState
	// noted is what the node carried, as of this pass.
	noted []departure.Workload
	// limits is how long other tools can wait.
	limits othersLimits

	// reports are made after the pass, outside the lock. Only Run uses them.
	reports []func()
}

// podState is what is remembered of a pod under one Drain. None of it is a state of the surge, which is on the pod.
type podState struct {
	// asked is set once the pod may surge. Since is when, and latest is when more waiting would cost it grace.
	asked         bool
	since, latest time.Time
	// late is why the plan left no time for a surge when the pod was first asked about.
	late error
	// arrived is set for a pod that came to the node after the drain began.
	arrived bool
	// wasReady is from the last look at its workload's turn.
	wasReady bool
	// early is set while pods of an earlier tier are left.
	early bool
	// unwanted is set if its ReplicaSet may have meant to delete it: its workload has been scaled down
	// from mostReplicas, or it is spare although that ReplicaSet has made no other.
	unwanted     bool
	mostReplicas int
	status       eviction.SurgeStatus
	// surged is when this Drain detached it. ended is set once the outcome has been reported.
	surged time.Time
	ended  bool

	// stamp is the one under which another tool's drain has asked about it. staleSince is since when it has had one for no taint.
	stamp      *otherdrain.Stamp
	staleSince time.Time
	// rollout is nil until the pod's Rollout has been read.
	rollout *kube.Rollout
	// seenBySet is set once its ReplicaSet is known to have seen it.
	seenBySet bool

	claims, readRollout, patch, evict, unstamp call
	// patched is the view from which the last patch was made, and patchedTo what it was for.
	patched                    view
	patchedTo                  action
	unreadSince, orphanedSince time.Time
}

// renewed forgets all but the calls that are under way. Each must end before the next, or the two could land in either order.
func (s *podState) renewed() *podState {
	return &podState{patch: s.patch.ifBusy(), evict: s.evict.ifBusy(), patched: s.patched, patchedTo: s.patchedTo}
}

// New returns an Owner that does nothing until Run.
func New(config Config) *Owner {
	return &Owner{
		Config: config, tracker: workload.NewTracker(config.API),
		pods: map[types.UID]*podState{}, workloads: map[types.UID]*workloadState{},
	}
}

// betweenRuns is in force while the node is leaving, and its drain has yet to reach the evictions. It asks about no pod.
var betweenRuns = &Drain{}

// Serve holds pods back for a run of the agent's own drain, until ctx ends.
func (o *Owner) Serve(ctx context.Context, drain *Drain) {
	o.locked(func() {
		o.served = drain
		o.setDrain(drain)
	})
	o.changed.Fire()
	<-ctx.Done()
	o.locked(func() {
		o.served = nil
		o.setDrain(betweenRuns)
	})
}

// Recheck is called when the record has changed.
func (o *Owner) Recheck() { o.due.Fire() }

// locked makes a change that the next pass has to see.
func (o *Owner) locked(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.due.Fire()
}

func (o *Owner) setDrain(drain *Drain) {
	if drain == o.drain {
		return
	}
	o.drain = drain
	for uid, old := range o.pods {
		o.pods[uid] = old.renewed()
	}
	for _, w := range o.workloads {
		w.firstSeen, w.progress, w.known = nil, time.Time{}, false
	}
}

// Changed returns a channel that is closed when Check may have something new to say.
func (o *Owner) Changed() <-chan struct{} { return o.changed.Next() }

// Check says whether a pod may be evicted, and never waits for the API server. A pod surges only once it has been asked about.
func (o *Owner) Check(pod *corev1.Pod, latest time.Time, early bool) eviction.SurgeStatus {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.served == nil {
		return eviction.SurgeStatus{Waits: true} // the run that asks is starting, or being cancelled
	}
	now, state := o.Now(), o.stateOf(pod)
	state.latest, state.early = latest, early
	if !state.asked {
		o.ask(pod, state, now)
		o.due.Fire()
	}
	status := state.status
	if status.OnlyIfUnready && workload.IsReady(pod) {
		status = eviction.SurgeStatus{Waits: true}
	}
	if status.Waits {
		status.Until = departure.Later(state.since.Add(o.Timeout), now.Add(time.Minute))
	}
	if status.Waits && !latest.IsZero() {
		status.Waits, status.Until = now.Before(latest), latest
	}
	return status
}

func (o *Owner) stateOf(pod *corev1.Pod) *podState {
	if o.pods[pod.UID] == nil {
		o.pods[pod.UID] = &podState{}
	}
	return o.pods[pod.UID]
}

// ask gives a pod its first status, which is final for one whose workload need not be read.
func (o *Owner) ask(pod *corev1.Pod, state *podState, now time.Time) {
	state.asked, state.since, state.late = true, now, CheckPlan(o.drain.Plan, state.latest, now)
	// Timestamps are whole seconds, so a pod of the drain's first second can be a replacement only once one has been asked for.
	created := pod.CreationTimestamp.Time
	state.arrived = created.After(o.drain.Started) || o.drain.patched && created.Add(time.Second).After(o.drain.Started)
	if o.needsWorkload(pod, state) {
		state.status = eviction.SurgeStatus{Waits: !mayGoAnyMoment(o.drain.Plan), Note: "it waits for its workload"}
	} else if err := o.checkStart(pod, state); err != nil && workload.ControllerOf(pod).Is(workload.ReplicaSet) {
		state.status.Note = fmt.Sprintf("it does not surge: %s", err)
	}
}

func (o *Owner) needsWorkload(pod *corev1.Pod, state *podState) bool {
	return IsMarked(pod) || workload.IsReplica(pod) && (o.termsFor(pod).protects || o.checkStart(pod, state) == nil)
}

// checkStart returns why a surge of the pod may not start, as far as that needs no request.
func (o *Owner) checkStart(pod *corev1.Pod, state *podState) error {
	switch {
	case !o.Enabled:
		return ErrOff
	case toleratesCordon(&pod.Spec) && state.arrived:
		return CannotSurge("it came past the cordon, as its replacement would")
	}
	if err := checkPodSpec(pod); err != nil {
		return err
	}
	return state.late
}

func (o *Owner) termsFor(pod *corev1.Pod) terms {
	if o.drain == nil || o.drain.others && !o.stateOf(pod).asked {
		return terms{}
	}
	plan := o.drain.Plan
	allowed := plan.Voluntary && plan.AllowDowntime || workload.AllowsDowntime(pod)
	return terms{
		leaving: true, protects: plan.Voluntary && !allowed && !o.drain.others, allowsDowntime: allowed,
		hasDeadline: !plan.MayGiveUp(), reboots: plan.Action == departure.Reboot, othersDrain: o.drain.others,
	}
}

// Run works until ctx ends.
func (o *Owner) Run(ctx context.Context) {
	defer o.tracker.Wait()
	defer o.calls.Wait()
	for ctx.Err() == nil {
		due, nodeChanged, workloadChanged, start := o.due.Next(), o.Node.Changed(), o.tracker.Changed(), time.Now()
		var again <-chan time.Time
		if o.pass(ctx) {
			again = time.After(poll)
		}
		for _, report := range o.reports {
			report()
		}
		o.reports = nil
		// A pass reads every pod of each workload, so a long one gets as long a rest.
		wake.Sleep(ctx, time.Since(start))
		wake.Throttle(ctx, start)
		select {
		case <-ctx.Done():
		case <-due:
		case <-nodeChanged:
		case <-workloadChanged:
		case <-again:
		}
	}
}

// pass does what is due for every pod, and reports whether time alone may change that.
func (o *Owner) pass(ctx context.Context) (busy bool) {
	pods, known := o.Node.Pods()
	n, record, machineEnds, now := o.Node.Node(), o.Record(), o.MachineEnds(), o.Now()
	if !known {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.tracker.Sweep()
	switch {
	case o.served != nil:
	case record.IsLeaving():
		o.setDrain(betweenRuns)
	case record != nil && record.ToUndo.Surge:
		o.setDrain(nil)
	default:
		o.setDrain(o.othersDrain(n, pods, now))
	}
	o.readLimits(ctx, n, pods, machineEnds, now)
	o.noted = nil
	if record != nil {
		o.noted = record.Progress.Workloads
	}

	present := make(map[types.UID]*podState, len(o.pods))
	var held []*corev1.Pod
	for _, pod := range pods {
		if o.pods[pod.UID] == nil && !IsMarked(pod) && !otherdrain.IsStamped(pod) {
			continue
		}
		busy = o.followStamp(ctx, n, pod, now) || busy
		state := o.stateOf(pod)
		present[pod.UID] = state
		if IsMarked(pod) || state.asked && o.needsWorkload(pod, state) {
			held = append(held, pod)
		}
	}
	o.pods = present
	slices.SortFunc(held, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	for _, pod := range held {
		o.step(ctx, n, pod, now)
	}
	return o.tendTurns(ctx, n, now) || busy || len(held) > 0
}

// ErrNotUndone says that Undo has to be called again.
var ErrNotUndone = errors.New("a pod still has a surge's mark")

// Undo returns nil once no pod of the node has a mark. Run does the work, as soon as there is no Drain.
func (o *Owner) Undo(ctx context.Context) error {
	if o.isPatching() {
		return ErrNotUndone // a slow patch could still mark a pod after the list
	}
	pods, err := o.Node.RefreshPods(ctx)
	if err != nil {
		return err
	}
	marked := Marked(pods)
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, pod := range marked {
		if state := o.pods[pod.UID]; state != nil && state.patch.refused() && !state.evict.busy() {
			return retry.Permanent(fmt.Errorf("give %s back to its controller: %w", workload.Name(pod), state.patch.err()))
		}
	}
	if len(marked) > 0 {
		return ErrNotUndone
	}
	return nil
}

func (o *Owner) isPatching() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, state := range o.pods {
		if state.patch.busy() {
			return true
		}
	}
	return false
}
