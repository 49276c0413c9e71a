package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// A case is one workload and one thing that is done to the cluster. The rules catch what goes too far, and the counts what stops too soon.
type clusterCase struct {
	app    appSpec
	adjust func(*cluster)
	do     func(*cluster)
	// down is how many machines go down, and moved how many of the app's first pods are gone in the end.
	down, moved int
}

func rolls(action departure.Action, options departure.Options) func(*cluster) {
	return func(c *cluster) { c.startRoll(action, options) }
}

// rollsFirst rolls only the first node, and requires that result.
func rollsFirst(action departure.Action, succeeds bool) func(*cluster) {
	return func(c *cluster) {
		r := c.startRoll(action, departure.Options{}, c.machines[0])
		c.soon(6*time.Minute, func() { c.require(r.ended && r.succeeded == succeeds, "the roll's success is %t", r.succeeded) })
	}
}

var (
	reboots   = rolls(departure.Reboot, departure.Options{})
	replaces  = rolls(departure.Replace, departure.Options{})
	sentinels = func(c *cluster) { c.wantReboots(7 * time.Minute) }
)

func drainsFirst(nodes int) func(*cluster) {
	return func(c *cluster) {
		for _, m := range c.machines[:nodes] {
			c.drain(m, 4*time.Minute)
		}
	}
}

func twice(first func(*cluster)) func(*cluster) {
	return func(c *cluster) {
		first(c)
		c.soon(5*time.Minute, func() { first(c) })
	}
}

func healthy(c *cluster)    { c.Healthy = true }
func full(c *cluster)       { c.Spare = 0 }
func oneAtATime(c *cluster) { c.Limit = 1 }

func badDaemon(c *cluster) { c.Limit, c.apps[0].Spoiled = 1, onFreshNodes }

func spec(kind string, change func(*appSpec), on ...int) appSpec {
	s := appSpec{Name: "app", Kind: kind, Replicas: len(on), On: on, MaxSurge: 1, StopsIn: 2 * time.Second}
	if change != nil {
		change(&s)
	}
	return s
}

func set(change func(*appSpec), on ...int) appSpec { return spec(workload.StatefulSet, change, on...) }
func web(change func(*appSpec), on ...int) appSpec { return spec(workload.Deployment, change, on...) }

func crashes(s *appSpec)        { s.Spoiled = newPods }
func neverReady(s *appSpec)     { s.Spoiled, s.Silent = newPods, true }
func oneMayBeDown(s *appSpec)   { s.MaxUnavailable = 1 }
func probesWholeSet(s *appSpec) { s.Probe = wholeSet }
func diesOnNewBoots(s *appSpec) { s.Volume, s.Spoiled = local, onFreshNodes }
func settles(s *appSpec)        { s.MinReady = 20 * time.Second }

func both(a, b func(*appSpec)) func(*appSpec) { return func(s *appSpec) { a(s); b(s) } }

var evictionCases = map[string]clusterCase{
	"failing replacements":         {app: web(both(crashes, oneMayBeDown), 0, 0, 1, 2), do: drainsFirst(1)},
	"replacements that are slow":   {app: web(func(s *appSpec) { s.MaxUnavailable, s.StartsIn = 1, 100*time.Second }, 0, 1), do: drainsFirst(1)},
	"replacements that settle":     {app: web(func(s *appSpec) { s.MinReady = 70 * time.Second }, 0, 1), do: drainsFirst(1), moved: 1},
	"no room, and none may go":     {app: web(nil, 0, 1, 2), adjust: full, do: drainsFirst(1)},
	"no room, and one may go":      {app: web(oneMayBeDown, 0, 0, 1), adjust: full, do: drainsFirst(1), moved: 1},
	"never ready, on two nodes":    {app: web(both(neverReady, oneMayBeDown), 0, 1, 2), do: drainsFirst(2), moved: 1},
	"never ready, and tried again": {app: web(both(neverReady, oneMayBeDown), 0, 0, 1), do: twice(drainsFirst(1)), moved: 1},
	"never ready, and two may go":  {app: web(both(neverReady, func(s *appSpec) { s.MaxUnavailable = 2 }), 0, 0, 1), do: drainsFirst(1), moved: 1},
	"a last pod under a budget":    {app: web(both(neverReady, func(s *appSpec) { s.Budget = 1 }), 0), do: drainsFirst(1)},
	"a leader with a lock":         {app: web(func(s *appSpec) { s.Probe, s.MaxUnavailable = leaderOnly, 1 }, 0), do: drainsFirst(1), moved: 1},
	"a Deployment's shared probe": {
		app: web(func(s *appSpec) { s.Probe, s.MaxUnavailable, s.Quota, s.StopsIn = wholeSet, 1, true, 9*time.Second }, 0, 1, 2),
		do: func(c *cluster) {
			c.drain(c.machines[0], 4*time.Minute)
			c.soon(surgeWait+3*time.Second, func() { c.drain(c.machines[1], 3*time.Minute) })
		}, moved: 2,
	},
	"no place, and no reboot":        {app: web(func(s *appSpec) { s.Apart = true }, 0, 1, 2), do: drainsFirst(1)},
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
		c.refuses = func(to part, verb string) bool { return to == apiServer && verb == "watch" && c.machines[0].isOut() }
		c.drain(c.machines[0], 4*time.Minute)
	}},
	"a turn that cannot be read": {app: set(probesWholeSet, 0, 1, 2), moved: 1, do: func(c *cluster) {
		c.apps[1].Spoiled = newPods
		lateSecondDrain(c)
		c.soon(20*time.Second, func() { c.refuses = func(to part, verb string) bool { return to == leases && verb == "get" } })
	}},
}

