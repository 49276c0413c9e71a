//go:build integration

package integration

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestRollHaltsWhenZonalMembersCrashOnTheNewImage(t *testing.T) {
	s := newScene(t)
	var volumes []*corev1.PersistentVolume
	for i := range 3 {
		zone := fmt.Sprint(s.namespace, "-zone-", i)
		s.node(fmt.Sprint(i), lab.NodeLabel(nodeGroupLabel, s.namespace), lab.NodeLabel(corev1.LabelTopologyZone, zone))
		volumes = append(volumes, lab.ZonalVolume(zone))
	}
	s.statefulSet("ledger", 3, volumes)
	p := newRollingPool(s, 0, shortSurge)
	p.image = []lab.NodeOption{lab.BadImage("ledger", lab.Crashing)}

	p.expectHalt("ledger", "--replace")
	s.expectAtLeast(2, "ledger", lab.PodRun.ReadyAt)
}

func TestRollHaltsWhenALocalMemberDoesNotSurviveTheReboot(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 3, shortSurge)
	s.statefulSet("ledger", 3, s.localVolumes())
	p.onDown = func(node *lab.Node) { node.SetStartHealth("ledger", lab.Unready) }

	p.expectHalt("ledger", "--reboot")
	s.expectAtLeast(2, "ledger", lab.PodRun.ReadyAt)
}

func TestRollRebootsLocalMembersInTurn(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2)
	s.statefulSet("ledger", 2, s.localVolumes(), lab.ReadyAfter(2*time.Second))

	p.finish(p.roll(p.selector(), "--reboot", "--yes"), 0, 2)
	s.expectAtLeast(1, "ledger", lab.PodRun.ReadyAt)
	if ready := countRuns(runsOn(s.nodes, "ledger"), lab.PodRun.Serving); ready != 2 {
		t.Errorf("the roll succeeded with %d of 2 members ready", ready)
	}
}

func TestRollHaltsWhenADaemonDoesNotReturn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		nodes  int
		action string
	}{
		"reboot":    {2, "--reboot"},
		"replace":   {2, "--replace"},
		"last node": {1, "--reboot"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, c.nodes)
			s.daemonSet("cni")
			p.image = []lab.NodeOption{lab.BadImage("cni", lab.NoImage)}
			p.onDown = func(node *lab.Node) { node.SetStartHealth("cni", lab.Crashing) }

			p.expectHalt("cni", c.action)
		})
	}
}

// No command follows this roll, so the agents make the check.
func TestRollDistrustsADaemonsStatusFromBeforeTheReboot(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2)
	s.daemonSet("cni")
	p.onDown = func(node *lab.Node) { node.HoldRestarts(true) }

	s.expect(0, []string{"roll", p.selector(), "--reboot", "--yes", "--wait=false"})
	p.until(1, "the first reboot", func() error { return lab.Want(len(p.away) == 1, "there is none") })
	p.stays(10*time.Second, 1)
	if out := fleetOut(s); len(out) > 1 || len(out) == 1 && out[0] != p.away[0].Name {
		t.Fatalf("the roll went on to %v", out)
	}

	p.away[0].HoldRestarts(false)
	p.until(2, "the second reboot", func() error { return lab.Want(p.reboots() == 2, "there is none") })
}

func TestRollRebootsAReplicaOnEveryNodeInTurn(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 3, shortSurge)
	s.deployment("web", 3, lab.OnePerNode())
	s.budget("web", 2)

	p.finish(p.roll(p.selector(), "--reboot", "--yes"), 0, 3)
	s.expectAtLeast(2, "web", lab.PodRun.ReadyAt)
	s.waitServing("web", 3)
}

func TestRollWithAllowDowntimeStillChecksOnceTheNodeIsBack(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2, shortSurge)
	s.deployment("shop", 2, lab.OnePerNode())
	p.onDown = func(node *lab.Node) { node.SetStartHealth("shop", lab.Crashing) }

	p.expectHalt("shop", "--reboot", "--allow-downtime")
}

func TestRollSettlesBeforeTheNextNode(t *testing.T) {
	const settle = 6 * time.Second
	s := newScene(t)
	p := newRollingPool(s, 2)
	s.daemonSet("cni")

	p.finish(p.roll(p.selector(), "--reboot", "--yes", "--settle="+settle.String()), 0, 2)
	back, next := p.away[0].Run("cni").Outages[0].To, p.away[1].Run("cni").Outages[0].From
	// A pod's status has whole seconds.
	if back.IsZero() || next.Sub(back) < settle-time.Second {
		t.Errorf("the first node's daemon was back at %v, and the second node was down at %v", back, next)
	}
}

func TestRollHaltsWhenADaemonFailsWhileItSettles(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2)
	s.daemonSet("cni")
	p.onDown = func(node *lab.Node) {
		s.meanwhile(100*time.Millisecond, func() {
			if outages := node.Run("cni").Outages; len(outages) > 0 && !outages[0].To.IsZero() && time.Since(outages[0].To) > 3*time.Second {
				node.SetHealth("cni", lab.Crashing)
			}
		})
	}

	p.expectHalt("cni", "--reboot", "--settle=10s")
}

func TestSentinelRebootWaitsForItsWorkloadsElsewhere(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 1, shortSurge)
	s.deployment("web", 2, lab.Annotation(surge.OptOutAnnotation, "false"))
	s.node("spare", lab.BadImage("web", lab.Crashing))

	p.requireReboot(0)
	p.until(0, "the drain to give up", func() error {
		events := fmt.Sprint(s.events(s.nodes[0]))
		return lab.Want(containsAll(events, "gave-up"), "its Events are %s", events)
	})
	s.expectAtLeast(1, "web", lab.PodRun.ReadyAt)
}

func TestHaltHoldsTheGroupsAutomaticDepartures(t *testing.T) {
	t.Parallel()
	const readyTimeout = "--ready-timeout=8s"
	bySentinel := func(p *rollingPool) { p.requireReboot(0, readyTimeout) }
	byRoll := func(p *rollingPool) { p.finish(p.roll(p.nodes[0].Name, "--reboot", "--yes", readyTimeout), 1, 1) }
	sentinel := func(p *rollingPool) { p.requireReboot(1) }
	rebalance := func(p *rollingPool) { p.nodes[1].IMDS.SetRebalance(time.Now()) }
	recovery := func(p *rollingPool) { p.nodes[0].SetHealth("cni", lab.Healthy) }
	resume := func(p *rollingPool) { p.resume() }
	for name, c := range map[string]struct{ halt, next, end func(*rollingPool) }{
		"a sentinel after a sentinel, until recovery": {bySentinel, sentinel, recovery},
		"a sentinel after a roll, until resume":       {byRoll, sentinel, resume},
		"a replacement after a roll, until recovery":  {byRoll, rebalance, recovery},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 2, rebalanceReplaces("--max-concurrent=1")...)
			s.daemonSet("cni")
			s.nodes[0].SetStartHealth("cni", lab.Crashing)

			c.halt(p)
			p.until(1, "the first reboot", func() error { return lab.Want(len(p.away) == 1, "there is none") })
			c.next(p)
			p.until(1, "the next node to wait for the halt", func() error {
				waits, err := p.agents[1].Metric(s.ctx, "nodesteward_departure_waiting", "reason=halt")
				return lab.Want(waits == 1, "it does not (%v)", err)
			})
			p.stays(3*time.Second, 1)

			c.end(p)
			s.eventually("the next node to leave", func() error { return lab.Want(p.departures() == 2, "it has not") })
		})
	}
}
