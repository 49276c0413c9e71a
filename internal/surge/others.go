package surge

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

const (
	// afterHold is how long a pod stays surged once its hold is over, so that the other tool's next try finds
	// a replacement that is already starting. Cluster API, the slowest, tries every 20 s.
	afterHold = 30 * time.Second
	// claimPoll is how often a NodeClaim is read. A repair can bring its deadline forward.
	claimPoll = 5 * time.Second
)

// othersDrain returns the Drain for the evictions that the webhook has put off, or nil if there are none.
func (o *Owner) othersDrain(n *corev1.Node, pods []*corev1.Pod, now time.Time) *Drain {
	var started time.Time
	for _, pod := range pods {
		if stamp := o.openStamp(n, pod, now); stamp != nil {
			started = departure.Earliest(started, stamp.At)
		}
	}
	switch {
	case started.IsZero():
		return nil
	case o.drain != nil && o.drain.others:
		return o.drain
	}
	// There is no record, and the pod's mark has all that an undo needs.
	return &Drain{Plan: departure.Plan{Voluntary: true}, Started: started, others: true, BeforePatch: func() {}}
}

// openStamp returns a pod's stamp until its taint goes or its time is up.
func (o *Owner) openStamp(n *corev1.Node, pod *corev1.Pod, now time.Time) *otherdrain.Stamp {
	if n == nil {
		return nil
	}
	stamp := otherdrain.CurrentStamp(n, pod, now)
	if stamp == nil || now.Sub(stamp.At) >= otherdrain.LongestHold(n, o.Timeout)+afterHold {
		return nil
	}
	return stamp
}

// followStamp asks about a pod for as long as its stamp is open, and removes a stamp whose taint has gone.
// It reports whether time alone may change that.
func (o *Owner) followStamp(ctx context.Context, n *corev1.Node, pod *corev1.Pod, now time.Time) (busy bool) {
	state := o.stateOf(pod)
	if o.drain != nil && o.drain.others {
		o.askUnder(o.openStamp(n, pod, now), pod, now)
		state = o.stateOf(pod)
	}
	if n == nil || !otherdrain.IsStamped(pod) || pod.DeletionTimestamp != nil || otherdrain.CurrentStamp(n, pod, now) != nil {
		state.staleSince = time.Time{}
		return state.stamp != nil
	}
	// The watch of the pods can show a stamp before that of the Node shows its taint.
	state.staleSince = departure.Earliest(state.staleSince, now)
	if now.Sub(state.staleSince) >= otherdrain.AnswerTime && !state.unstamp.succeededWithin(watchLag) {
		o.start(ctx, &state.unstamp, func(ctx context.Context) error {
			return otherdrain.RemoveStamp(ctx, o.API.Pods(pod.Namespace), pod)
		}, func(error) {})
	}
	return true
}

// askUnder starts a pod's wait anew if its stamp has changed. Nil ends it.
func (o *Owner) askUnder(stamp *otherdrain.Stamp, pod *corev1.Pod, now time.Time) {
	state := o.stateOf(pod)
	if stamp == nil && state.stamp == nil || stamp != nil && state.stamp != nil && stamp.At.Equal(state.stamp.At) {
		return
	}
	state = state.renewed()
	o.pods[pod.UID], state.stamp = state, stamp
	if stamp != nil {
		o.ask(pod, state, now)
		state.since = stamp.At
	}
}

// othersLimits is what is known, as of one pass, of how long other tools can wait for the node's pods.
type othersLimits struct {
	longest time.Duration
	// timetable is for the earlier of Karpenter's deadline and the machine's end.
	timetable eviction.Timetable

	// claim reads that deadline. It is known once a call has worked, and unread says why it is not.
	claim    call
	known    bool
	deadline time.Time
	unread   error
}

func (o *Owner) readLimits(ctx context.Context, n *corev1.Node, pods []*corev1.Pod, machineEnds, now time.Time) {
	limits := &o.limits
	if n == nil || o.drain == nil {
		*limits = othersLimits{longest: o.Timeout, claim: limits.claim.ifBusy()}
		return
	}
	limits.longest, limits.unread = otherdrain.LongestHold(n, o.Timeout), nil
	if name := otherdrain.NodeClaim(n); name != "" {
		o.readClaim(ctx, name, now)
	}
	deadline := limits.deadline
	if o.drain.others {
		deadline = departure.Earliest(deadline, machineEnds) // the agent's own plan has that already
	}
	var needs []eviction.Needs
	if !deadline.IsZero() {
		_, needs = eviction.Rules{Self: o.Self}.Leaving(pods)
	}
	limits.timetable = eviction.NewTimetable(o.drain.Started, deadline, needs)
}

func (o *Owner) readClaim(ctx context.Context, name string, now time.Time) {
	limits := &o.limits
	if !limits.known || !limits.claim.succeededWithin(claimPoll) {
		var deadline time.Time
		o.start(ctx, &limits.claim, func(ctx context.Context) (err error) {
			deadline, err = otherdrain.ReadDeadline(ctx, o.API, name, now)
			return err
		}, func(err error) {
			if err == nil {
				limits.known, limits.deadline = true, deadline
			}
		})
	}
	if !limits.known {
		limits.unread = limits.claim.err()
	}
}

// addHold says how long the pod may keep other tools waiting. In their drains, that is all the time that it has.
func (look *observation) addHold() {
	state, limits, seen := look.state, &look.limits, &look.seen
	needs, _ := eviction.Classify(look.object, look.Self)
	look.holdEnds = departure.Earliest(state.since.Add(limits.longest), limits.timetable.FullGraceUntil(needs))
	seen.holdOver = look.holdEnds.Add(headStart).Before(markOf(look.pod).Until) && !look.now.Before(look.holdEnds)
	if !look.terms.othersDrain {
		look.holdEnds = departure.Earliest(look.holdEnds, state.latest)
		return
	}
	state.latest = look.holdEnds
	if limits.unread != nil && seen.unread == "" {
		seen.unread = fmt.Sprintf("Karpenter's deadline is not known: %.400s", limits.unread)
		seen.hopeless = limits.claim.keepsFailing()
	}
}

// newHold annotates a pod on one of Karpenter's nodes, or Karpenter would buy room for it and for its replacement too.
// The value is a duration from the pod's start, so that it lapses if the agent dies.
func (look *observation) newHold() departure.Hold {
	hold := departure.Hold{Until: look.holdEnds.UTC().Truncate(time.Second)}
	_, users := departure.UsersDoNotDisrupt(look.object.Annotations)
	if started := look.object.Status.StartTime; look.node != nil && node.IsKarpenters(look.node) && !users && started != nil {
		hold.DoNotDisrupt = max(hold.Until.Sub(started.Time), time.Second).String()
	}
	return hold
}
