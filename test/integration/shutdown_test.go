//go:build integration

package integration

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

func shutdownWaitLocks(s *scene, bus *dbusfake.Bus, want int) {
	s.t.Helper()
	s.eventually("the inhibitor", func() error { return lab.Want(bus.Locks() == want, "%d locks are held, not %d", bus.Locks(), want) })
}

func TestShutdownWaitsForTheDrain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	bus := teardownBus(s, node)
	bus.SetInhibitLimit(45 * time.Second)
	s.pod("web", lab.ExitAfter(2*time.Second))
	s.pod("db")
	s.budget("db", 1)
	teardownAgent(s, node, bus, "")
	shutdownWaitLocks(s, bus, 1)

	must(t, bus.SetShutdown(true))
	shutdownWaitLocks(s, bus, 0)
	if node.Run("web").Exited.IsZero() || node.Run("db").Exited.IsZero() {
		t.Error("the shutdown was let go before the pods had exited")
	}
	if record := s.waitFinished(node); record.Deadline.Sub(record.Since) != 45*time.Second || !node.KubeletRunning() {
		t.Errorf("the kubelet runs: %v; the record is %+v", node.KubeletRunning(), record)
	}

	must(t, bus.SetShutdown(false))
	asgWaitInService(s, node)
	shutdownWaitLocks(s, bus, 1)
}

func TestShutdownOnlyCordonsWhenADrainWouldNotHelp(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*dbusfake.Bus){
		"five seconds": func(*dbusfake.Bus) {},
		"the kubelet's own": func(bus *dbusfake.Bus) {
			bus.SetInhibitLimit(150 * time.Second)
			bus.SetKubeletInhibits(true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			bus := teardownBus(s, node)
			s.pod("web")
			teardownAgent(s, node, bus, "")
			prepare(bus)

			must(t, bus.SetShutdown(true))
			shutdownWaitLocks(s, bus, 0)
			if !s.getNode(node).Spec.Unschedulable {
				t.Error("the shutdown was let go before the cordon")
			}
			must(t, bus.SetShutdown(false))
			asgWaitInService(s, node)
			asgExpectUntouched(s, node, "web")
		})
	}
}

func TestShutdownIsUndoneByEachBoot(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	bus := teardownBus(s, node)
	bus.SetInhibitLimit(5 * time.Minute)
	agent := teardownAgent(s, node, bus, "")
	for _, app := range []string{"first", "second"} {
		s.pod(app)
		shutdownWaitLocks(s, bus, 1)
		must(t, bus.SetShutdown(true))
		s.waitExited(node, app)
		shutdownWaitLocks(s, bus, 0)

		// logind stays silent, so that the new boot alone must undo the drain.
		bus.Deny("Inhibit")
		agent.Kill()
		must(t, bus.SetShutdown(false))
		must(t, node.Reboot(s.ctx))
		must(t, agent.Start(s.ctx))
		asgWaitInService(s, node)
		bus.Deny()
	}
}

func TestShutdownIsHeardAfterTheBusRestarts(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	bus := teardownBus(s, node)
	teardownAgent(s, node, bus, "")
	must(t, bus.Restart(s.ctx))
	s.eventually("a new lock", func() error { return lab.Want(len(bus.Calls("Inhibit")) > 1, "there is none") })
	must(t, bus.SetShutdown(true))
	s.waitNode(node, "the cordon", func(n *corev1.Node) bool { return n.Spec.Unschedulable })
}
