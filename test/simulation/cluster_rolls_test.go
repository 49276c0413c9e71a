package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// roll stands in for the command. It reads the result from the same Nodes and Leases, and reviews its slots with the real code.
type roll struct {
	departure.Request
	started time.Time
	// members maps each of its nodes to the boot that it had.
	members map[*machine]string
	// before is how many pods of each app served.
	before           map[*app]int
	ended, succeeded bool
	// retries is how often someone tries again after a failure.
	retries int
}

// operator is the link of a person's command, which no fault touches.
type operator struct{ c *cluster }

func (o operator) request(_ context.Context, _ part, _ string, effect func() error) (err error) {
	o.peek(func() {
		if err = errDead; !o.c.dead {
			err = effect()
		}
	})
	return err
}

func (o operator) peek(look func()) (time.Duration, bool) {
	o.c.mu.Lock()
	defer o.c.mu.Unlock()
	look()
	return 0, false
}

// startRoll asks the given machines, or else all, apart from those that are in another roll.
func (c *cluster) startRoll(action departure.Action, options departure.Options, machines ...*machine) *roll {
	options.RollLimit, options.ReadyTimeout = max(options.RollLimit, 1), departure.Duration(readyTimeout)
	r := &roll{started: time.Now(), members: map[*machine]string{}, before: map[*app]int{}}
	r.Request = departure.Request{ID: fmt.Sprint("roll-", len(c.rolls)), Action: action, Options: options}
	if machines == nil {
		machines = c.members()
	}
	for _, m := range machines {
		taken := slices.ContainsFunc(c.rolls, func(other *roll) bool { return !other.ended && other.members[m] != "" })
		if m.up && !taken && (!m.isOut() || m.outing.down.IsZero()) {
			r.members[m] = m.bootID()
			c.ask(m, &r.Request)
		}
	}
	if len(r.members) == 0 {
		return r
	}
	for _, a := range c.apps {
		r.before[a] = c.serving(a)
		if options.AllowDowntime { // which goes past a workload that is already down by its pods' status
			r.before[a] = min(r.before[a], count(c.podsOf(a), showsReady))
		}
	}
	c.say("%s starts to %s %d nodes with %+v", r.ID, action, len(r.members), options)
	c.rolls = append(c.rolls, r)
	c.pending++
	c.agents.Go(func() { c.follow(r) })
	return r
}

// ask writes a request, or withdraws it if that is nil.
func (c *cluster) ask(m *machine, request *departure.Request) {
	c.db.nodes.edit(m.name, func(n *corev1.Node) {
		delete(n.Annotations, departure.RequestAnnotation)
		if request != nil {
			own := *request
			if own.Action == departure.Reboot {
				own.BootID = m.bootID()
			}
			n.Annotations[departure.RequestAnnotation], _ = departure.Encode(&own)
		}
	})
}

// drain is a plain request, which is withdrawn after some time.
func (c *cluster) drain(m *machine, d time.Duration) {
	c.say("%s is asked to drain for %s", m.name, d)
	c.ask(m, &departure.Request{ID: fmt.Sprint("drain-", c.age()), Action: departure.Drain})
	c.soon(d, func() { c.ask(m, nil) })
}

// follow reads the Nodes, the slots and the record, in that order.
func (c *cluster) follow(r *roll) {
	person := operator{c}
	api := client{person, &c.db}
	slots := c.newSlots(api, "")
	for wake.Sleep(c.ctx, 3*time.Second) {
		_ = slots.ReviewRoll(c.ctx, r.ID)
		var rolled, over int
		person.peek(func() { rolled, over = c.countEnded(r) })
		if over < len(r.members) {
			continue
		}
		held, slotsErr := slots.RollSlots(c.ctx, r.ID)
		record, err := fleet.Rolls{Leases: api.Leases(namespace)}.Get(c.ctx, r.ID)
		waits := false
		for _, slot := range held {
			waits = waits || slot.HandedOver
		}
		if slotsErr == nil && err == nil && !waits {
			person.peek(func() { c.endRoll(r, rolled == len(r.members) && (record == nil || len(record.Failed) == 0)) })
			return
		}
	}
}

// countEnded counts the nodes that are deleted or on a new boot, and all those from which nothing more is to come.
func (c *cluster) countEnded(r *roll) (rolled, over int) {
	for m, boot := range r.members {
		n := c.db.nodes.items[m.name]
		switch {
		case n == nil || n.Status.NodeInfo.BootID != boot && r.Action == departure.Reboot:
			rolled++
		case !m.up && c.NeverReturns, m.fresh && c.NoAgent:
		case !hasEnded(n, r.ID):
			return rolled, over
		}
		over++
	}
	return rolled, over
}

func hasEnded(n *corev1.Node, request string) bool {
	state, _ := node.Load(n)
	return state.Past.HasEnded(request)
}

func (c *cluster) endRoll(r *roll, succeeded bool) {
	c.say("%s has ended; success: %t", r.ID, succeeded)
	r.ended, r.succeeded = true, succeeded
	c.pending--
	c.require(succeeded || !c.Healthy, "%s has failed in a healthy cluster", r.ID)
	if succeeded {
		c.reach("roll succeeded")
		c.checkSuccess(r)
		return
	}
	if c.reach("roll failed"); r.retries > 0 {
		c.reach("roll retried")
		c.soon(10*time.Second, func() { c.startRoll(r.Action, r.Options).retries = r.retries - 1 })
	}
}
