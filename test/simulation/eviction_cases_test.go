package simulation

import (
	"slices"
	"testing"
	"time"
)

func TestWhichPodsMayGo(t *testing.T) { runCases(t, evictionCases) }

var evictionCases = map[string]clusterCase{
	"failing replacements": {app: web(both(crashes, oneMayBeDown), 0, 0, 1, 2), do: drainsFirst(1)},
	"replacements that are slow": {app: web(func(s *appSpec) { s.MaxUnavailable, s.StartsIn = 1, 100*time.Second }, 0, 1),
		do: drainsFirst(1)},
	"replacements that settle":     {app: web(func(s *appSpec) { s.MinReady = 70 * time.Second }, 0, 1), do: drainsFirst(1), moved: 1},
	"no room, and none may go":     {app: web(nil, 0, 1, 2), adjust: full, do: drainsFirst(1)},
	"no room, and one may go":      {app: web(oneMayBeDown, 0, 0, 1), adjust: full, do: drainsFirst(1), moved: 1},
	"never ready, on two nodes":    {app: web(both(neverReady, oneMayBeDown), 0, 1, 2), do: drainsFirst(2), moved: 1},
	"never ready, and tried again": {app: web(both(neverReady, oneMayBeDown), 0, 0, 1), do: twice(drainsFirst(1)), moved: 1},
	"never ready, and two may go":  {app: web(both(neverReady, twoMayBeDown), 0, 0, 1), do: drainsFirst(1), moved: 1},
	"a last pod under a budget":    {app: web(both(neverReady, func(s *appSpec) { s.Budget = 1 }), 0), do: drainsFirst(1)},
	"a leader with a lock": {app: web(func(s *appSpec) { s.Probe, s.MaxUnavailable = leaderOnly, 1 }, 0), do: drainsFirst(1),
		moved: 1},
	"a Deployment's shared probe": {
		app: web(func(s *appSpec) { s.Probe, s.MaxUnavailable, s.Quota, s.StopsIn = wholeSet, 1, true, 9*time.Second }, 0, 1, 2),
		do: func(c *cluster) {
			c.drain(c.machines[0], 4*time.Minute)
			c.soon(c.SurgeTimeout+3*time.Second, func() { c.drain(c.machines[1], 3*time.Minute) })
		}, moved: 2,
	},
	"no place, and no reboot":        {app: web(apart, 0, 1, 2), do: drainsFirst(1)},
	"a successor is never ready":     {app: set(neverReady, 0, 0, 0), do: twice(drainsFirst(1)), moved: 1},
	"a set's shared probe":           {app: set(probesWholeSet, 0, 1, 2), do: drainsFirst(2), moved: 2},
	"a shared probe, never back":     {app: set(both(probesWholeSet, crashes), 0, 1, 2), do: lateSecondDrain, moved: 1},
	"a set that settles":             {app: set(settles, 0, 0, 1), do: drainsFirst(2), moved: 3},
	"a standby that is never ready":  {app: set(func(s *appSpec) { s.Probe = leaderOnly }, 0, 1), do: drainsFirst(1)},
	"an operator's pods":             {app: spec(operatorKind, crashes, 0, 1, 2), do: lateSecondDrain, moved: 1},
	"a custom owner of a ReplicaSet": {app: spec(rolloutKind, crashes, 0, 0, 1), do: drainsFirst(2), moved: 1},
	"an outage at the first read": {app: set(crashes, 0, 0, 0), moved: 1, do: func(c *cluster) {
		c.drain(c.machines[0], 4*time.Minute)
		c.soon(c.WatchLag+time.Millisecond, func() { c.outage(23 * time.Second) })
	}},
	"a workload that cannot be read": {app: set(nil, 0, 0, 0), do: func(c *cluster) {
		c.refuse(func(m *machine, _ part, verb string) bool { return verb == "watch" && m.isOut() })
		c.drain(c.machines[0], 4*time.Minute)
	}},
	"an operator's pod is still stopping": {
		app: spec(operatorKind, func(s *appSpec) { s.StopsIn = 45 * time.Second }, 0, 1), do: lateSecondDrain, moved: 2,
	},
	"a turn does not lapse after its eviction": {
		app: web(both(neverReady, twoMayBeDown), 0, 0, 1), adjust: patient,
		do: func(c *cluster) { c.drain(c.machines[0], 7*time.Minute) }, moved: 1,
	},
	"a turn lapses before its eviction": {app: set(crashes, 0, 1, 2), adjust: patient, moved: 1, do: func(c *cluster) {
		c.WatchLag = 8 * time.Second
		c.refuse(func(m *machine, to part, verb string) bool {
			hasTurn := slices.ContainsFunc(c.db.leases.all(), isTurn)
			return m == c.machines[0] && hasTurn && (to == leases || verb == "evict" && !c.isEmptied(c.machines[1]))
		})
		c.drain(c.machines[0], 6*time.Minute)
		c.soon(5*time.Second, func() { c.drain(c.machines[1], 6*time.Minute) })
	}},
	"a closed budget ends the drain": {app: web(func(s *appSpec) { s.Budget = 1 }, 0, 1, 2), adjust: full, do: func(c *cluster) {
		c.sicken(c.podsOn(c.machines[2])[0], never)
		c.drain(c.machines[0], 4*time.Minute)
		c.soon(80*time.Second, func() { c.require(!c.machines[0].isOut(), "the drain has not given up") })
	}},
	"one replacement for two nodes": {app: web(nil, 0, 1, 2), adjust: full, moved: 1, do: func(c *cluster) {
		c.machines[2].room++
		c.drain(c.machines[0], 4*time.Minute)
		c.drain(c.machines[1], 30*time.Second)
	}},
	"a pod recovers as it is evicted": {app: web(crashes, 0, 1), do: func(c *cluster) {
		c.sicken(c.podsOn(c.machines[0])[0], 20*time.Second)
		c.delay("evict", 25*time.Second)
		c.drain(c.machines[0], 4*time.Minute)
	}},
	"a turn that cannot be read": {app: set(probesWholeSet, 0, 1, 2), moved: 1, do: func(c *cluster) {
		c.apps[1].Spoiled = newPods
		lateSecondDrain(c)
		c.soon(20*time.Second, func() { c.refuse(func(_ *machine, to part, verb string) bool { return to == leases && verb == "get" }) })
	}},
}

func lateSecondDrain(c *cluster) {
	c.drain(c.machines[0], 4*time.Minute)
	c.soon(30*time.Second, func() { c.drain(c.machines[1], 3*time.Minute) })
}
