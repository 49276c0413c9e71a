//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

func keptFromAutoscalers(n *corev1.Node) bool {
	return n.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
}

func TestRollRebootsOneNodeAtATime(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 2)
	s.service("web", 1, s.nodes[0])
	for i, node := range s.nodes {
		// Neither can run anywhere else, so nothing waits for them.
		s.deployment("by-name-"+node.Name, 1, lab.Select(corev1.LabelHostname, node.Name))
		must(t, node.Update(s.ctx, func(n *corev1.Node) { n.Labels["rack"] = n.Name }))
		s.deployment([]string{"rack-a", "rack-b"}[i], 1, lab.Select("rack", node.Name), lab.Annotation("nodesteward.dev/surge", "false"))
	}
	mostOut := p.watchMostOut()

	command := p.roll(p.selector(), "--reboot", "--yes")
	first := p.waitDown()
	requestWaitShown(s, command, "waiting for the host to come back")
	s.expect(1, []string{"drain", s.nodes[first].Name, "--cancel", "--answer-timeout=1s"}, "too late")

	// The kubelet reports the new boot before its network is ready.
	const notReady = `{"status":{"nodeInfo":{"bootID":"new"},"conditions":[{"type":"Ready","status":"False"}]}}`
	_, err := s.Client.CoreV1().Nodes().Patch(s.ctx, s.nodes[first].Name, types.StrategicMergePatchType, []byte(notReady), metav1.PatchOptions{}, "status")
	must(t, err)
	must(t, p.buses[first].SetShutdown(false))
	must(t, p.agents[first].Start(s.ctx))
	requestWaitShown(s, command, "waiting for the rebooted Node to be Ready")
	if slots := fleetSlots(s); len(slots) != 1 || !fleetHandedOver(slots[0]) || *slots[0].Spec.HolderIdentity != s.nodes[first].Name {
		t.Errorf("the slots are %+v", slots)
	}
	s.waitNode(s.nodes[first], "autoscalers to be kept away", keptFromAutoscalers)
	must(t, s.nodes[first].Reboot(s.ctx))

	p.bringUp(p.waitDown())
	requestWaitExit(s, command, 0, "Rebooted 2 of 2 nodes.")
	for _, node := range s.nodes {
		asgWaitInService(s, node)
		s.waitNode(node, "autoscalers to be let back", func(n *corev1.Node) bool { return !keptFromAutoscalers(n) })
	}
	s.expectNeverBelow("web", 1)
	if most := mostOut(); most != 1 || p.reboots() != 2 || len(fleetSlots(s)) > 0 {
		t.Errorf("%d nodes were out at once, %d rebooted, and %d slots are left", most, p.reboots(), len(fleetSlots(s)))
	}
}

func TestDrainRebootsAFullPoolOnlyWithAllowDowntime(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("small", hasOneCPU)
	p := poolOf(s, "--surge-timeout=2s")
	s.service("web", 1, node, template(needsTwoCPUs))
	s.expect(1, []string{"drain", node.Name, "--reboot"}, "gave-up", "last ready pod")

	command := requestStart(s, node, "--reboot", "--allow-downtime")
	p.bringUp(p.waitDown())
	requestWaitExit(s, command, 0, "rebooted and back in service")
}

func TestSentinelRebootsOnceAndHeedsThePause(t *testing.T) {
	s := newScene(t)
	sentinel := filepath.Join(t.TempDir(), "reboot-required")
	p := newPool(s, 1, "--reboot-sentinel="+sentinel, "--surge-timeout=1s")
	node, agent := s.nodes[0], p.agents[0]
	s.deployment("web", 1) // its last pod is not kept, because no other node fits it
	s.pod("db")
	s.budget("db", 1)

	s.pause()
	must(t, os.WriteFile(sentinel, nil, 0o600))
	s.waitMetric(agent, 1, "departure_waiting", "reason=pause")
	s.expect(1, []string{"drain", node.Name, "--cancel"}, "nodesteward pause")
	if out := fleetOut(s); len(out) > 0 {
		t.Fatal("the drain started under a pause")
	}

	s.resume()
	s.waitRecord(node, "the budget to hold the drain", func(r departure.Record) bool { return len(r.Progress.Blockers) > 0 })
	s.pause("--for=1h")
	asgLiftBudget(s, "db")
	s.waitRecord(node, "the drained node to stop", func(r departure.Record) bool { return r.IsLeaving() && r.Progress.Waiting == departure.ForPause })
	if p.reboots() > 0 {
		t.Fatal("the host was rebooted under a pause")
	}

	s.pause("--for=1s")
	p.bringUp(p.waitDown())
	asgWaitInService(s, node)
	// The file is still there, and a new agent reads it at once.
	must(t, agent.Restart(s.ctx))
	s.waitMetric(agent, 1, "notices_total", "source=reboot-required")
	s.consistently(2*time.Second, "the node to stay", func() error { return lab.Want(asgInService(s.getNode(node)) && p.reboots() == 1, "it left again") })
}

