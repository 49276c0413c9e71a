package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// nodeAgent is one life of an agent's process in a cluster.
type nodeAgent struct {
	*drain.Controller
	cloud.Group // for the calls that only a deadline brings about
	c           *cluster
	m           *machine
	kill        context.CancelFunc
}

func (c *cluster) newSlots(api client, name string) *fleet.Slots {
	config := fleet.Config{Leases: api.Leases(namespace), Nodes: api.Nodes(), Node: name, Recovery: &recovery.Checker{API: api}}
	_ = config.Limit.Set(fmt.Sprint(c.Limit))
	return fleet.New(config)
}

func (c *cluster) startAgent(m *machine) {
	if m.agent != nil || !m.up {
		return
	}
	ctx, kill := context.WithCancel(c.ctx)
	a := &nodeAgent{c: c, m: m, kill: kill}
	api := client{a, &c.db}
	own, slots := node.New(api, m.name), c.newSlots(api, m.name)
	a.Controller = drain.New(drain.Config{
		Policy: departure.Policy{DrainTimeout: drainTimeout, ReadyTimeout: readyTimeout},
		Surge:  !c.NoSurge, SurgeTimeout: c.SurgeTimeout, GroupLabel: groupLabel, BootID: m.bootID(),
		Node: own, Pods: evictions{a}, Workloads: api, Turns: fleet.Turns{Leases: api.Leases(namespace)},
		Recovery: &recovery.Checker{API: api}, Slots: slots, Promises: a, Group: a, Host: nodeHost{a}, Reporter: nodeReporter{a},
		Terms: aws.Terms, Now: time.Now, Log: slog.New(slog.DiscardHandler),
	})
	a.Describe(func(machine *departure.Machine) { machine.Booted = m.booted })
	m.agent = a
	m.tell()
	c.agents.Go(func() { own.Watch(ctx) })
	c.agents.Go(func() {
		defer slots.Close()
		a.Run(ctx)
	})
	if m.fresh && m.boots == 1 {
		n := c.db.nodes.items[m.name]
		c.agents.Go(func() { _, _ = slots.FreeReplaced(ctx, n, nil) })
	}
}

func (c *cluster) killAgent(m *machine) {
	if m.agent != nil {
		m.agent.kill()
		m.agent = nil
	}
}

func (a *nodeAgent) away() bool {
	return time.Now().Before(a.c.outageUntil) || time.Now().Before(a.m.cutOffUntil)
}

// request may fail or crash the agent, before or after the effect, or hang.
func (a *nodeAgent) request(ctx context.Context, to part, verb string, effect func() error) error {
	c := a.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.intercept != nil {
		if err := c.intercept(a.m, to, verb); err != nil {
			return err
		}
	}
	if c.spins() {
		c.killAgent(a.m)
	}
	switch {
	case a.m.agent != a || c.dead || ctx.Err() != nil:
		return errDead
	case (to == apiServer || to == leases) && a.away():
		return errFault
	}
	// Nearly all calls are reads, and a crash in one is like a crash in the next.
	reads := verb == "get" || verb == "list" || verb == "watch"
	fault, crash := c.chance(c.Faults), c.chance(c.Crashes) && (!reads || c.chance(0.02))
	if !fault && !crash {
		return effect()
	}
	if c.chance(0.5) {
		_ = effect()
	}
	switch {
	case crash:
		c.say("the agent of %s crashes in a call to %s %s", a.m.name, verb, to)
		c.reach("crash")
		a.m.crashed = true
		c.killAgent(a.m)
		c.soon(c.upTo(5*time.Second), func() { c.startAgent(a.m) })
		return errDead
	case c.chance(0.1):
		return errors.Join(errFault, c.hang(ctx, kube.HedgeAfter))
	}
	return pick[error](c, errFault, apierrors.NewInternalError(errFault))
}

func (a *nodeAgent) peek(look func()) (time.Duration, bool) {
	a.c.mu.Lock()
	defer a.c.mu.Unlock()
	look()
	return a.c.WatchLag, a.away()
}

// plan is what the agent thinks that it is doing. The rules take only the action and the request's ID from it.
func (a *nodeAgent) plan() departure.Plan {
	if record := a.Status().Record; record != nil {
		return record.Plan
	}
	return departure.Plan{}
}

func (*nodeAgent) Promised(*corev1.Pod) time.Time { return time.Time{} }

func (a *nodeAgent) Name(ctx context.Context) (string, error) {
	return "pool", a.request(ctx, awsAPI, "get", nothing)
}

func (a *nodeAgent) Replace(ctx context.Context) error { return a.goDown(ctx, awsAPI, a.c.replace) }

func (a *nodeAgent) goDown(ctx context.Context, through part, how func(*machine)) error {
	c, m := a.c, a.m
	return a.request(ctx, through, "take down", func() error {
		if c.require(m.isOut(), "%s is taken down without a drain", m.name); m.isOut() && m.outing.down.IsZero() {
			c.checkMayGoDown(m, a.plan())
			c.soon(5*time.Second, func() { how(m) })
		}
		return nil
	})
}

type nodeHost struct{ *nodeAgent }

func (nodeHost) Inhibitors(context.Context) (string, error) { return "", nil }

func (h nodeHost) CanReboot(ctx context.Context) error { return h.request(ctx, dbus, "get", nothing) }
func (h nodeHost) Reboot(ctx context.Context) error    { return h.goDown(ctx, dbus, h.c.reboot) }

func (nodeHost) RunBeforeStop(context.Context) error             { return errors.ErrUnsupported }
func (nodeHost) ArmRestart(context.Context, time.Duration) error { return errors.ErrUnsupported }
func (nodeHost) StopKubelet(context.Context) error               { return errors.ErrUnsupported }
func (nodeHost) StartKubelet(context.Context) error              { return errors.ErrUnsupported }

type nodeReporter struct{ *nodeAgent }

func (nodeReporter) Event(string, string, string)                                  {}
func (nodeReporter) Noticed(departure.Notice)                                      {}
func (nodeReporter) Decided(_, _ departure.State, _ time.Time)                     {}
func (nodeReporter) Started(*departure.Record)                                     {}
func (nodeReporter) StepEnded(departure.Step, departure.StepResult, time.Duration) {}
func (nodeReporter) PodSignalled(eviction.Signal)                                  {}
func (nodeReporter) SurgeEnded(*corev1.Pod, surge.Outcome, time.Duration, string)  {}
func (nodeReporter) Flush(ctx context.Context)                                     { wake.Sleep(ctx, time.Second) }

func (r nodeReporter) Finished(record *departure.Record) {
	r.peek(func() {
		r.c.say("%s: outcome %s: %s", r.m.name, record.Progress.Outcome, record.Progress.Reason)
		r.c.reach(string(record.Progress.Outcome))
		if record.Progress.Outcome == departure.GaveUp && r.m.agent == r.nodeAgent {
			r.c.noteGiveUp(r.m, record)
		}
	})
}
