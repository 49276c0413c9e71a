//go:build integration

package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

func TestHistoryLeadsWithTheDamage(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a"), s.node("b")
	here := lab.PreferNode(node)
	s.deployment("cart", 1, here, lab.ReadyAfter(3*time.Second), lab.Annotation("nodesteward.dev/surge", "no"))
	s.deployment("stubborn", 1, here, lab.Grace(2*time.Second), lab.ExitAfter(time.Hour))
	s.barePod("debug", lab.OnNode(node))
	job := lab.Job("report", s.pinned(here)...)
	job.Spec.BackoffLimit = new(int32(0))
	job, err := s.Client.BatchV1().Jobs(s.namespace).Create(s.ctx, job, metav1.CreateOptions{})
	must(t, err)
	s.waitServing("report", 1)
	s.agent(node, "--lb-linger=10m")

	spotNotice(node, 2*time.Minute)
	s.waitHistory("--node "+node.Name, "/cart had no ready pod for ", "/report failed for good: BackoffLimitExceeded", "/debug is lost", "/stubborn had stubborn-")
	if first, _, _ := strings.Cut(s.history("--node", node.Name).Stdout, "\n"); !containsAll(first, "DAMAGE", "cart") {
		t.Errorf("the first line is %q", first)
	}
	s.waitHistory("", "1 workload dark, 1 Job failed, 1 pod lost, 1 pod killed")
	s.waitHistory("-n "+s.namespace, "DAMAGE", node.Run("cart").Pod.Name)
	s.waitHistory("--pod "+node.Run("stubborn").Pod.Name, "It was killed after", "exit code 137")
	s.waitWorkloadEvent("Deployment", s.getDeployment("cart"), "Warning", "had no ready pod for ")
	s.waitWorkloadEvent("Job", job, "Warning", "failed for good")

	// Nothing is recorded of the replacement itself.
	result := s.history("--pod", spare.Run("cart").Pod.Name)
	if result.Code != 1 || !containsAll(result.Stdout, "No departure is recorded", "replacement of") || strings.Contains(result.Stdout, "evicted") {
		t.Error(result)
	}
}

func TestHistoryOfARolledNodeNamesTheRollAndWhoAsked(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow)
	node, terminating := p.old[0], true
	p.lingers = func(*lab.Node) bool { return terminating }
	command := p.roll(node.Name, "--replace", "--yes", "--id=ami-7")
	p.until("the termination", func() error { return lab.Want(len(p.aws.Calls(asgTerminate)) > 0, "there is none") })
	node.IMDS.SetTargetState("Terminated")
	p.waitHistory("--node "+node.Name, "Notice: asg", "because of the roll ami-7, which admin started")
	p.waitHistory("", "request (roll ami-7, admin)  replace")
	p.waitHistory("--workload web", "request (roll ami-7, admin)")
	terminating = false
	p.finish(command, 0)
}

func TestATenantsLeasesAreNotBelieved(t *testing.T) {
	s := newScene(t)
	node, tenant := s.node("a"), s.namespace+"-tenant"
	s.agent(node)
	s.waitReported(node)
	must(t, s.CreateNamespace(s.ctx, tenant))
	forged, err := history.Record{Node: node.Name, Cause: departure.Spot, Started: time.Now(), Updated: time.Now()}.Lease(time.Hour)
	must(t, err)
	_, err = s.Client.CoordinationV1().Leases(tenant).Create(s.ctx, forged, metav1.CreateOptions{})
	must(t, err)
	must(t, fleet.SetPause(s.ctx, s.Client.CoordinationV1().Leases(tenant), fleet.Pause{Reason: "forged by " + tenant, Since: time.Now()}))
	for _, command := range []string{"pause", "resume", "status"} {
		s.expect(1, []string{command, "-n", "ns/" + tenant}, "the agents' namespace", "and not "+tenant)
	}

	s.expect(1, []string{"history", "--node", node.Name}, "No departure is recorded")
	s.expect(0, []string{"history", "--node", node.Name, "--agent-namespace", tenant}, "spot")
	if result := s.expect(0, []string{"status", node.Name}); strings.Contains(result.Stdout, tenant) {
		t.Error(result)
	}
}

