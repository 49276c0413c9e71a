package simulation

import (
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// This file has the rules about when a machine may go down, when a roll may report success, and what may be left at the end.

// outing is one drain of one machine, and what came of it.
type outing struct {
	machine *machine
	// roll is nil outside one.
	roll *roll
	// emptied is the time of its last eviction, and down when the machine was told to go.
	began, emptied, down, gaveUp time.Time
	carried                      map[*app]*cargo
	// daemons are those that were ready on it.
	daemons []*app
	// successor is the machine itself after a reboot.
	successor *machine
	// over is set once the Node is uncordoned. back is set once all that it carried has been seen back.
	over, back bool
}

// cargo is one app's part in an outing.
type cargo struct{ before, pods int }

func (c *cluster) roll(id string) *roll {
	if i := slices.IndexFunc(c.rolls, func(r *roll) bool { return r.ID == id }); i >= 0 {
		return c.rolls[i]
	}
	return nil
}

func (c *cluster) noteDraining(m *machine, draining bool) {
	if !draining {
		m.outing.over = true
		return
	}
	if slices.ContainsFunc(c.members(), (*machine).isOut) {
		c.reach("two nodes out")
	}
	m.outing = &outing{machine: m, began: time.Now(), emptied: time.Now(), carried: map[*app]*cargo{}}
	for _, p := range c.podsOn(m) {
		if a := c.processes[p.UID].app; a.Kind == workload.DaemonSet && showsReady(p) {
			m.outing.daemons = append(m.outing.daemons, a)
		}
	}
	c.outings = append(c.outings, m.outing)
}

func (o *outing) noteEviction(a *app, horizon time.Time) {
	if o.carried[a] == nil {
		o.carried[a] = &cargo{before: -most(a.since(horizon), func(s sample) int { return -s.serving })}
	}
	o.carried[a].pods++
	o.emptied = time.Now()
}

func (c *cluster) noteGiveUp(m *machine, record *departure.Record) {
	if strings.Contains(record.Progress.Reason, "lost its fleet slot") {
		c.reach("slot lost")
	}
	// An agent that has been cut off may have lost its slot before it could halt anything.
	if m.isOut() && m.outing.down.IsZero() && record.Action.ReplacesOrReboots() && m.cutOffUntil.IsZero() {
		m.outing.gaveUp, m.outing.roll = time.Now(), c.roll(record.Request)
	}
}

// isDisturbed reports whether an app's count says nothing about a drain that began then.
func (a *app) isDisturbed(since time.Time) bool {
	return !a.disturbed.Before(since.Add(-5*time.Second)) || !a.reshaped.Before(since.Add(-5*time.Second))
}

// hasSuccessors reports whether as many new pods serve as the node carried. What is missing then is another drain's doing.
func (c *cluster) hasSuccessors(o *outing, a *app) bool {
	isNew := func(p *corev1.Pod) bool {
		return c.serves(p) && !p.CreationTimestamp.Time.Before(o.began.Add(-2*time.Second))
	}
	return count(c.podsOf(a), isNew) >= o.carried[a].pods
}

func (c *cluster) runsDaemons(m *machine, daemons []*app) bool {
	pods := c.podsOn(m)
	return m.up && !slices.ContainsFunc(daemons, func(a *app) bool {
		return !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return c.processes[p.UID].app == a && c.serves(p) })
	})
}

// checkOutings notes those that are back.
func (c *cluster) checkOutings() {
	for _, o := range c.outings {
		returned := o.successor != nil && o.successor.booted.After(o.down) && time.Since(o.successor.booted) >= c.ReadyAfter
		if o.back || o.gaveUp.IsZero() && !(returned && c.runsDaemons(o.successor, o.daemons)) {
			continue
		}
		o.back = true
		for a, cargo := range o.carried {
			o.back = o.back && (c.serving(a) >= min(cargo.before, a.Replicas) || a.isDisturbed(o.began) || c.hasSuccessors(o, a))
		}
	}
}

func holderOf(l *coordinationv1.Lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }
func isSlot(l *coordinationv1.Lease) bool     { return l.Labels["nodesteward.dev/fleet"] == "slot" }
func isTurn(l *coordinationv1.Lease) bool     { return l.Labels["nodesteward.dev/turn"] != "" }

// checkMayGoDown runs when an agent has its machine replaced or rebooted.
func (c *cluster) checkMayGoDown(m *machine, plan departure.Plan) {
	c.say("%s is told to %s", m.name, plan.Action)
	c.checkOutings()
	o := m.outing
	o.down, o.roll, o.gaveUp, o.back = time.Now(), c.roll(plan.Request), time.Time{}, false
	if plan.Action == departure.Reboot {
		c.reach("rebooted")
		o.successor = m
	} else {
		c.reach("replaced")
		c.require(len(c.localVolumes(m)) == 0, "%s is replaced with its local volumes", m.name)
	}
	slots := slices.DeleteFunc(c.db.leases.all(), func(l *coordinationv1.Lease) bool { return !isSlot(l) })
	c.require(len(slots) <= c.Limit && slices.ContainsFunc(slots, func(l *coordinationv1.Lease) bool {
		return holderOf(l) == m.name && l.Annotations["nodesteward.dev/handed-over"] != ""
	}), "slot: %s goes down without one that is kept for it", m.name)
	c.require(c.podsTakingRoom(m) == 0, "%s goes down with pods on it", m.name)
	if o.roll == nil || !o.roll.AllowDowntime {
		c.checkMoved(o)
	}
	c.checkEarlierOutings(o)
}

