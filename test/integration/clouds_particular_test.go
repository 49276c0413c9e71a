//go:build integration

package integration

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/cloudfake"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

func azureMachine(t *testing.T) (*cloudMachine, *cloudfake.Azure) {
	s, azure := newScene(t), cloudfake.NewAzure(t)
	return newCloudMachine(s, cloudOnAzure(azure)).join(), azure
}

func gceMachine(t *testing.T) (*cloudMachine, *cloudfake.GCE) {
	s, gce := newScene(t), cloudfake.NewGCE(t)
	return newCloudMachine(s, cloudOnGCE(gce)).join(), gce
}

// azureExpectNoApproval waits for a few more polls, by which time an approval would have been sent.
func azureExpectNoApproval(m *cloudMachine, azure *cloudfake.Azure) {
	m.t.Helper()
	want := azure.Requests(cloudfake.EventsPath) + 4
	m.eventually("more polls", func() error { return lab.Want(azure.Requests(cloudfake.EventsPath) >= want, "too few") })
	must(m.t, lab.Want(len(azure.Approvals()) == 0, "the agent approved %v", azure.Approvals()))
}

func TestAzureApprovesAfterTheDrain(t *testing.T) {
	m, azure := azureMachine(t)
	m.pod("db")
	m.budget("db", 1)
	agent := m.start("", "--azure-approve-events")

	azure.SetEvents(cloudfake.Event{ID: "reboot", Type: "Reboot", NotBefore: time.Now().Add(15 * time.Minute)})
	asgWaitBlocked(m.scene, m.node)
	azureExpectNoApproval(m, azure)
	asgLiftBudget(m.scene, "db")
	m.waitMetric(agent, 1, "approvals_total", "result=approved")
	m.waitEvent(m.node, "EventApproved", "Reboot")

	m.waitRecord(m.node, "the started event to be due", func(r departure.Record) bool { return r.IsLeaving() && r.Deadline.Before(time.Now()) })
	if got := azure.Approvals(); len(got) != 1 || got[0].EventID != "reboot" || got[0].At.Before(m.node.Run("db").Exited) {
		t.Errorf("want one approval after db had exited, got %v", got)
	}
	// Azure goes on listing the event as started for some minutes after the reboot.
	m.reboot(agent, func() {})
	m.waitNode(m.node, "the boot to undo the drain", spotUnmarked)
	must(t, agent.WaitReady(m.ctx))
}

func TestAzureApprovesNothingForOtherMachines(t *testing.T) {
	m, azure := azureMachine(t)
	agent := m.start("", "--azure-approve-events")
	name := azure.VM().Name()
	azure.SetEvents(cloudfake.Event{Type: "Reboot", NotBefore: time.Now().Add(15 * time.Minute), Resources: []string{name + "0", name}})
	m.waitEvent(m.node, "ApprovalWithheld", "other machines")
	azureExpectNoApproval(m, azure)
	m.waitMetric(agent, 1, "approvals_total", "result=withheld")
}

func TestAzureRetiresAMachineThatIsDeleted(t *testing.T) {
	t.Parallel()
	for kind, notice := range map[string]time.Duration{"Terminate": 5 * time.Minute, "Preempt": time.Minute} {
		t.Run(kind, func(t *testing.T) {
			m, azure := azureMachine(t)
			azure.ChangeVM(func(vm *cloudfake.VM) { vm.EvictionPolicy = "Delete" })
			m.pod("app")
			agent := m.start(teardownBus(m.scene, m.node).Address)

			at := time.Now().Add(notice).Truncate(time.Second)
			azure.SetEvents(cloudfake.Event{Type: kind, NotBefore: at})
			m.waitNodeDeleted(m.node)
			m.waitMetric(agent, float64(at.Unix()), "departure_deadline_timestamp_seconds")
			m.waitMetric(agent, 1, "departure_finished")
			must(t, lab.Want(!m.node.KubeletRunning() && !m.node.Run("app").Exited.IsZero(), "the kubelet or the pod still runs"))
			azureExpectNoApproval(m, azure) // it is opt-in
		})
	}
}