func lateSecondDrain(c *cluster) {
	c.drain(c.machines[0], 4*time.Minute)
	c.soon(30*time.Second, func() { c.drain(c.machines[1], 3*time.Minute) })
}

var rollCases = map[string]clusterCase{
	"healthy reboots":         {app: set(nil, 0, 1, 2), adjust: healthy, do: reboots, down: 3, moved: 3},
	"healthy replacements":    {app: web(settles, 0, 1, 2), adjust: healthy, do: replaces, down: 3, moved: 3},
	"one pod on each node":    {app: web(func(s *appSpec) { s.Apart = true }, 0, 1, 2), adjust: healthy, do: sentinelsInPairs, down: 3, moved: 3},
	"local volumes, rebooted": {app: set(func(s *appSpec) { s.Volume = local }, 0, 1, 2), adjust: healthy, do: reboots, down: 3, moved: 3},
	"local volumes, replaced": {app: set(func(s *appSpec) { s.Volume = local }, 0, 1, 2), do: replaces},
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
	"a moved pod is still short": {app: set(func(s *appSpec) { s.MinReady = 2 * time.Minute }, 0), do: rollsFirst(departure.Reboot, false), moved: 1},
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
	"a slot expires in a roll":       {app: set(nil, 0), adjust: oneAtATime, do: losesItsSlot(replaces), moved: 1},
	"a slot expires before a reboot": {app: set(nil, 0), adjust: oneAtATime, do: losesItsSlot(sentinels), down: 2, moved: 1},
}

func sentinelsInPairs(c *cluster) { c.wantReboots(20 * time.Minute) }

// losesItsSlot has the first node go first, and its agent stay away once that is empty.
func losesItsSlot(do func(*cluster)) func(*cluster) {
	return func(c *cluster) {
		c.stopAgent(c.machines[1], 20*time.Second)
		c.stopAgent(c.machines[2], 20*time.Second)
		c.machines[0].onEmpty = func() { c.stopAgent(c.machines[0], 150*time.Second) }
		do(c)
	}
}

func TestWhichPodsMayGo(t *testing.T)     { runCases(t, evictionCases) }
func TestWhichMachinesMayGo(t *testing.T) { runCases(t, rollCases) }

func runCases(t *testing.T, cases map[string]clusterCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			var first []*process
			c := clusterScenario(t, func(c *cluster) {
				a := c.addApp(test.app)
				if test.adjust != nil {
					test.adjust(c)
				}
				c.at(0, func() {
					for _, p := range c.podsOf(a) {
						first = append(first, c.processes[p.UID])
					}
					test.do(c)
				})
			})
			down := len(slices.DeleteFunc(c.outings, func(o *outing) bool { return o.down.IsZero() }))
			moved := len(slices.DeleteFunc(first, func(p *process) bool { return p.goneAt.IsZero() }))
			if !t.Failed() && (down != test.down || moved != test.moved) {
				t.Errorf("%d machines went down and %d pods moved, want %d and %d\n%s", down, moved, test.down, test.moved, c.lately())
			}
		})
	}
}
