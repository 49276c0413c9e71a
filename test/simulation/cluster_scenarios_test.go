package simulation

import (
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// clusterScenario runs three nodes with a daemon, and no faults but the script's, under all the rules.
func clusterScenario(t *testing.T, script func(*cluster)) *cluster {
	t.Helper()
	plain := clusterSetting{Nodes: 3, Zones: 3, Limit: 2, Spare: 100}
	plain.WatchLag, plain.BootTime, plain.SurgeTimeout = 3*time.Second, 30*time.Second, time.Minute
	return simulateCluster(t, 1, func(*stage) clusterSetting { return plain }, func(c *cluster) {
		c.addApp(appSpec{Name: "cni", Kind: workload.DaemonSet})
		script(c)
	})
}

func TestATurnOutlastsADrainThatEndsAsItsPodIsEvicted(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.addApp(appSpec{Name: "db", Kind: workload.StatefulSet, Replicas: 3, On: []int{0, 1, 2}})
		// The first agent sees its request withdrawn before it sees the eviction.
		c.WatchLag = 6 * time.Second
		c.delay("evict", 2*time.Second)
		c.machines[0].onEmpty = func() { c.ask(c.machines[0], nil) }
		c.at(0, func() { c.drain(c.machines[0], time.Minute) })
		c.at(time.Second, func() { c.drain(c.machines[1], time.Minute) })
	})
}

func TestTwoSurgedPodsOfANodeDoNotCountOnEachOther(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		// The only replacement that has room is ready just before the wait ends.
		c.Spare = 0
		c.addApp(appSpec{Name: "web", Kind: workload.Deployment, Replicas: 2, MaxSurge: 1, StartsIn: 56 * time.Second, On: []int{0, 0}})
		c.at(0, func() {
			c.machines[1].room++
			c.drain(c.machines[0], 3*time.Minute)
		})
	})
}

func TestAnOperatorWantsThePodThatItHasYetToCreateAgain(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		a := c.addApp(appSpec{Name: "db", Kind: operatorKind, Replicas: 3, StopsIn: 10 * time.Second, On: []int{0, 0, 1}})
		c.at(0, func() { c.sicken(c.podsOn(c.machines[0])[1], never) })
		c.at(10*time.Second, func() { c.drain(c.machines[0], 2*time.Minute) })
		c.at(3*time.Minute, func() { c.require(c.serving(a) == 3, "the drain has not moved both pods") })
	})
}

func TestALeaderIsNoSinglePodWhileItsStandbyIsEvicted(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.WatchLag = 0
		c.addApp(appSpec{Name: "db", Kind: operatorKind, Replicas: 2, Probe: leaderOnly, StopsIn: 10 * time.Second, On: []int{0, 1}})
		leader := func() *machine { return c.machine(c.podsOf(c.apps[1])[0].Spec.NodeName) }
		c.at(0, func() { c.drain(leader(), 3*time.Minute) })
		c.at(500*time.Millisecond, func() { c.drain(c.machine(c.podsOf(c.apps[1])[1].Spec.NodeName), 3*time.Minute) })
	})
}

func TestARetryOnAnEmptiedNodeKeepsItsTurn(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.addApp(appSpec{Name: "db", Kind: workload.StatefulSet, Replicas: 2, Probe: wholeSet, Spoiled: newPods, On: []int{0, 1, 2}})
		c.at(0, func() { c.startRoll(departure.Reboot, departure.Options{}, c.machines[0]) })
		c.at(2*time.Minute, func() { c.startRoll(departure.Reboot, departure.Options{}, c.machines[0]) })
		c.at(4*time.Minute, func() { c.drain(c.machines[1], 3*time.Minute) })
	})
}

func TestAPodThatTurnsUnreadyReadsTheTurnAgain(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.Spare, c.WatchLag = 0, 0
		c.addApp(web(both(probesWholeSet, twoMayBeDown), 0, 1, 2))
		// The second node has read that there is no turn, and its own request for it is slow.
		c.intercept = func(m *machine, to part, verb string) error {
			if m == c.machines[1] && m.isOut() && to == leases && verb == "create" {
				return c.hang(c.ctx, 5*time.Second)
			}
			return nil
		}
		c.at(0, func() { c.drain(c.machines[1], 3*time.Minute) })
		c.at(time.Second, func() { c.drain(c.machines[0], 3*time.Minute) })
	})
}