func TestGCELeavesThePodsToTheKubeletsGracefulShutdown(t *testing.T) {
	t.Parallel()
	for notice, want := range map[string]departure.Action{"0": departure.Cordon, "120s": departure.Drain} {
		t.Run("notice of "+notice, func(t *testing.T) {
			m, _ := gceMachine(t)
			bus := teardownBus(m.scene, m.node)
			bus.SetInhibitLimit(30 * time.Second)
			bus.SetKubeletInhibits(true)
			m.pod("app")
			m.waitMetric(m.start(bus.Address, "--gce-preemption-notice="+notice), 1, "check_ok", "check=logind")

			m.preempt()
			record := m.waitRecord(m.node, "the departure", func(departure.Record) bool { return true })
			if record.Action != want || !m.getNode(m.node).Spec.Unschedulable {
				t.Fatalf("want %s, got %+v", want, record.Plan)
			}
			if want == departure.Drain {
				m.waitExited(m.node, "app")
				must(t, lab.Want(record.Deadline.Sub(record.Since) == 2*time.Minute, "got %+v", record.Plan))
				return
			}
			must(t, bus.SetShutdown(true))
			shutdownWaitLocks(m.scene, bus, 0)
			must(t, lab.Want(m.node.Run("app").Serving(), "the agent evicted the pod"))
		})
	}
}

func TestGCEPreemptionThatCutsADrainShortIsNotRecordedAsCancelled(t *testing.T) {
	m, _ := gceMachine(t)
	m.pod("db", lab.Grace(time.Second))
	m.budget("db", 1)
	agent := m.start("", "--gce-preemption-notice=120s")
	m.preempt()
	m.waitHistory("--pod db", "had not been signalled")
	asgWaitBlocked(m.scene, m.node)

	m.reboot(agent, m.clear)
	m.waitHistory("--pod db", "Back in service", "never finished", "unknown (record unfinished)")
}

func TestGCEDrainsOnAStopThatIsNoPreemption(t *testing.T) {
	m, _ := gceMachine(t)
	bus := dbusfake.ForTest(t)
	bus.SetInhibitLimit(10 * time.Minute)
	m.pod("app")
	m.start(bus.Address, "--kubelet-unit=")
	shutdownWaitLocks(m.scene, bus, 1)

	must(t, bus.SetShutdown(true))
	if record := m.waitFinished(m.node); record.Cause != departure.Shutdown || record.Deadline.Sub(record.Since) != 90*time.Second || record.Progress.Evicted != 1 {
		t.Errorf("want a drain within Compute Engine's 90 s, got %+v", record)
	}
}

func TestGCEHostMaintenanceKeepsItsDeadlineAcrossARestart(t *testing.T) {
	m, gce := gceMachine(t)
	agent := m.start("")
	gce.Set(cloudfake.MaintenanceEventPath, "TERMINATE_ON_HOST_MAINTENANCE")
	record := m.waitFinished(m.node)
	must(t, lab.Want(record.Deadline.Sub(record.Since) == time.Hour, "got %+v", record.Plan))

	// Workload Identity hides this key from a pod that is off the host network.
	gce.Fail(cloudfake.MaintenanceEventPath, cloudfake.HTML(http.StatusNotFound))
	must(t, agent.Restart(m.ctx))
	metadataWaitUnready(m.scene, agent, "404", "host network")
	gce.Heal()
	must(t, agent.WaitReady(m.ctx))
	if again := m.waitFinished(m.node); !again.Deadline.Equal(record.Deadline) {
		t.Errorf("the deadline moved from %v to %v", record.Deadline, again.Deadline)
	}

	gce.Set(cloudfake.MaintenanceEventPath, "NONE")
	m.waitNode(m.node, "the end of the maintenance to undo the drain", spotUnmarked)
}

