package drain

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// Controller looks after the departures of one node.
type Controller struct {
	config
	clock   clock
	journal journal
	told    wake.Signal
	// inherited is closed once an earlier Node's record has been taken over, and may be replaced.
	inherited chan struct{}

	mu      sync.Mutex
	facts   departure.Facts
	problem error
	turned  time.Time
}

// config lets the Controller embed its Config without exporting it.
type config = Config

// New returns a Controller that does nothing until Run.
func New(config Config) *Controller {
	return &Controller{
		config:    config,
		clock:     clock{wall: config.Now},
		facts:     departure.Facts{Readings: map[departure.Source]departure.Reading{}},
		turned:    time.Now(),
		inherited: make(chan struct{}),
	}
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
		c.told.Fire()
	}
}

// Describe changes what is known of the machine.
func (c *Controller) Describe(change func(*departure.Machine)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.facts.Machine
	if change(&c.facts.Machine); c.facts.Machine != before {
		c.told.Fire()
	}
}

// Status is a Controller's view at one moment.
type Status struct {
	departure.State
	// Loaded is false until the Node has been read, and with it the state.
	Loaded bool
	// Announced holds all that the sources show, in force or not.
	Announced []departure.Notice
	// Problem is set while the Node's record or request is unreadable.
	Problem error
	// Turned is when the decision last ran. It runs at least once a minute.
	Turned time.Time
}

// Status returns a copy of the present state.
func (c *Controller) Status() Status {
	status := Status{State: c.journal.read()}
	c.mu.Lock()
	defer c.mu.Unlock()
	status.Loaded, status.Problem, status.Turned = c.facts.NodeUID != "", c.problem, c.turned
	for _, source := range departure.Sources() {
		status.Announced = append(status.Announced, c.facts.Readings[source].Notices...)
	}
	return status
}

// Changed returns a channel that is closed when Status may have changed.
func (c *Controller) Changed() <-chan struct{} { return c.journal.changed.Next() }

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
		told, nodeChanged, stateChanged := c.told.Next(), c.Node.Changed(), c.journal.changed.Next()
		if current := c.Node.Node(); current != nil && current != lastNode {
			lastNode = current
			c.readNode(current)
		}
		again := time.After(supervisor.decide(ctx, c.snapshot()))
		if first {
			workers.Go(func() { c.persist(ctx) })
			workers.Go(func() { c.inherit(ctx) })
		}
		select {
		case <-ctx.Done():
			return
		case <-told:
		case <-nodeChanged:
		case <-stateChanged:
		case <-again:
		}
	}
}

// load waits for the Node and takes up the state that it holds.
func (c *Controller) load(ctx context.Context) bool {
	for {
		changed := c.Node.Changed()
		if current := c.Node.Node(); current != nil {
			stored, _ := node.Load(current) // readNode reports an unreadable record
			c.journal.edit(func(state *departure.State) bool { *state = stored; return false })
			c.readNode(current)
			c.journal.changed.Fire()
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
		c.journal.changed.Fire()
		if problem != nil {
			c.Reporter.Event(corev1.EventTypeWarning, "RecordUnreadable", problem.Error())
		}
	}
	c.problem = problem
	f := &c.facts
	f.NodeUID, f.Unreadable = string(n.UID), recordErr != nil
	f.ControlPlane, f.Karpenter = node.IsControlPlane(n), node.IsKarpenters(n)
	f.BootID = cmp.Or(n.Status.NodeInfo.BootID, f.BootID)
	f.Born = departure.Earliest(f.Born, n.CreationTimestamp.Time)
}

func (c *Controller) snapshot() departure.Facts {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.turned = time.Now()
	facts := c.facts
	facts.Now, facts.Readings = c.clock.now(), maps.Clone(facts.Readings)
	return facts
}