func TestAnOperatorWantsThePodThatAnotherToolHasJustEvicted(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		a := c.addApp(appSpec{Name: "db", Kind: operatorKind, Replicas: 3, StopsIn: 20 * time.Second, On: []int{0, 1, 2}})
		c.at(0, func() { c.startEvictor(c.machines[0], false, 5*time.Second, 3*time.Minute) })
		c.at(10*time.Second, func() { c.drain(c.machines[1], 2*time.Minute) })
		c.at(2*time.Minute, func() {
			c.require(c.serving(a) == 3 && len(c.podsOn(c.machines[1])) == 1, "the drain has not moved its pod")
		})
	})
}

// The set is never whole for long, since the second node evicts a pod as soon as the last one is back.
func TestANodeIsNotBlamedForThePodsThatALaterDrainMoves(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.Healthy = true
		c.addApp(appSpec{Name: "db", Kind: workload.StatefulSet, Replicas: 9, StartsIn: 25 * time.Second, On: []int{0, 1, 1, 1, 1, 1, 1, 1, 1}})
		c.at(0, func() {
			c.startRoll(departure.Reboot, departure.Options{Settle: departure.Duration(20 * time.Second)}, c.machines[0])
		})
		c.machines[0].onEmpty = func() { c.soon(40*time.Second, func() { c.drain(c.machines[1], 6*time.Minute) }) }
	})
}

func TestAnUnrelatedDrainDoesNotPutOffAHaltForGood(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.SurgeTimeout = 20 * time.Minute
		a := c.addApp(appSpec{Name: "web", Kind: workload.Deployment, Replicas: 1, MaxSurge: 1, On: []int{0}})
		c.addApp(appSpec{Name: "stuck", Kind: workload.Deployment, Replicas: 1, MaxSurge: 1, Spoiled: newPods, On: []int{1}})
		var r *roll
		c.at(0, func() { r = c.startRoll(departure.Reboot, departure.Options{}, c.machines[0]) })
		c.at(0, func() { c.drain(c.machines[1], 10*time.Minute) })
		c.at(50*time.Second, func() {
			a.Spoiled, a.disturbed = newPods, time.Now()
			c.deletePod(c.podsOf(a)[0])
		})
		c.at(8*time.Minute, func() { c.require(r.ended && !r.succeeded, "the roll has not halted") })
	})
}

// The first node counts two available pods at its start, and three when its turn comes.
func TestANodeStoresWhatItHasToWaitForBeforeItEvicts(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.Healthy, c.WatchLag = true, 0
		c.addApp(appSpec{Name: "db", Kind: workload.StatefulSet, Replicas: 3, StartsIn: 30 * time.Second, On: []int{0, 1, 2}})
		m := c.machines[0]
		m.onEmpty = func() {
			c.killAgent(m)
			c.soon(time.Second, func() { c.startAgent(m) })
		}
		c.at(0, func() { c.drain(c.machines[1], 3*time.Minute) })
		c.at(5*time.Second, func() { c.startRoll(departure.Reboot, departure.Options{}, m) })
	})
}

// The second node moves on the very pods that the first has moved, so that there are never more new pods than before.
func TestANodeWaitsWhileAnotherMovesItsSuccessors(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.Healthy, c.WatchLag = true, 0
		c.addApp(appSpec{Name: "db", Kind: workload.StatefulSet, Replicas: 4, StartsIn: 25 * time.Second, On: []int{0, 0, 0, 0}})
		c.at(0, func() {
			c.machines[2].room = 0
			c.startRoll(departure.Reboot, departure.Options{}, c.machines[0])
		})
		c.at(85*time.Second, func() {
			c.machines[2].room = 100
			c.drain(c.machines[1], 4*time.Minute)
		})
	})
}

// No pod is ready unless all run, so the first node never sees one that has come back.
func TestANodeWaitsWhileAnotherMovesASetThatIsReadyOnlyAsAWhole(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.Healthy, c.WatchLag = true, 0
		c.addApp(appSpec{Name: "db", Kind: workload.StatefulSet, Replicas: 5, StartsIn: 25 * time.Second, Probe: wholeSet, On: []int{0, 1, 1, 1, 1}})
		c.at(0, func() { c.startRoll(departure.Reboot, departure.Options{}, c.machines[0]) })
		c.at(5*time.Second, func() { c.drain(c.machines[1], 6*time.Minute) })
	})
}

// Each node has a pod that repels its siblings. The one that is to be replaced finds the set short, by the first reboot's doing.
func TestASurgeDoesNotTakeThePlaceThatARebootedNodeHasKept(t *testing.T) {
	clusterScenario(t, func(c *cluster) {
		c.BootTime = 40 * time.Second
		c.addApp(web(apart, 0, 1, 2))
		c.at(0, func() { c.startRoll(departure.Reboot, departure.Options{}, c.machines[0], c.machines[1]) })
		c.at(80*time.Second, func() { c.startRoll(departure.Replace, departure.Options{}, c.machines[2]) })
	})
}
