//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

func maintenanceEvent(code string, ahead time.Duration) imdsfake.Event {
	return imdsfake.Event{ID: "instance-event-1", Code: code, NotBefore: time.Now().Add(ahead).Truncate(time.Second)}
}

func maintenanceWaitDeadline(s *scene, node *lab.Node, event imdsfake.Event) {
	s.t.Helper()
	s.waitRecord(node, "the event's time to be the deadline", func(r departure.Record) bool { return r.Deadline.Equal(event.NotBefore) })
}

func TestMaintenanceFollowsItsSchedule(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.pod("db")
	s.budget("db", 1)
	node.IMDS.SetMaintenance(maintenanceEvent("instance-stop", 18*24*time.Hour))
	s.agent(node)
	s.waitEvent(node, "instance-stop")
	asgWaitRead(s, node, imdsfake.MaintenancePath)
	asgExpectUntouched(s, node, "web")

	event := maintenanceEvent("instance-stop", time.Hour+8*time.Second)
	node.IMDS.SetMaintenance(event)
	if early := event.NotBefore.Add(-time.Hour).Sub(s.waitSignalled(node, "web").Signalled); early > 0 {
		t.Errorf("the drain started %s before --maintenance-lead", early)
	}
	maintenanceWaitDeadline(s, node, event)

	event = maintenanceEvent("instance-stop", 40*time.Minute)
	node.IMDS.SetMaintenance(event)
	maintenanceWaitDeadline(s, node, event)

	node.IMDS.SetMaintenance(maintenanceEvent("instance-stop", 7*24*time.Hour))
	asgWaitInService(s, node)
	if !node.Run("db").Serving() || len(fleetSlots(s)) > 0 {
		t.Errorf("db serves: %v; slots: %v", node.Run("db").Serving(), fleetSlots(s))
	}
}

func TestMaintenanceEndsAndTheNodeReturns(t *testing.T) {
	t.Parallel()
	for code, end := range map[string]func(*lab.Node, imdsfake.Event){
		"instance-reboot":     func(n *lab.Node, e imdsfake.Event) { e.State = "completed"; n.IMDS.SetMaintenance(e) },
		"instance-retirement": func(n *lab.Node, e imdsfake.Event) { e.State = "canceled"; n.IMDS.SetMaintenance(e) },
		"system-reboot":       func(n *lab.Node, _ imdsfake.Event) { n.IMDS.SetMaintenance() },
		"instance-stop":       func(n *lab.Node, _ imdsfake.Event) { n.IMDS.Clear(imdsfake.MaintenancePath) },
	} {
		t.Run(code, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			bus := teardownBus(s, node)
			s.pod("web")
			event := maintenanceEvent(code, 30*time.Minute)
			node.IMDS.SetMaintenance(event)
			teardownAgent(s, node, bus, "")
			if record := s.waitFinished(node); record.Progress.Outcome != departure.Drained || node.Run("web").Exited.IsZero() {
				t.Fatalf("the record is %+v", record)
			}
			end(node, event)
			asgWaitInService(s, node)
			if calls := bus.Calls("StopUnit"); len(calls) > 0 {
				t.Errorf("a machine that comes back lost its kubelet: %v", calls)
			}
		})
	}
}

func TestMaintenanceIsOverAfterABoot(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	event := maintenanceEvent("system-reboot", 5*time.Minute)
	node.IMDS.SetMaintenance(event)
	stat := filepath.Join(t.TempDir(), "stat")
	must(t, os.WriteFile(stat, []byte("btime 1\n"), 0o600))
	agent := s.agent(node, "--proc-root="+filepath.Dir(stat))
	s.waitFinished(node)

	// A boot before the event changes nothing. One after it ends the event, though it is still listed as active.
	for _, after := range []time.Duration{-time.Minute, time.Minute} {
		agent.Kill()
		must(t, os.WriteFile(stat, fmt.Appendf(nil, "btime %d\n", event.NotBefore.Add(after).Unix()), 0o600))
		must(t, node.Reboot(s.ctx))
		must(t, agent.Start(s.ctx))
		if after < 0 {
			asgWaitRead(s, node, imdsfake.MaintenancePath)
			must(t, lab.Want(spotMarked(s.getNode(node)), "an early reboot put the node back in service"))
		}
	}
	asgWaitInService(s, node)
}

func TestMaintenanceOverridesABudgetInTime(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"instance-stop", "system-maintenance"} {
		t.Run(code, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			s.pod("db")
			s.budget("db", 1)
			s.agent(node, "--drain-timeout=3s")
			deadline := time.Now().Add(45 * time.Second)
			node.IMDS.SetMaintenance(maintenanceEvent(code, time.Until(deadline)))
			spotSignalledInTime(t, s.waitSignalled(node, "db"), deadline)
		})
	}
}

func TestMaintenanceOneUnreadableEntryHidesNoOther(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	const unreadable = `{"EventId": "bad", "Code": "instance-stop", "State": "active", "NotBefore": "soon"}`
	node.IMDS.Set(imdsfake.MaintenancePath, fmt.Sprintf(`[%s, 7, {"EventId": "good", "Code": "instance-reboot", "State": "active", "NotBefore": %q}]`,
		unreadable, time.Now().Add(10*time.Minute).UTC().Format("2 Jan 2006 15:04:05 GMT")))
	agent := s.agentWith(node, lab.AgentOptions{})
	s.waitExited(node, "web")
	s.waitMetric(agent, 0, "source_up", "source=maintenance")

	// The entry that cannot be read may be the one in force.
	node.IMDS.Set(imdsfake.MaintenancePath, "["+unreadable+"]")
	asgWaitRead(s, node, imdsfake.MaintenancePath)
	if !spotMarked(s.getNode(node)) {
		t.Fatal("an unreadable list was taken for a cancellation")
	}
	node.IMDS.SetMaintenance()
	asgWaitInService(s, node)
}
