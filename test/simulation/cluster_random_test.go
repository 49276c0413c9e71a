package simulation

import (
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

func randomSetting(s *stage) clusterSetting {
	setting := clusterSetting{
		Nodes: pick(s, 3, 3, 4), Zones: pick(s, 1, 3), Limit: pick(s, 1, 2, 2, 3), Spare: 100, Healthy: s.chance(0.3),
		WatchLag: pick(s, 0, 300*time.Millisecond, 3*time.Second), BootTime: pick(s, 30*time.Second, 70*time.Second),
		SurgeTimeout: pick(s, time.Minute, time.Minute, 2*time.Minute), ReadyAfter: pick(s, 0, 0, 20*time.Second),
		Faults: pick(s, 0, 0, 0.03), Crashes: pick(s, 0, 0, 0.03), NoSurge: s.chance(0.1),
	}
	// A pod needs a node that is not cordoned.
	setting.Limit = min(setting.Limit, setting.Nodes-1)
	if !setting.Healthy {
		setting.Spare, setting.NeverReturns, setting.NoAgent = pick(s, 100, 100, 1, 0), s.chance(0.05), s.chance(0.05)
	}
	return setting
}

// populate adds random workloads, reasons to drain, and trouble.
func (c *cluster) populate() {
	daemons := appSpec{Name: "cni", Kind: workload.DaemonSet}
	// The agent is a daemon too.
	if c.NoAgent || !c.Healthy && c.chance(0.1) {
		daemons.Spoiled = onFreshNodes
	}
	c.addApp(daemons)
	for i := range pick(c, 1, 2, 2, 3) {
		spec := c.randomApp(fmt.Sprint("app", i))
		if !c.Healthy {
			c.addDifficulty(&spec)
		}
		if a := c.addApp(spec); c.chance(0.25) {
			c.at(c.upTo(2*time.Minute), func() { c.disturb(a) })
		}
	}
	c.at(0, pick(c, c.oneRoll, c.oneRoll, c.twoRolls, c.sentinels, c.drains, c.otherDrains, c.otherDrains))
	if c.chance(0.2) {
		c.at(c.upTo(2*time.Minute), func() { c.outage(pick(c, 5*time.Second, 23*time.Second)) })
	}
	if !c.Healthy && c.chance(0.25) {
		c.at(0, c.loseAnAgent)
	}
}

// randomApp returns one that any roll can move.
func (c *cluster) randomApp(name string) appSpec {
	spec := appSpec{
		Name: name, Replicas: pick(c, 1, 2, 3, 3, 4), Budget: pick(c, 0, 0, 0, 1),
		Kind:     pick(c, workload.Deployment, workload.Deployment, workload.StatefulSet, workload.StatefulSet, operatorKind, rolloutKind),
		StartsIn: pick(c, 3*time.Second, 10*time.Second), StopsIn: pick(c, 0, 2*time.Second, 10*time.Second),
	}
	if spec.Kind == workload.Deployment {
		spec.MaxSurge, spec.MaxUnavailable = pick(c, 1, 1, 1, 1, 0), pick(c, 0, 0, 1, 2)
	}
	switch {
	case spec.Kind != rolloutKind && c.chance(0.2):
		spec.Probe = wholeSet
	case spec.Kind != operatorKind && spec.Budget == 0:
		spec.MinReady, spec.Ordered = pick(c, 0, 0, 8*time.Second), c.chance(0.5)
	}
	return spec
}

func (c *cluster) addDifficulty(spec *appSpec) {
	if c.chance(0.35) {
		spec.Spoiled, spec.Silent = pick(c, newPods, onFreshNodes), c.chance(0.4)
	}
	if spec.Kind == workload.StatefulSet {
		spec.Volume = pick(c, "", "", zonal, local)
	}
	switch c.IntN(10) {
	case 0, 1:
		spec.Apart, spec.Replicas = true, c.Nodes
	case 2:
		spec.Zone = "zone-0"
	case 3:
		spec.Quota = spec.Kind == workload.Deployment
	case 4:
		spec.Probe, spec.Ordered, spec.Replicas = leaderOnly, false, pick(c, 1, 2)
	}
}

// disturb is an autoscaler, a rollout, or a pod that flaps.
func (c *cluster) disturb(a *app) {
	switch what, pods := pick(c, "scale", "template", "flap"), c.podsOf(a); {
	case what == "scale" && a.Kind != operatorKind:
		c.scale(a, pick(c, a.Replicas+1, max(a.Replicas-1, 1)))
	case what == "template" && a.Kind == workload.Deployment && a.MaxSurge > 0 && !a.Quota:
		c.rollOut(a)
	case len(pods) > 0 && c.Healthy:
		c.sicken(pick(c, pods...), 15*time.Second)
	case len(pods) > 0:
		c.sicken(pick(c, pods...), pick(c, 15*time.Second, never))
	}
}

func (c *cluster) randomRoll(machines ...*machine) {
	options := departure.Options{RollLimit: pick(c, 1, 1, 2), AllowDowntime: c.chance(0.1)}
	options.Settle = departure.Duration(pick(c, 0, 0, 0, 20*time.Second))
	c.startRoll(pick(c, departure.Reboot, departure.Replace), options, machines...).retries = pick(c, 0, 1)
}

func (c *cluster) oneRoll() { c.randomRoll() }

func (c *cluster) twoRolls() {
	c.randomRoll(c.machines[:2]...)
	c.soon(pick(c, 0, c.upTo(time.Minute)), func() { c.randomRoll(c.machines[2:c.Nodes]...) })
}

func (c *cluster) sentinels() {
	if c.Healthy {
		c.wantReboots(30 * time.Minute)
	} else {
		c.wantReboots(12 * time.Minute)
	}
}

// drains asks two nodes at once, and the first of them again.
func (c *cluster) drains() {
	for _, m := range c.machines[:2] {
		c.drain(m, 5*time.Second+c.upTo(4*time.Minute))
	}
	c.soon(5*time.Minute, func() { c.drain(c.machines[0], 3*time.Minute) })
}

// loseAnAgent keeps an agent away for longer than its slot lasts, from some moment or from its last eviction on.
func (c *cluster) loseAnAgent() {
	lose, m := pick(c, c.cutOff, c.stopAgent), pick(c, c.machines...)
	if c.chance(0.5) {
		m.onEmpty = func() { lose(m, 150*time.Second) }
	} else {
		c.soon(c.upTo(time.Minute), func() { lose(m, 150*time.Second) })
	}
}
