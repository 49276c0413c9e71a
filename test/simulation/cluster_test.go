package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// cluster is the second kind of world: several machines with real agents, slots and turns, and the controllers around them.
// No notice in it has a deadline.
type cluster struct {
	*stage
	clusterSetting
	ctx context.Context

	// machines has those that were replaced too.
	machines  []*machine
	apps      []*app
	processes map[types.UID]*process
	syncDue   bool
	// begun is set once the workloads have started, and the agents with them.
	begun bool

	rolls   []*roll
	outings []*outing
	// intercept, if set, comes before each call of an agent, and may fail it.
	intercept func(m *machine, to part, verb string) error
	// pending counts what the script has yet to do or to take back.
	pending int
	// The API server was last away from outageFrom until outageUntil.
	outageFrom, outageUntil time.Time
}

// clusterSetting is what a seed fixes at the start.
type clusterSetting struct {
	Nodes, Zones int
	// Limit is --max-concurrent.
	Limit int
	// Spare is how many more pods each node has room for.
	Spare                            int
	WatchLag, BootTime, SurgeTimeout time.Duration
	// Faults is the chance that a call goes wrong, and Crashes that it kills the agent.
	Faults, Crashes float64
	NoSurge         bool
	// NeverReturns keeps each machine that goes down from coming back, or from being followed. NoAgent only keeps its agent away.
	NeverReturns, NoAgent bool
	// ReadyAfter is how long a Node is not Ready after a boot. IgnoresReboot has each host agree to a reboot, and stay up.
	ReadyAfter    time.Duration
	IgnoresReboot bool
	// Healthy is set if nothing in the world is a reason to stop a roll.
	Healthy bool
}

// The times are short, because every agent that waits polls.
const (
	warmUp       = 3 * time.Minute
	readyTimeout = 3 * time.Minute
	drainTimeout = 8 * time.Minute
	// longestLife ends a world in which something never comes to rest.
	longestLife = time.Hour
)

// live starts the workloads that build adds, and then the agents and the script. It returns when all has come to rest.
func (c *cluster) live(script func(*cluster)) {
	ctx, stop := context.WithCancel(context.Background())
	c.mu.Lock()
	c.ctx, c.processes = ctx, map[types.UID]*process{}
	c.db.pods.onWrite, c.db.nodes.onWrite, c.db.leases.onWrite = c.podWritten, c.nodeWritten, c.leaseWritten
	for i := range c.Nodes {
		c.join(&machine{zone: fmt.Sprint("zone-", i%c.Zones), room: 100})
	}
	script(c)
	c.after(warmUp, func() {
		c.begun = true
		for _, m := range c.machines {
			m.room = c.podsTakingRoom(m) + c.Spare
			c.startAgent(m)
		}
		c.endOnceQuiet(0)
	})
	c.mu.Unlock()

	<-c.ended
	stop()
	c.agents.Wait()
}

// at schedules a step of the script, counted from a little after the agents' start.
func (c *cluster) at(d time.Duration, event func()) { c.soon(warmUp+5*time.Second+d-c.age(), event) }

// soon is after, for an event that the world's end waits for.
func (c *cluster) soon(d time.Duration, event func()) {
	c.pending++
	c.after(d, func() {
		c.pending--
		event()
	})
}

// endOnceQuiet gives the agents two more minutes once nothing is asked of them, and none of them drains.
func (c *cluster) endOnceQuiet(quiet time.Duration) {
	const poll = 10 * time.Second
	if c.pending > 0 || slices.ContainsFunc(c.machines, func(m *machine) bool { return m.sentinel != nil || m.agent != nil && m.isOut() }) {
		quiet = 0
	}
	if quiet < 2*time.Minute && c.age() < longestLife && c.broken == "" {
		c.after(poll, func() { c.endOnceQuiet(quiet + poll) })
		return
	}
	c.checkEnd()
	c.close()
}

// touch has the controllers run in a moment.
func (c *cluster) touch() {
	if !c.syncDue {
		c.syncDue = true
		c.after(100*time.Millisecond, c.sync)
	}
}

func (c *cluster) sync() {
	c.syncDue = false
	for _, a := range c.apps {
		c.syncController(a)
	}
	c.schedule()
	c.syncKubelets()
	for _, a := range c.apps {
		c.syncBudget(a)
		c.sample(a)
	}
	c.checkOutings()
}

func (c *cluster) podWritten(before, after *corev1.Pod) {
	c.touch()
	if before != nil && after != nil && isMarked(before) != isMarked(after) {
		c.say("pod %s is marked: %t", after.Name, isMarked(after))
		c.noteSurge(after)
	}
}

func (c *cluster) nodeWritten(before, after *corev1.Node) {
	if before == nil || after == nil || before.Spec.Unschedulable != after.Spec.Unschedulable {
		c.touch()
	}
	if before != nil && after != nil && draining(before) != draining(after) {
		c.say("%s is draining: %t", after.Name, draining(after))
		c.noteDraining(c.machine(after.Name), draining(after))
	}
}

func (c *cluster) leaseWritten(before, after *coordinationv1.Lease) {
	if before == nil {
		c.say("Lease %s is created: %s %s", after.Name, holderOf(after), after.Annotations)
	} else if after == nil {
		c.say("Lease %s of %s is deleted", before.Name, holderOf(before))
	} else if isTurn(after) && holderOf(after) != holderOf(before) {
		c.say("Lease %s is taken: %s", after.Name, after.Annotations)
	}
}

// outage takes the API server from every agent.
func (c *cluster) outage(d time.Duration) {
	c.say("the API server is away for %s", d)
	c.reach("outage")
	c.outageFrom, c.outageUntil = time.Now(), time.Now().Add(d)
	c.soon(d, func() {})
}
