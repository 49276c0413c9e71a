package drain

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// Controller looks after the departures of one node.
type Controller struct {
	config
	clock        clock
	store        store
	heartbeats   heartbeats
	surges       *surge.Owner
	factsChanged wake.Signal
	// recovered is closed once the record of an earlier Node has been read, so that it may be overwritten.
	recovered chan struct{}
	// apiDelay is shared by the runs of the drain that began at apiDelayOf. Only the current run uses these.
	apiDelay   *atomic.Int64
	apiDelayOf time.Time

	mu      sync.Mutex
	facts   departure.Facts
	problem error
	decided time.Time
	// anticipated is set by Anticipate.
	anticipated bool
}

// config lets the Controller embed its Config without exporting it.
type config = Config

// New returns a Controller that does nothing until Run.
func New(config Config) *Controller {
	c := &Controller{
		config:    config,
		clock:     clock{wall: config.Now},
		facts:     departure.Facts{Readings: map[departure.Source]departure.Reading{}},
		decided:   time.Now(),
		recovered: make(chan struct{}),
	}
	c.store = store{node: config.Node, now: c.clock.now, log: config.Log}
	c.surges = c.newSurgeOwner()
	return c
}

// Observe takes what a source says now. A source that fails must not call it.
func (c *Controller) Observe(source departure.Source, reading departure.Reading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, answered := c.facts.Readings[source]
	reading.Notices = slices.Clone(reading.Notices)
	for i := range reading.Notices {
		n := &reading.Notices[i]
		n.At = n.At.UTC().Round(0)
		if known := slices.IndexFunc(last.Notices, func(old departure.Notice) bool { return old.ID == n.ID }); known >= 0 {
			n.Seen, n.Found = last.Notices[known].Seen, last.Notices[known].Found
		} else {
			n.Seen, n.Found = c.clock.now(), !answered
			c.Reporter.Noticed(*n)
		}
	}
	if !answered || reading.Partial != last.Partial || !slices.Equal(reading.Notices, last.Notices) {
		c.facts.Readings[source] = reading
		c.factsChanged.Fire()
	}
}

// Anticipate takes a notice that cannot be checked yet, because the Node has not been read. If it
// would start a drain, Status.Leaving is set at once: failing a health check needs no API server.
func (c *Controller) Anticipate(n departure.Notice) {
	n.Seen, n.Found = c.clock.now(), true
	facts := departure.Facts{Now: n.Seen, Readings: map[departure.Source]departure.Reading{n.Source: departure.Only(n)}}
	state, _ := c.Policy.Decide(departure.State{}, facts)
	c.mu.Lock()
	defer c.mu.Unlock()
	if state.Record.IsLeaving() && c.facts.NodeUID == "" && !c.anticipated {
		c.anticipated = true
		c.Node.SetUrgent(true)
		c.Log.Info("a notice came before the Node could be read; /lb-health fails until then", "notice", n.String())
	}
}

// Describe changes what is known of the machine.
func (c *Controller) Describe(change func(*departure.Machine)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.facts.Machine
	change(&c.facts.Machine)
	if c.facts.Machine != before {
		c.factsChanged.Fire()
	}
}

// Status is a Controller's view at one moment.
type Status struct {
	departure.State
	// Loaded is false until the Node has been read, and with it the state.
	Loaded bool
	// Leaving is set while the node should be out of its load balancers.
	Leaving bool
	// Announced holds all that the sources show, in force or not.
	Announced []departure.Notice
	// Problem is set while the Node's record or request is unreadable.
	Problem error
	// Turned is when the decision last ran. It runs at least once a minute.
	Turned time.Time
}

// Status returns a copy of the present state.
func (c *Controller) Status() Status {
	status := Status{State: c.store.read()}
	c.mu.Lock()
	defer c.mu.Unlock()
	status.Loaded, status.Problem, status.Turned = c.facts.NodeUID != "", c.problem, c.decided
	status.Leaving = status.Record.IsLeaving() || !status.Loaded && c.anticipated
	for _, source := range departure.Sources() {
		status.Announced = append(status.Announced, c.facts.Readings[source].Notices...)
	}
	return status
}

// Changed returns a channel that is closed when Status may have changed.
func (c *Controller) Changed() <-chan struct{} { return c.store.changed.Next() }

// Run works until ctx ends. It leaves the Node as it is then, for the next agent to go on from.
func (c *Controller) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	if !c.load(ctx) {
		return
	}
	supervisor := supervisor{Controller: c}
	defer supervisor.stop()

	var lastNode *corev1.Node
	for first := true; ; first = false {
		factsChanged, nodeChanged, stateChanged := c.factsChanged.Next(), c.Node.Changed(), c.store.changed.Next()
		if current := c.Node.Node(); current != nil && current != lastNode {
			lastNode = current
			c.readNode(current)
		}
		again := time.After(supervisor.decide(ctx, c.snapshot()))
		if first {
			workers.Go(func() { c.store.persist(ctx) })
			workers.Go(func() { c.recoverTargets(ctx) })
			if c.Preview == nil {
				workers.Go(func() { c.surges.Run(ctx) })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-factsChanged:
		case <-nodeChanged:
		case <-stateChanged:
		case <-again:
		}
	}
}

// load waits for the Node and reads the state that it holds.
func (c *Controller) load(ctx context.Context) bool {
	for {
		changed := c.Node.Changed()
		if current := c.Node.Node(); current != nil {
			stored, _ := node.Load(current) // readNode reports an unreadable record
			if r := stored.Record; r != nil {
				for i, n := range r.Notices {
					r.Notices[i].Terms = c.Terms(n)
				}
			}
			c.store.edit(func(state *departure.State) bool { *state = stored; return false })
			c.readNode(current)
			c.store.changed.Fire()
			return true
		}
		c.snapshot()
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		case <-time.After(time.Minute):
		}
	}
}

// readNode takes the facts that the Node itself gives.
func (c *Controller) readNode(n *corev1.Node) {
	_, recordErr := node.Load(n)
	request, requestErr := departure.ReadRequest(n.Annotations)
	if requestErr == nil {
		c.Observe(departure.Requested, request)
	}
	problem := errors.Join(recordErr, requestErr)

	c.mu.Lock()
	defer c.mu.Unlock()
	if (problem == nil) != (c.problem == nil) {
		c.store.changed.Fire()
		if problem != nil {
			c.Reporter.Event(corev1.EventTypeWarning, "RecordUnreadable", problem.Error())
		}
	}
	c.problem = problem
	f := &c.facts
	f.NodeUID, f.Unreadable = string(n.UID), recordErr != nil
	f.ControlPlane, f.Karpenter, f.Ready = node.IsControlPlane(n), node.IsKarpenters(n), node.IsReady(n)
	f.ManagedGroup = node.IsInManagedGroup(n)
	f.BootID = cmp.Or(n.Status.NodeInfo.BootID, f.BootID)
	f.Born = departure.Earliest(f.Born, n.CreationTimestamp.Time)
}

func (c *Controller) snapshot() departure.Facts {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.decided = time.Now()
	facts := c.facts
	facts.Now, facts.Readings = c.clock.now(), maps.Clone(facts.Readings)
	return facts
}
