package simulation

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// notice is what a source shows, with what the rules need to know of it, stated apart from the policy.
type notice struct {
	departure.Notice
	shown        bool
	endsWithBoot bool
	// raised is when it came to call for a drain. It is zero for one that calls for less.
	raised time.Time
	// allowed is the time to its hard deadline, if it has one.
	allowed time.Duration
	// fromSight is set if that time counts from when an agent sees the notice.
	fromSight bool
	voluntary bool
	givesUp   bool // the machine
}

func (n *notice) deadline() time.Time { return n.raised.Add(n.allowed) }

func (w *world) randomNotice() {
	if !w.off {
		pick(w, w.spot, w.spot, w.spot, w.maintenance, w.terminating, w.standby, w.rebalance, w.expiry, w.request, w.request, w.shutdown,
			w.roll, w.roll, w.sentinel)()
	}
}

func (w *world) has(source departure.Source) bool {
	return slices.ContainsFunc(w.notices, func(n *notice) bool { return n.Source == source })
}

// raise shows a notice. A source speaks once in a world.
func (w *world) raise(n *notice) bool {
	if w.has(n.Source) {
		return false
	}
	n.ID, n.shown = fmt.Sprint(n.Kind, w.age()), true
	n.Terms = aws.Terms(n.Notice)
	w.notices = append(w.notices, n)
	w.say("notice %s, allowing %s", n.Notice, n.allowed)
	w.tell(n.Source)
	if n.allowed > 0 {
		w.after(time.Until(n.deadline())-time.Millisecond, func() { w.checkSignalled(n) })
	}
	return true
}

func (w *world) withdrawAfter(n *notice, d time.Duration) {
	w.after(d, func() {
		w.say("notice %s is withdrawn", n.Notice)
		n.shown = false
		w.tell(n.Source)
	})
}

// tell passes a source's notices to the agent, unless the source is failing.
func (w *world) tell(source departure.Source) {
	i := slices.IndexFunc(w.notices, func(n *notice) bool { return n.Source == source && n.shown })
	if source == departure.Requested {
		w.editNode(func(node *corev1.Node) {
			delete(node.Annotations, departure.RequestAnnotation)
			if i >= 0 {
				request := departure.Request{ID: w.notices[i].ID, Within: w.notices[i].Within, Options: w.notices[i].Options,
					BootID: w.notices[i].BootID}
				_ = request.Action.UnmarshalText([]byte(w.notices[i].Kind))
				node.Annotations[departure.RequestAnnotation], _ = departure.Encode(&request)
			}
		})
		return
	}
	var reading departure.Reading
	if i >= 0 {
		reading.Notices = []departure.Notice{w.notices[i].Notice}
	}
	if w.agent != nil && !w.agent.blind {
		w.agent.Observe(source, reading)
	}
}

func (w *world) spot() {
	n := &notice{Notice: departure.Notice{Source: departure.Spot, Kind: pick(w, "terminate", "terminate", "terminate", "stop")}}
	n.raised, n.allowed = time.Now(), pick(w, 2*time.Minute, 2*time.Minute, 40*time.Second, 8*time.Second)
	n.At, n.givesUp, n.endsWithBoot = n.deadline(), n.Kind == "terminate", n.Kind == "stop"
	if !w.raise(n) {
		return
	}
	w.after(time.Second, w.checkPrompt)
	switch {
	case w.chance(0.5): // the machine lives on
	case n.givesUp:
		w.after(n.allowed, w.die)
	default:
		w.after(n.allowed, w.reboot)
	}
	// A restarted agent has only the clock to go by, so the clock jumps under one that keeps running.
	w.after(time.Second+w.upTo(n.allowed), func() {
		if w.Crashes == 0 && len(w.notices) == 1 && w.age() > 2*time.Minute && !w.off && w.agent != nil &&
			w.agent.started.Before(n.raised) && !w.agent.blind {
			w.reach("clock jump")
			jump := pick(w, time.Hour, -time.Hour)
			w.clockError.Store(int64(jump))
			w.say("the clock jumps by %s", jump)
			w.after(time.Until(n.deadline()), func() { w.clockError.Store(0) })
		}
	})
}

func (w *world) maintenance() {
	n := &notice{Notice: departure.Notice{Source: departure.Maintenance, Kind: "system-reboot"}, endsWithBoot: true}
	n.raised, n.allowed = time.Now().Add(w.upTo(time.Minute)), w.Policy.MaintenanceLead
	n.At = n.deadline()
	if !w.raise(n) {
		return
	}
	if w.chance(0.3) {
		w.withdrawAfter(n, w.upTo(4*time.Minute))
	} else {
		w.after(time.Until(n.At), w.reboot)
		w.withdrawAfter(n, time.Until(n.At)+5*time.Minute)
	}
}

func (w *world) terminating() {
	n := &notice{Notice: departure.Notice{Source: departure.ASG, Kind: "Terminated"}, raised: time.Now(), givesUp: true, fromSight: true}
	if w.Policy.ASGHook != "" {
		n.allowed = w.Policy.DrainTimeout
	}
	if w.raise(n) {
		w.hookPendingAt = time.Now().Add(pick(w, 0, 90*time.Second))
		w.after(heartbeatTimeout, func() { w.checkHeartbeats(n) })
		w.after(w.Policy.DrainTimeout+15*time.Minute, func() { w.checkHookCompleted(); w.die() })
	}
}

func (w *world) standby() {
	if n := (&notice{Notice: departure.Notice{Source: departure.ASG, Kind: "Standby"}, raised: time.Now()}); w.raise(n) {
		w.withdrawAfter(n, w.upTo(5*time.Minute))
	}
}

func (w *world) rebalance() {
	n := &notice{Notice: departure.Notice{Source: departure.Rebalance, At: time.Now()}, voluntary: true}
	if w.Policy.OnRebalance >= departure.Drain {
		n.raised = time.Now()
	}
	w.raise(n)
}

func (w *world) expiry() {
	if n := (&notice{Notice: departure.Notice{Source: departure.Expiry, At: time.Now()}, raised: time.Now(), voluntary: true}); w.raise(n) {
		w.withdrawAfter(n, 20*time.Minute) // the operator raises the lifespan
	}
}

func (w *world) request() {
	n := &notice{Notice: departure.Notice{Source: departure.Requested, Kind: "drain"}, raised: time.Now(), voluntary: true, fromSight: true}
	if n.allowed = pick(w, 0, 0, 90*time.Second); n.allowed > 0 && w.chance(0.5) {
		n.Kind, n.givesUp = "retire", true
	}
	n.Within = departure.Duration(n.allowed)
	if w.raise(n) {
		w.after(max(w.SlotFreeAfter-w.age(), 0)+5*time.Second, func() { w.checkRequestMarks(n) })
		w.withdrawAfter(n, w.upTo(10*time.Minute))
	}
}

func (w *world) shutdown() {
	n := &notice{Notice: departure.Notice{Source: departure.Shutdown}, raised: time.Now(),
		allowed: pick(w, time.Minute, time.Minute, 30*time.Minute), fromSight: true, endsWithBoot: true}
	n.Within = departure.Duration(n.allowed)
	if w.raise(n) {
		w.after(n.allowed-time.Millisecond, w.checkShutdownReleased)
		w.after(n.allowed, w.reboot)
	}
}
