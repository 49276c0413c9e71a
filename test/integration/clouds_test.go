//go:build integration

package integration

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/cloudfake"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// TestClouds runs each scenario on each cloud.
func TestClouds(t *testing.T) {
	t.Parallel()
	for name, scenario := range map[string]func(*cloudMachine){
		"the machine is described":                 cloudsDescribe,
		"thirty seconds are enough":                cloudsThirtySeconds,
		"each preemption drains, each boot undoes": cloudsPreemptTwice,
		"only a cancellation ends maintenance":     cloudsBadReplies,
		"a harmless event drains nothing":          cloudsHarmless,
		"another machine's metadata is refused":    cloudsOtherMachine,
		"a new machine starts unmarked":            cloudsNewMachine,
		"a reboot needs no group":                  cloudsReboot,
	} {
		for cloud, service := range cloudServices {
			t.Run(name+"/"+cloud, func(t *testing.T) { scenario(newCloudMachine(newScene(t), service(t))) })
		}
	}
}

func cloudsDescribe(m *cloudMachine) {
	agent := m.join().start("", "--cgroup-root="+m.t.TempDir())
	want := m.instance
	m.waitDescribed(want)
	statusShows(m.scene, []string{m.node.Name}, want.ID, want.Type, want.Zone, "spot")
	m.waitMetric(agent, 1, "node_info", "instance_type="+want.Type, "zone="+want.Zone, "purchase_option=spot")

	// A stop that is days away shortens the node's life, and drains nothing yet.
	at := m.schedule(time.Now().Add(3 * 24 * time.Hour))
	n := m.waitNode(m.node, "the lifespan to end with the maintenance", func(n *corev1.Node) bool {
		state, _ := lifespan.Read(n)
		return state.Ends.Equal(at)
	})
	must(m.t, lab.Want(spotUnmarked(n), "the node is being drained"))
}

func cloudsThirtySeconds(m *cloudMachine) {
	m.join()
	m.deployment("web", 1, lab.ExitAfter(time.Second))
	m.pod("ingress", lab.HostPort(8080), lab.Grace(2*time.Second), lab.ExitAfter(2*time.Second))
	m.pod("db", lab.Grace(2*time.Second))
	m.budget("db", 1)
	agent := m.start("", "--lb-wait=30s", "--lb-linger=2m")

	deadline := m.preempt()
	record := m.waitFinished(m.node)

	if p := record.Progress; record.Action != departure.Drain || record.Cause != departure.Spot || p.Outcome != departure.Drained ||
		p.Evicted != 2 || p.Overridden != 1 || !p.Finished.Before(deadline) {
		m.t.Errorf("want a drain that ends before %v, got %+v", deadline, record)
	}
	db := m.node.Run("db")
	spotSignalledInTime(m.t, db, deadline)
	for _, app := range []string{"web", "ingress"} {
		run := m.node.Run(app)
		if spotSignalledInTime(m.t, run, deadline); !run.Exited.Before(db.Signalled) {
			m.t.Errorf("%s has no budget, but was still there when the budget of db was overridden", app)
		}
	}
	if surges, err := agent.Metric(m.ctx, "nodesteward_surges_total"); surges != 0 || err != nil {
		m.t.Errorf("%v pods surged (%v)", surges, err)
	}
}

func cloudsPreemptTwice(m *cloudMachine) {
	// The platform's own drain sets this taint.
	theirs := corev1.Taint{Key: "platform.example.com/unschedulable", Effect: corev1.TaintEffectPreferNoSchedule}
	agent := m.join(func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, theirs) }).start("")
	var deadline time.Time
	for _, app := range []string{"first", "second"} {
		m.pod(app)
		// EC2's notices differ only in their time, in whole seconds.
		m.eventually("the next second", func() error { return lab.Want(time.Until(deadline) < 29*time.Second, "not yet") })
		deadline = m.preempt()
		m.waitExited(m.node, app)
		m.waitNode(m.node, "the mark", spotMarked)

		m.reboot(agent, m.clear)
		n := m.waitNode(m.node, "the boot to undo the drain", spotUnmarked)
		must(m.t, lab.Want(slices.Contains(n.Spec.Taints, theirs), "the platform's taint is gone"))
	}
}