func TestPauseHoldsARequestButNoDeadline(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.agent(node)
	s.pause()

	command := requestStart(s, node)
	requestWaitShown(s, command, "waiting for the pause to end")
	if !node.Run("web").Serving() {
		t.Fatal("the pod was evicted")
	}
	spotNotice(node, 2*time.Minute)
	s.waitExited(node, "web")
}

func TestDrainLetsAJobFinish(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	job := func(name string) {
		template := lab.Template(name, s.pinned()...)
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		_, err := s.Client.BatchV1().Jobs(s.namespace).Create(s.ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: template}}, metav1.CreateOptions{})
		must(t, err)
		s.eventually("the Job to run", func() error { return lab.Want(node.Run(name).Serving(), "it does not") })
		s.waitSettled(name, 1)
	}
	job("report")
	s.pod("web")
	// The wait is added to the time after which the drain gives up.
	s.agent(node, "--drain-timeout=2s")
	s.waitReported(node)

	command := requestStart(s, node, "--wait-for-jobs=1h")
	requestWaitShown(s, command, "its Job may finish first")
	s.waitExited(node, "web")
	s.consistently(3*time.Second, "the Job to go on", func() error { return lab.Want(node.Run("report").Serving() && command.Running(), "it has stopped") })
	_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, node.Run("report").Pod.Name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
	must(t, err)
	requestWaitExit(s, command, 0, "drained")

	s.expect(0, []string{"drain", node.Name, "--cancel"})
	job("endless")
	s.expect(0, []string{"drain", node.Name, "--wait-for-jobs=1h", "--within=53s"}, "drained")
	if run := node.Run("endless"); run.Grace != 30*time.Second {
		t.Errorf("the Job's pod got %s at the deadline's last safe moment", run.Grace)
	}
}

func TestRollStopsWhenARebootLosesItsNode(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 2)
	command := p.roll(p.selector(), "--reboot", "--yes")
	lost := s.nodes[p.waitDown()]
	requestWaitShown(s, command, "waiting for the host to come back")
	must(t, lost.Remove(s.ctx))
	requestWaitExit(s, command, 1, "deleted while it rebooted", "the roll stopped, because it failed on "+lost.Name)
	if p.reboots() != 1 {
		t.Errorf("%d hosts were rebooted", p.reboots())
	}
}

func TestAnInhibitorDelaysAReboot(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 1)
	node, bus := s.nodes[0], p.buses[0]
	s.pod("db")
	s.budget("db", 1)
	blocked := func(who string) func(departure.Record) bool {
		return func(r departure.Record) bool { return containsAll(fmt.Sprint(r.Progress.Blockers), who+" (PID 4711)") }
	}

	bus.SetBlocker("apt")
	p.requireReboot(0)
	if r := s.waitRecord(node, "the drain to wait", blocked("apt")); r.IsLeaving() || len(fleetSlots(s)) > 0 {
		t.Fatalf("the drain has begun: %+v", r)
	}
	// Another upgrade begins during the drain.
	bus.SetBlocker("")
	s.waitRecord(node, "the budget to hold the drain", func(r departure.Record) bool { return r.IsLeaving() && len(r.Progress.Blockers) > 0 })
	bus.SetBlocker("dnf")
	asgLiftBudget(s, "db")
	s.waitRecord(node, "the reboot to wait", blocked("dnf"))
	p.expectDepartures(0)

	bus.SetBlocker("")
	p.bringUp(p.waitDown())
	asgWaitInService(s, node)
}
