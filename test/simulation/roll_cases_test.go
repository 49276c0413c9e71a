package simulation

import (
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestWhichMachinesMayGo(t *testing.T) { runCases(t, rollCases) }

var rollCases = map[string]clusterCase{
	"healthy reboots":      {app: set(nil, 0, 1, 2), adjust: healthy, do: reboots, down: 3, moved: 3},
	"healthy replacements": {app: web(settles, 0, 1, 2), adjust: healthy, do: replaces, down: 3, moved: 3},
	"one pod on each node": {app: web(apart, 0, 1, 2), adjust: func(c *cluster) { c.Healthy, c.SurgeTimeout = true, 2*time.Minute },
		do: sentinels, down: 3, moved: 3},
	"local volumes, rebooted": {app: set(onLocalDisks, 0, 1, 2), adjust: healthy, do: reboots, down: 3, moved: 3},
	"local volumes, replaced": {app: set(onLocalDisks, 0, 1, 2), do: replaces},
	"a bad image in each zone": {
		app: set(func(s *appSpec) { s.Volume, s.Spoiled = zonal, onFreshNodes }, 0, 1, 2), do: replaces, down: 1, moved: 1,
	},
	"members die on a new boot":  {app: set(diesOnNewBoots, 0, 1, 2), do: reboots, down: 1, moved: 1},
	"the only member dies":       {app: set(diesOnNewBoots, 0), do: rollsFirst(departure.Reboot, false), down: 1, moved: 1},
	"a daemon dies, by reboots":  {app: web(nil), adjust: badDaemon, do: reboots, down: 1},
	"a daemon dies, on new ones": {app: web(nil), adjust: badDaemon, do: replaces, down: 1},
	"a daemon dies, by sentinel": {app: web(nil), adjust: badDaemon, do: sentinels, down: 1},
	"no machine comes back":      {app: web(nil), adjust: func(c *cluster) { c.NeverReturns = true }, do: reboots, down: 1},
	"no machine follows":         {app: web(nil), adjust: func(c *cluster) { c.NeverReturns = true }, do: replaces, down: 1},
	"a moved pod crashes":        {app: set(crashes, 0), do: rollsFirst(departure.Replace, false), moved: 1},
	"a moved pod is still short": {app: set(func(s *appSpec) { s.MinReady = 2 * time.Minute }, 0),
		do: rollsFirst(departure.Reboot, false), moved: 1},
	"a roll that gives up": {app: set(crashes, 0), moved: 1, do: func(c *cluster) {
		c.stopAgent(c.machines[1], 20*time.Second)
		c.startRoll(departure.Reboot, departure.Options{}, c.machines[:2]...)
	}},
	"a sentinel that gives up": {app: set(crashes, 0), adjust: oneAtATime, moved: 1, do: func(c *cluster) {
		c.stopAgent(c.machines[1], 20*time.Second)
		c.stopAgent(c.machines[2], 20*time.Second)
		sentinels(c)
	}},
	"downtime is checked afterwards": {app: set(crashes, 0), down: 1, moved: 1, do: func(c *cluster) {
		c.startRoll(departure.Reboot, departure.Options{AllowDowntime: true}, c.machines[0])
	}},
	"a replacement settles past the wait": {
		app: web(func(s *appSpec) { s.MinReady = 70 * time.Second }, 0, 1), do: rollsFirst(departure.Reboot, true), down: 1, moved: 1,
	},
	"pods that must share a node":    {app: web(inOneZone, 0, 0), do: rollsFirst(departure.Reboot, true), down: 1, moved: 2},
	"pods that must not":             {app: web(apart, 0, 0, 1, 2), do: rollsFirst(departure.Reboot, false), moved: 1},
	"a pod that no other node takes": {app: spec(operatorKind, inOneZone, 0), do: rollsFirst(departure.Replace, false), moved: 1},
	"a member dies while it settles": {app: set(both(onLocalDisks, func(s *appSpec) { s.StartsIn = 40 * time.Second }), 0), down: 1,
		moved: 1,
		do: func(c *cluster) {
			r := c.startRoll(departure.Reboot, departure.Options{Settle: departure.Duration(40 * time.Second)}, c.machines[0])
			c.soon(115*time.Second, func() { c.sicken(c.podsOf(c.apps[1])[0], never) })
			c.soon(6*time.Minute, func() { c.require(!r.succeeded, "the roll has succeeded") })
		}},
	"another drain had left the set short": {app: set(func(s *appSpec) { s.Replicas = 3 }, 0, 1, 2, 2), moved: 2, do: func(c *cluster) {
		c.drain(c.machines[0], 4*time.Minute)
		c.soon(3*time.Second, func() { c.startRoll(departure.Reboot, departure.Options{}, c.machines[1]) })
		c.soon(10*time.Second, func() { c.apps[1].Spoiled = newPods })
	}},
	"a Node is not Ready again": {app: web(nil), adjust: func(c *cluster) { c.ReadyAfter = readyTimeout + 30*time.Second }, do: reboots,
		down: 1},
	"a host does not reboot": {app: web(nil), adjust: func(c *cluster) { c.IgnoresReboot, c.apps = true, c.apps[1:] }, do: reboots,
		down: 1},
	"all ask for a slot at once": {app: web(nil), down: 3, do: func(c *cluster) {
		c.delay("create", time.Second)
		reboots(c)
	}, adjust: func(c *cluster) { c.Limit = 3 }},
	"a roll is halted during a drain": {app: set(crashes, 0), moved: 1,
		adjust: func(c *cluster) {
			c.addApp(appSpec{Name: "slow", Kind: operatorKind, Replicas: 1, StopsIn: 100 * time.Second, On: []int{1}})
		},
		do: func(c *cluster) { c.startRoll(departure.Reboot, departure.Options{RollLimit: 2}, c.machines[:2]...) },
	},
	"a slot expires in a roll":       {app: set(nil, 0), adjust: oneAtATime, do: losesItsSlot(replaces), moved: 1},
	"a slot expires before a reboot": {app: set(nil, 0), adjust: oneAtATime, do: losesItsSlot(sentinels), down: 2, moved: 1},
}

// losesItsSlot has the first node go first, and its agent stay away once that is empty.
func losesItsSlot(do func(*cluster)) func(*cluster) {
	return func(c *cluster) {
		c.stopAgent(c.machines[1], 20*time.Second)
		c.stopAgent(c.machines[2], 20*time.Second)
		c.machines[0].onEmpty = func() { c.stopAgent(c.machines[0], 150*time.Second) }
		do(c)
	}
}
