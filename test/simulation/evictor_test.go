package simulation

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/webhook"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// otherTaint is how a tool that does not cordon marks a node.
const otherTaint = "karpenter.sh/disrupted"

// evictor is another tool's drain of one machine. Its evictions pass the real webhook's check.
type evictor struct {
	c     *cluster
	m     *machine
	holds *webhook.Holds
	// taints is set if it does not cordon. It tries each pod that often, and takes its mark back at ends.
	taints bool
	every  time.Duration
	ends   time.Time
}

func (c *cluster) startEvictor(m *machine, taints bool, every, lasts time.Duration) {
	e := &evictor{c: c, m: m, taints: taints, every: every, ends: time.Now().Add(lasts)}
	e.holds = &webhook.Holds{API: client{e, &c.db}, Longest: c.SurgeTimeout}
	c.say("another tool drains %s for %s", m.name, lasts)
	e.mark(true)
	c.soon(lasts, func() { e.mark(false) })
	for _, p := range c.podsOn(m) {
		if c.processes[p.UID].app.Kind != workload.DaemonSet {
			c.agents.Go(func() { e.keepEvicting(p) })
		}
	}
}

func (e *evictor) mark(on bool) {
	e.c.db.nodes.edit(e.m.name, func(n *corev1.Node) {
		if !e.c.NoSurge {
			n.Annotations[departure.ReportAnnotation] = `{"version":1,"takesStamps":true}`
		}
		if !e.taints {
			n.Spec.Unschedulable = on
		} else if n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isOtherTaint); on {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: otherTaint, Effect: corev1.TaintEffectNoSchedule})
		}
	})
	e.c.touch()
}

func isOtherTaint(t corev1.Taint) bool { return t.Key == otherTaint }

// request is a call of the webhook.
func (e *evictor) request(_ context.Context, _ part, _ string, effect func() error) error {
	c := e.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dead || time.Now().Before(c.outageUntil) || c.chance(c.Faults) {
		return errFault
	}
	return effect()
}

func (e *evictor) peek(look func()) (time.Duration, bool) {
	e.c.mu.Lock()
	defer e.c.mu.Unlock()
	look()
	return 0, false
}

func (e *evictor) keepEvicting(target *corev1.Pod) {
	c, began := e.c, time.Now()
	var heldSince time.Time
	for gone := false; !gone && time.Now().Before(e.ends); gone = gone || !wake.Sleep(c.ctx, e.every) {
		why, _ := e.holds.Check(c.ctx, namespace, target.Name, "tool", metav1.NewPreconditionDeleteOptions(string(target.UID))) // it fails open
		e.peek(func() {
			p, err := c.db.pods.find(target.Name, target.UID, "")
			switch gone = c.dead || err != nil || !isActive(p); {
			case gone, time.Now().Before(c.outageUntil):
			case why != "":
				c.reach("put off")
				if heldSince.IsZero() || e.every > c.SurgeTimeout { // a tool that is so slow meets a renewed stamp
					heldSince = time.Now()
				}
				c.require(time.Since(heldSince) <= c.SurgeTimeout, "other drains: %s has been held for %s", p.Name, time.Since(heldSince))
			case c.budgetLets(p):
				e.evict(p, began)
			default:
				heldSince = time.Time{}
			}
		})
	}
}

// evict holds the agent to its promise, where nothing but time can excuse it.
func (e *evictor) evict(p *corev1.Pod, began time.Time) {
	c, a := e.c, e.c.processes[p.UID].app
	c.say("pod %s is evicted by another tool", p.Name)
	c.reach("evicted by another tool")
	calm := c.Faults == 0 && c.Crashes == 0 && c.outageFrom.IsZero() && e.m.cutOffFrom.IsZero()
	plain := c.canSurge(a) && !a.meddled && !a.Quota && showsReady(p) && a.Probe != wholeSet
	if calm && plain && c.serving(a) <= a.Replicas {
		c.require(time.Since(began) > c.SurgeTimeout-5*time.Second, "other drains: %s is evicted before its wait is over", p.Name)
	}
	a.disturbed = time.Now()
	c.db.pods.edit(p.Name, func(p *corev1.Pod) { setCondition(p, corev1.DisruptionTarget, true) })
	c.deletePod(p)
}

func isStamped(p *corev1.Pod) bool { return p.Annotations[departure.StampAnnotation] != "" }

// otherDrains has other tools drain up to two nodes, and sometimes the agent a third.
func (c *cluster) otherDrains() {
	for _, m := range c.machines[1:pick(c, 2, 3)] {
		c.soon(pick(c, 0, c.upTo(20*time.Second)), func() {
			c.startEvictor(m, c.chance(0.5), pick(c, time.Second, 5*time.Second, 20*time.Second), pick(c, c.upTo(30*time.Second), 6*time.Minute))
		})
	}
	if !c.Healthy && c.chance(0.3) {
		c.drain(c.machines[0], 3*time.Minute)
	}
}

func TestAnotherToolsDrain(t *testing.T) {
	for name, test := range map[string]struct {
		app          appSpec
		adjust       func(*cluster)
		every, lasts time.Duration
		// moved is whether the node is empty in the end, and short whether the app ever lacked a pod.
		moved, short bool
	}{
		"surges":                        {web(nil, 0, 0), healthy, 5 * time.Second, time.Minute, true, false},
		"needs only one try":            {web(nil, 0), healthy, time.Hour, time.Minute, true, false},
		"waits for minReadySeconds":     {web(settles, 0), healthy, time.Second, time.Minute, true, false},
		"ends with no room":             {web(nil, 0), full, 20 * time.Second, 90 * time.Second, true, true},
		"ends with a crash":             {web(crashes, 0), patient, 5 * time.Second, 200 * time.Second, true, true},
		"is undone":                     {web(nil, 0), full, 5 * time.Second, 20 * time.Second, false, false},
		"is not the agent's to finish":  {web(nil, 0), full, time.Hour, 5 * time.Minute, false, false},
		"ends for a tool that is slow":  {web(nil, 0), full, 4 * time.Minute, 9 * time.Minute, true, true},
		"does not wait for other kinds": {set(nil, 0), healthy, time.Hour, time.Minute, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, func(c *cluster) {
				test.adjust(c)
				a := c.addApp(test.app)
				c.at(0, func() {
					began := time.Now()
					c.startEvictor(c.machines[0], false, test.every, test.lasts)
					c.soon(test.lasts-time.Second, func() {
						moved, short := c.isEmptied(c.machines[0]), most(a.since(began), func(s sample) int { return s.short }) > 0
						c.require(moved == test.moved && short == test.short, "the node is empty: %t; the app was short: %t", moved, short)
					})
				})
			})
		})
	}
}