func TestEndingAPauseLeavesTheHalts(t *testing.T) {
	s := newScene(t)
	s.agent(s.node("a"))
	s.waitReported(s.nodes[0])
	_, err := s.Client.CoordinationV1().Leases(s.namespace).Create(s.ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "halt-group-0", Labels: map[string]string{"nodesteward.dev/fleet": "group-halt"},
		Annotations: map[string]string{"nodesteward.dev/halt": `{"version":1,"node":"old","reason":"cni is missing"}`},
	}}, metav1.CreateOptions{})
	must(t, err)
	s.pause()
	for _, answer := range []string{"The halt after old stays", "Lifted the halt after old", "no group was halted"} {
		s.expect(0, []string{"resume", "--namespace", s.namespace}, answer)
	}
}

// ownPod stands for the pod of an agent or of the webhook. The lab's own run as plain processes.
func (s *scene) ownPod(component string, node *lab.Node, options ...lab.PodOption) {
	s.t.Helper()
	options = append(options, lab.OnNode(node), lab.Label("app.kubernetes.io/name", "nodesteward"), lab.Label("app.kubernetes.io/component", component))
	_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.ctx, lab.Pod(component+"-"+lab.RandomSuffix(), options...), metav1.CreateOptions{})
	must(s.t, err)
}

// awaitSlot stores the slot of a node that went down that long ago, and was never replaced.
func (s *scene) awaitSlot(node string, ago time.Duration) {
	s.t.Helper()
	_, err := s.Client.CoordinationV1().Leases(s.namespace).Create(s.ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: "slot-0", Labels: map[string]string{"nodesteward.dev/fleet": "slot"},
			Annotations: map[string]string{"nodesteward.dev/handed-over": fmt.Sprintf(`{"version":1,"at":%q}`, time.Now().Add(-ago).UTC().Format(time.RFC3339))},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &node},
	}, metav1.CreateOptions{})
	must(s.t, err)
}

func TestStatusSaysWhatIsWrongAtTheTop(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	well, sick := s.node("well"), s.node("sick")
	for _, node := range s.nodes {
		s.agent(node, "--lifespan=report")
		s.waitReported(node)
		s.ownPod("agent", node)
	}
	s.ownPod("webhook", sick)
	statusShows(s, nil, "2 in service\nNothing is wrong.\n")
	if text := s.exec("status").Stdout; strings.Contains(text, "LIFE LEFT") || strings.Contains(text, "PROMISE") {
		t.Errorf("no lifespan is in force, and it shows:\n%s", text)
	}

	sick.SetHealth(lab.AllApps, lab.Crashing)
	s.awaitSlot("gone", 20*time.Minute)
	s.expect(0, []string{"pause"}, "Paused")
	statusShows(s, nil, "\nWRONG: 1 node not back, 1 agent down, webhook down, paused\n",
		"NOT BACK: gone went down 20m ago", "AGENT DOWN on 1 node, such as "+sick.Name)
	statusShows(s, []string{well.Name}, "in-service", "Working")
	if result := s.expect(0, []string{"status", sick.Name}, "attention: agent down"); strings.Contains(result.Stdout, "Working") {
		t.Error(result)
	}

	// No agent waits for that slot, so the webhook reports it.
	webhook := webhookInstall(s, s.namespace).start()
	wait, err := lab.Scrape(s.ctx, webhook.probes+"/metrics", "nodesteward_fleet_replacement_wait_seconds")
	if err != nil || wait < 20*60 {
		t.Errorf("the webhook reports a wait of %v (%v)", wait, err)
	}
}

func TestOneScreenExplainsAHaltedRollAndSaysWhatToType(t *testing.T) {
	p := newFullPool(newPrivateScene(t, lab.Options{}), 3, roomToGrow, "--surge-timeout=5s")
	p.image = []lab.NodeOption{lab.BadImage("web", lab.Crashing)}
	p.finish(p.roll(p.selector(), "--replace", "--yes", "--id=ami-7", "--settle=1s"), 1)
	p.expectSettled(3, 1)

	text := p.expect(0, []string{"status"}, "WRONG: 1 roll halted", "ROLL HALTED: ami-7 (replace)", "by admin: 0 of 3 done, 3 left as they were",
		"CrashLoopBackOff", "nodesteward roll --resume=ami-7").Stdout
	t.Log("\n" + text)
	if top, _, _ := strings.Cut(text, "\n\n"); strings.Count(top, "\n")+len(top)/80 > 16 {
		t.Errorf("that does not leave room on a screen:\n%s", top)
	}

	p.image = nil
	p.finish(p.roll("--resume=ami-7", "--yes"), 0, "Replaced 3 of 3 nodes.")
	p.expectSettled(0, 4)
	if text := p.exec("status").Stdout; strings.Contains(text, "ROLL") {
		t.Errorf("after the rest was rolled:\n%s", text)
	}
}