func TestGCEKeepsAWindowThatTheServerHasForgotten(t *testing.T) {
	m, gce := gceMachine(t)
	gce.SetUpcoming(time.Now().Add(10 * time.Minute))
	agent := m.start("")
	m.waitFinished(m.node)

	gce.Fail(cloudfake.UpcomingPath, cloudfake.Reply(http.StatusServiceUnavailable, `{"error":"no notifications have been received yet"}`))
	must(t, agent.Restart(m.ctx))
	want := gce.Requests(cloudfake.UpcomingPath) + 1
	m.eventually("another poll", func() error { return lab.Want(gce.Requests(cloudfake.UpcomingPath) >= want, "none has come") })
	m.consistently(2*time.Second, "the marks to stay", func() error { return lab.Want(spotMarked(m.getNode(m.node)), "they are gone") })

	m.reboot(agent, func() {})
	m.waitNode(m.node, "the boot to undo the drain", spotUnmarked)
}

func TestCloudValuesFilesStartAnAgentThatOnlyDrains(t *testing.T) {
	t.Parallel()
	for file, cloud := range map[string]string{"aks": "azure", "gke": "gce"} {
		t.Run(file, func(t *testing.T) {
			m := newCloudMachine(newScene(t), cloudServices[cloud](t)).join()
			var set appsv1.DaemonSet
			rendered, err := installHelm(m.scene, "template", "nodesteward", installChart, "--show-only=templates/daemonset.yaml",
				"--values=../../deploy/values/"+file+".yaml", "--set=imdsEndpoint="+m.url)
			must(t, errors.Join(err, yaml.Unmarshal([]byte(rendered), &set)))
			flags := installArgs(&corev1.Pod{Spec: set.Spec.Template.Spec}, m.node)[1:]
			// The agent must never start with the real address.
			endpoints := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return !strings.HasPrefix(flag, "--imds-endpoint=") })
			must(t, lab.Want(slices.Equal(endpoints, []string{"--imds-endpoint=" + m.url}), "the chart rendered %v", endpoints))
			flags = slices.DeleteFunc(flags, func(flag string) bool {
				return strings.HasPrefix(flag, "--listen=") || strings.HasPrefix(flag, "--namespace=")
			})

			m.pod("app")
			must(t, m.agentWith(m.node, lab.AgentOptions{Flags: flags, Bus: teardownBus(m.scene, m.node).Address}).WaitReady(m.ctx))
			m.preempt()
			m.waitExited(m.node, "app")
			m.waitRecord(m.node, "a drain", func(r departure.Record) bool { return r.Action == departure.Drain })
		})
	}
}

func TestAzureMarksANodeOnARebalanceRecommendation(t *testing.T) {
	m, azure := azureMachine(t)
	azure.ChangeVM(func(vm *cloudfake.VM) { vm.Recommends = true })
	m.start("", "--rebalance-min-age=0s")

	azure.SetEvents(cloudfake.Event{Type: "SpotRebalanceRecommendation"})
	record := m.waitRecord(m.node, "the mark", func(departure.Record) bool { return true })
	must(t, lab.Want(record.Cause == departure.Rebalance && record.Action == departure.Mark && record.Deadline.IsZero(), "got %+v", record.Plan))
}

func TestGCEDrainsWithinAGracefulShutdown(t *testing.T) {
	m, gce := gceMachine(t)
	m.pod("app")
	m.start("")

	asked := time.Now().UTC().Truncate(time.Second)
	gce.Set(cloudfake.ShutdownDetailsPath,
		`{"maxDuration":"1800","requestTimestamp":"`+asked.Format(time.RFC3339)+`","stopState":"PENDING_STOP","targetState":"STOPPED"}`)
	record := m.waitFinished(m.node)
	must(t, lab.Want(record.Deadline.Equal(asked.Add(30*time.Minute)) && !m.node.Run("app").Exited.IsZero(), "got %+v", record))
}