// checkMoved requires that each pod which could run elsewhere has done so.
func (c *cluster) checkMoved(o *outing) {
	for a, cargo := range o.carried {
		best := most(a.since(o.emptied), func(s sample) int { return s.serving + s.unplaceable })
		if a.Volume != "" || a.Zone != "" {
			best += cargo.pods // they may have nowhere else to go
		}
		moved := best >= min(cargo.before, a.Replicas) || a.isDisturbed(o.began) || c.hasSuccessors(o, a)
		c.require(moved, "%s goes down before the pods of %s are available elsewhere", o.machine.name, a.Name)
	}
}

// checkEarlierOutings requires that a roll, or the group's automatic reboots, have waited for the nodes before.
// A person who starts another roll has chosen to go on.
func (c *cluster) checkEarlierOutings(o *outing) {
	limit, missing := c.Limit, []string{}
	if o.roll != nil {
		limit = min(limit, o.roll.RollLimit)
	}
	for _, other := range c.outings {
		failed := !other.gaveUp.IsZero() && other.gaveUp.Before(o.began)
		switch {
		case other == o, o.roll != nil && other.roll != o.roll:
		case failed && (o.roll != nil || !other.back), !other.down.IsZero() && !other.back && !c.isSuperseded(other, o):
			missing = append(missing, other.machine.name)
		}
	}
	c.require(len(missing) < limit, "%s goes down, although %v failed or are not back with all that they carried", o.machine.name, missing)
}

// isSuperseded reports whether the machine that followed an outing has itself gone down since, other than in the given one.
func (c *cluster) isSuperseded(o, except *outing) bool {
	return o.successor != nil && slices.ContainsFunc(c.outings, func(later *outing) bool {
		return later != except && later.machine == o.successor && later.down.After(o.down)
	})
}

// checkSuccess runs when a roll reports success.
func (c *cluster) checkSuccess(r *roll) {
	c.checkOutings()
	for _, o := range c.outings {
		// A group does not say which of two new machines replaces which.
		swapped := o.successor != o.machine && slices.ContainsFunc(c.outings, func(other *outing) bool {
			return other.roll != r && other.successor != other.machine && other.back && other.down.Sub(o.down).Abs() < 30*time.Second
		})
		c.require(o.roll != r || o.down.IsZero() || o.back || swapped || c.isSuperseded(o, nil),
			"%s succeeds, but %s is not back with all that it carried", r.ID, o.machine.name)
	}
	for a, before := range r.before {
		shared := slices.ContainsFunc(c.outings,
			func(o *outing) bool { return o.roll != r && o.carried[a] != nil && !o.emptied.Before(r.started) })
		// A roll that allows downtime is all that can disturb an app without a change from outside.
		if a.Kind != workload.DaemonSet && !shared && (!a.isDisturbed(r.started) || r.AllowDowntime && !a.meddled) {
			c.require(c.serving(a) >= min(before, a.Replicas),
				"%s succeeds, but %s has gone from %d to %d", r.ID, a.Name, before, c.serving(a))
		}
	}
}

// checkEnd runs once nothing is asked of the agents any more.
func (c *cluster) checkEnd() {
	c.require(c.age() < longestLife, "the cluster never comes to rest")
	for _, p := range c.db.pods.all() {
		c.require(!isMarked(p) && !isStamped(p) || c.machine(p.Spec.NodeName).agent == nil, "%s is left marked", p.Name)
	}
	for _, m := range c.members() {
		c.require(!c.db.nodes.items[m.name].Spec.Unschedulable || m.agent == nil, "%s is left cordoned", m.name)
	}
	if !c.Healthy {
		return
	}
	c.reach("healthy to the end")
	for _, l := range c.db.leases.all() {
		// A restarted agent does not know its turns. Unless its node goes down, they stay until another is taken, or for a day.
		forgotten := isTurn(l) && c.machine(holderOf(l)).crashed
		c.require(forgotten || !isSlot(l) && !isTurn(l) && !strings.HasPrefix(l.Name, "halt"),
			"the Lease %s is left behind: %v", l.Name, l.Annotations)
	}
	for _, a := range c.apps {
		whole := c.serving(a) == a.Replicas && len(c.podsOf(a)) == a.Replicas
		c.require(whole || a.Kind == workload.DaemonSet, "%s is left with %d pods serving of %d", a.Name, c.serving(a), a.Replicas)
	}
}