func TestAResumedRollTakesEveryNodeThatWasNotRolled(t *testing.T) {
	p := newRollingPool(newPrivateScene(t, lab.Options{}), 3)
	drained := p.nodes[1]
	// A new roll would need --id for a node that was rolled within the hour. A resumed one cannot roll it twice.
	p.finish(p.roll(drained.Name, "--reboot", "--yes"), 0, 1)
	p.agents[0].Kill()
	p.agents[1].Kill()
	first := p.roll(p.selector(), "--reboot", "--yes", "--id=kernel", "--answer-timeout=20s")
	p.waitNode(drained, "the request", func(n *corev1.Node) bool {
		return strings.Contains(n.Annotations[departure.RequestAnnotation], "kernel")
	})
	p.expect(1, []string{"roll", "--resume=kernel", "--yes"}, "the roll kernel has not ended on")
	p.finish(first, 1, 2)
	must(t, errors.Join(p.agents[0].Start(p.ctx), p.agents[1].Start(p.ctx)))
	// This leaves nothing of the roll on that Node.
	p.expect(0, []string{"drain", drained.Name})
	p.expect(0, []string{"drain", drained.Name, "--cancel"})

	p.expect(0, []string{"status"}, "1 of 3 done, 2 left as they were", "nodesteward roll --resume=kernel")
	p.finish(p.roll("--resume=kernel", "--yes"), 0, 4)
	p.expect(1, []string{"roll", "--resume=kernel", "--yes"}, "has left no node to roll")
}

func TestRollShowsTheAgentsLimitAndRefusesAMistypedCancel(t *testing.T) {
	p := newFullPool(newScene(t), 3, awsfake.Group{}, "--max-concurrent=1")
	p.expect(0, []string{"roll", p.selector(), "--replace", "--max-concurrent=3", "--dry-run"}, "3 nodes, 1 at a time", "they have --max-concurrent=1")

	p.pause()
	p.expect(0, []string{"roll", p.selector(), "--replace", "--yes", "--wait=false"})
	p.expect(1, []string{"roll", "--cancel", p.old[0].Name + "x"}, "found no node", "a roll goes on")
	p.expect(1, []string{"roll", "--cancel", p.selector() + "x"}, "no node has the labels", "a roll goes on")
	p.expect(0, []string{"roll", "--cancel", p.selector()}, "cancelled on 3 nodes")
}

func TestEveryCommandTakesEachFormOfANodesName(t *testing.T) {
	s := newScene(t)
	node := s.node("a.ec2.internal")
	poolOf(s)
	short, _, _ := strings.Cut(node.Name, ".")
	s.expect(0, []string{"drain", short}, "drained")
	s.expect(0, []string{"drain", "node/" + node.Name, "--cancel"}, "back in service")
	for _, name := range []string{"node/" + node.Name, short, " Node/" + strings.ToUpper(short), node.InstanceID} {
		for _, args := range [][]string{{"drain", "--dry-run"}, {"roll", "--reboot", "--dry-run"}, {"status"}, {"can-retire"}, {"history", "--node"}} {
			s.expect(0, append(args, name), node.Name)
		}
	}
	s.expect(2, []string{"drain", short, "--within", "0"}, "--within is 0")
}

func TestTheDryRunSaysWhenAReplacementWouldComeTooLate(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.deployment("slow", 1, lab.PreferNode(node), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			InitialDelaySeconds: 100, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}},
		}
	})
	s.agent(node)
	s.waitReported(node)
	s.expect(0, []string{"drain", node.Name, "--dry-run", "--within=2m"}, "no: its replacement needs 100 s, and has 68 s")
	s.expect(0, []string{"drain", node.Name, "--dry-run", "--within=5m"}, "once replaced")
}