func cloudsBadReplies(m *cloudMachine) {
	m.join().pod("db", lab.Grace(time.Second))
	m.budget("db", 1)
	at := m.schedule(time.Now().Add(10 * time.Minute))
	agent := m.start("")
	record := m.waitRecord(m.node, "the drain", func(r departure.Record) bool { return len(r.Progress.Blockers) > 0 })
	if record.Action != departure.Drain || record.Cause != departure.Maintenance || !record.Deadline.Equal(at) {
		m.t.Errorf("want a drain by %v, got %+v", at, record.Plan)
	}

	// No cause follows itself, so that each is counted for the fault that is meant.
	for _, bad := range []struct {
		cause string
		fault imdsfake.Fault
	}{
		{"status", imdsfake.Status(http.StatusTooManyRequests)},
		{"malformed", imdsfake.Status(http.StatusOK)},
		{"status", cloudfake.HTML(http.StatusServiceUnavailable)},
		{"malformed", cloudfake.HTML(http.StatusOK)},
		{"timeout", imdsfake.Hang()},
	} {
		failures := func() float64 {
			count, _ := agent.Metric(m.ctx, "nodesteward_source_errors_total", "source=maintenance", "cause="+bad.cause) // absent until the first
			return count
		}
		before := failures()
		m.faults.Fail(imdsfake.AnyPath, bad.fault)
		m.eventually("a read to fail with the cause "+bad.cause, func() error { return lab.Want(failures() > before, "none has") })
		must(m.t, agent.Expect(m.ctx, "/lb-health", http.StatusServiceUnavailable))
	}
	metadataWaitUnready(m.scene, agent, "imds")
	must(m.t, lab.Want(!strings.Contains(agent.Logs(), "DOCTYPE"), "the log quotes the server"))

	// The drain has outlasted the request that timed out.
	asgLiftBudget(m.scene, "db")
	if finished := m.waitFinished(m.node); !finished.Started.Equal(record.Started) || finished.Progress.Evicted != 1 {
		m.t.Errorf("want the same drain to evict db, got %+v", finished)
	}
	m.clear()
	m.faults.Heal()
	m.waitNode(m.node, "the cancellation to undo the drain", spotUnmarked)
	must(m.t, agent.WaitReady(m.ctx))
}

func cloudsHarmless(m *cloudMachine) {
	m.join().pod("app")
	m.harmless()
	agent := m.start("")
	m.waitMetric(agent, 1, "notices_total")
	m.expectUntouched()
	if state, err := lifespan.Read(m.getNode(m.node)); err != nil || !state.Ends.Equal(state.Expires()) {
		m.t.Errorf("the node's life is cut short: %+v (%v)", state, err)
	}

	m.preempt()
	m.waitSignalled(m.node, "app")
}

func cloudsOtherMachine(m *cloudMachine) {
	m.providerID = m.otherProviderID
	m.join().pod("app")
	m.preempt()
	agent := m.launch("")
	metadataWaitUnready(m.scene, agent, "identity", "refused")
	m.waitEvent(m.node, "IdentityMismatch")
	m.expectUntouched()
}

func cloudsNewMachine(m *cloudMachine) {
	if m.name == "aws" {
		m.providerID = "" // with one, EC2's new ID would be another machine's
	}
	agent := m.join().start("")
	m.waitDescribed(m.instance)
	// Nothing but a new machine ends a request.
	if result := m.exec("drain", m.node.Name); result.Code != 0 {
		m.t.Fatal(result)
	}
	m.reboot(agent, func() {})
	must(m.t, agent.WaitReady(m.ctx))
	must(m.t, agent.Expect(m.ctx, "/lb-health", http.StatusServiceUnavailable))

	recreated, oldID := time.Now().Truncate(time.Second), m.instance.ID
	m.reboot(agent, func() { m.instance.ID = m.recreate() })
	m.waitDescribed(m.instance)
	m.waitNode(m.node, "the marks to go, and the node to be young", func(n *corev1.Node) bool {
		state, _ := lifespan.Read(n)
		return spotUnmarked(n) && state.InstanceID == m.instance.ID && !state.Born.Before(recreated)
	})
	m.waitHistory("--node "+oldID, "Back in service")
	if result := m.exec("drain", m.node.Name); result.Code != 0 || !spotMarked(m.getNode(m.node)) {
		m.t.Errorf("the new machine cannot be drained: %s", result)
	}
}

func cloudsReboot(m *cloudMachine) {
	bus := dbusfake.ForTest(m.t)
	agent := m.join().start(bus.Address, "--kubelet-unit=")
	m.waitReported(m.node)
	if m.name != "aws" {
		m.expect(1, []string{"roll", m.node.Name, "--replace", "--yes"}, "Auto Scaling group")
	}
	command := requestStart(m.scene, m.node, "--reboot")
	m.eventually("the reboot", func() error { return lab.Want(len(bus.Calls("Reboot")) == 1, "there is none") })
	m.reboot(agent, func() { must(m.t, bus.SetShutdown(false)) })
	requestWaitExit(m.scene, command, 0, "rebooted and back in service")
}
