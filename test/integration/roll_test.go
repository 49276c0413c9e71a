//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/roll"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestRollReplacesSixNodesUnderTraffic(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 6, "--lb-linger=6s")
	old := slices.Clone(s.nodes)
	// The new machines exist from the start, so that HAProxy can list them, but join only when the group launches them.
	var spare []*lab.Node
	for i := range old {
		node := p.addNode(fmt.Sprint("new-", i))
		node.StopKubelet()
		must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, node.Name, metav1.DeleteOptions{}))
		spare = append(spare, node)
	}
	s.service("single", 1, old[0])
	s.deployment("web", 4, lab.ReadyAfter(time.Second))
	s.budget("web", 4)

	var backends []lab.Backend
	var newAgents []*lab.Agent
	for i, node := range s.nodes {
		address, err := node.ServePort("single", s.nodes...)
		must(t, err)
		if i < len(old) {
			backends = append(backends, lab.Backend{Address: address, Health: p.agents[i].Address})
			continue
		}
		agent, err := node.NewAgent(lab.AgentOptions{Namespace: s.namespace, Flags: []string{"--kubelet-unit=", "--on-shutdown=ignore"}})
		must(t, err)
		backends, newAgents = append(backends, lab.Backend{Address: address, Health: agent.Address}), append(newAgents, agent)
	}
	url, haproxy, err := s.StartHAProxy(s.ctx, 2*time.Second, backends...)
	must(t, err)
	t.Cleanup(haproxy.Kill)
	load, mostOut := lab.StartLoad(s.ctx, url, 20), p.watchMostOut()
	t.Cleanup(load.Stop)
	replace := func(i int, node *lab.Node) {
		t.Helper()
		must(t, node.Remove(s.ctx))
		p.waitToLaunch()
		must(t, spare[i].StartKubelet(s.ctx))
		must(t, newAgents[i].Start(s.ctx))
		s.eventually("the new node to serve", func() error {
			served, _ := load.Replies()
			return lab.Want(slices.ContainsFunc(served, func(r lab.Reply) bool { return r.Node == spare[i].Name }), "it does not")
		})
	}
	args := []string{p.selector(), "--replace", "--max-concurrent=2", "--yes"}

	command := p.roll(args...)
	requestWaitShown(s, command, "To replace: 6 nodes, 2 at a time", "2 leaving, 4 waiting")
	command.Kill()
	first := p.waitTerminated(2)
	s.pause("--reason", "a look at the graphs")
	for i, node := range first {
		replace(i, node)
	}
	waiting := slices.DeleteFunc(slices.Clone(old), func(n *lab.Node) bool { return slices.Contains(first, n) })
	for _, node := range waiting {
		fleetWaitWaiting(s, node, departure.ForPause)
	}
	command = p.roll(append(args, "-o=json")...)
	requestWaitShown(s, command, "Joining", "2 of 6 done, 0 leaving, 4 waiting", "waiting for the pause to end")

	s.resume()
	s.eventually("two more nodes to leave", func() error { return lab.Want(len(fleetOut(s)) == 2, "%v are out", fleetOut(s)) })
	out := fleetOut(s)[0]
	must(t, p.agents[slices.IndexFunc(old, func(n *lab.Node) bool { return n.Name == out })].Restart(s.ctx))
	for i := 2; i < 6; i++ {
		replace(i, p.waitTerminated(i + 1)[i])
	}
	requestWaitExit(s, command, 0, "6 of 6 done", `"done": 6`, "replaced by "+s.namespace+"-new-")

	load.Stop()
	if served, failed := load.Replies(); len(failed) > 0 || len(served) == 0 {
		t.Errorf("%d requests were served, and these failed: %v", len(served), failed)
	}
	s.expectNeverBelow("single", 1)
	s.expectNeverBelow("web", 4)
	s.waitSettled("web", 4)
	if most, terminated := mostOut(), len(p.aws.Calls(asgTerminate)); most != 2 || terminated != 6 {
		t.Errorf("%d nodes were out at once, and %d were terminated", most, terminated)
	}
	for _, node := range spare {
		if n := s.getNode(node); n.Annotations[departure.RequestAnnotation] != "" {
			t.Errorf("the new node %s became part of the roll", n.Name)
		}
	}
}

func TestRollOntoBrokenNodesHalts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options []lab.PodOption
		reason  string
	}{
		"surged":  {nil, "last ready pod"},
		"evicted": {[]lab.PodOption{lab.Annotation(surge.OptOutAnnotation, "false")}, "not ready elsewhere"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newPool(s, 3, "--surge-timeout=3s")
			for i, node := range s.nodes {
				s.deployment(fmt.Sprint("web", i), 1, append(c.options, lab.PreferNode(node))...)
			}
			for _, node := range s.nodes {
				s.setFull(node, true)
			}
			// It takes pods, and starts none.
			s.node("broken").StopKubelet()

			result := s.expect(1, []string{"roll", p.selector(), "--replace", "--yes", "-o=json"}, c.reason, "the roll stopped, because it failed on")
			var progress roll.Progress
			must(t, json.Unmarshal([]byte(result.Stdout), &progress))
			if progress.Failed != 1 || progress.Skipped != 2 || len(p.aws.Calls(asgTerminate)) > 0 {
				t.Errorf("the roll went on: %s", result)
			}
			for _, n := range progress.Nodes {
				i := slices.IndexFunc(s.nodes, func(node *lab.Node) bool { return node.Name == n.Name })
				if asgWaitInService(s, s.nodes[i]); n.State == roll.Skipped && !s.nodes[i].Runs()[0].Serving() {
					t.Errorf("%s was skipped, but lost its pod", n.Name)
				}
			}
			if slots := fleetSlots(s); len(slots) > 0 {
				t.Errorf("%d slots are left", len(slots))
			}
		})
	}
}

func TestRollCountsOnlyAReadyNodeOfItsGroup(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 3)
	command := p.roll(p.selector(), "--replace", "--yes")
	must(t, p.waitTerminated(1)[0].Remove(s.ctx))
	requestWaitShown(s, command, "waiting for a new node to take its place")
	p.waitToLaunch()

	gate := corev1.Taint{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
	s.node("gpu", lab.NodeLabel(nodeGroupLabel, "gpu"))
	p.addNode("cordoned", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	starting := p.addNode("starting", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{gate} })
	finder := func() string {
		lease, _ := s.Client.CoordinationV1().Leases(s.namespace).Get(s.ctx, "slot-scout", metav1.GetOptions{})
		return lease.ResourceVersion
	}
	for range 2 {
		before := finder()
		s.eventually("a waiter to look for new nodes", func() error { return lab.Want(finder() != before, "none has") })
	}
	if out := fleetOut(s); len(out) > 0 || len(p.aws.Calls(asgTerminate)) > 1 {
		t.Fatalf("the roll went on to %v", out)
	}

	must(t, starting.Update(s.ctx, func(n *corev1.Node) { n.Spec.Taints = nil }))
	requestWaitShown(s, command, "replaced by "+starting.Name)
	second := p.waitTerminated(2)[1]
	last := s.nodes[slices.IndexFunc(s.nodes[:3], func(n *lab.Node) bool { return !slices.Contains(p.waitTerminated(2), n) })]
	must(t, last.Remove(s.ctx)) // an autoscaler
	must(t, second.Remove(s.ctx))
	p.waitToLaunch()
	p.addNode("second")
	requestWaitExit(s, command, 0, last.Name+": done: its Node was removed", "Replaced 3 of 3 nodes.")
}

func TestRollHaltsWhenNoReplacementComes(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 2)
	command := p.roll(p.selector(), "--replace", "--yes", "--ready-timeout=3s")
	gone := p.waitTerminated(1)[0]
	must(t, gone.Remove(s.ctx))
	requestWaitExit(s, command, 1, gone.Name+" failed: after 3s", "the roll stopped, because it failed on "+gone.Name)
}

func TestRollIsCancelled(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 3)
	for _, node := range s.nodes {
		s.pod("db-"+node.Name, lab.OnNode(node), lab.Label(lab.AppLabel, "db"))
	}
	s.budget("db", 3)
	s.expect(0, []string{"roll", p.selector(), "--reboot", "--yes", "--wait=false"}, "The roll is under way")
	command := p.roll(p.selector(), "--reboot", "--join")
	requestWaitShown(s, command, "1 leaving, 2 waiting", "1 pod left")
	s.expect(1, []string{"roll", s.nodes[0].Name, "--replace", "--yes"}, "it is in another roll")

	s.expect(0, []string{"roll", p.selector(), "--cancel"}, "cancelled on 3 nodes")
	for _, node := range s.nodes {
		if n := s.getNode(node); !asgInService(n) {
			t.Errorf("%s is not back in service: %v", n.Name, n.Annotations)
		}
	}
	requestWaitExit(s, command, 1, "Rebooted 0 of 3 nodes", "withdrawn", "To roll only the rest: nodesteward roll --reboot "+s.nodes[0].Name)
	// Its exit code depends on whether another scene is rolling.
	if again := s.exec("roll", p.selector(), "--cancel"); !strings.Contains(again.Stdout, "No roll is under way") {
		t.Error(again)
	}
	s.expect(1, []string{"roll", p.selector(), "--reboot", "--yes", "--join"}, "no roll is under way")
	// Once a roll has replaced its last node, the names and labels that it was started with may match nothing.
	s.expect(1, []string{"roll", "replaced", "--replace", "--join"}, "no roll is under way", "history")
	s.expect(1, []string{"roll", "-l", "pool=replaced", "--replace", "--join"}, "no roll is under way", "history")
	if p.reboots() > 0 {
		t.Error("a host was rebooted")
	}
}

func TestRollStartsNothingUnlessEveryAgentCan(t *testing.T) {
	s := newScene(t)
	p := newPool(s, 1)
	able, noBus, tooOld := s.nodes[0], p.addNode("no-bus"), p.addNode("old")
	p.addNode("no-agent")
	s.agent(noBus, "--imds-endpoint=none")
	s.waitReported(noBus)
	must(t, tooOld.Update(s.ctx, func(n *corev1.Node) {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.ReportAnnotation, `{"version":1,"release":"b41775e"}`)
	}))
	s.pod("bare", lab.OnNode(able))

	s.expect(1, []string{"roll", p.selector(), "--reboot", "--yes"}, "3 nodes cannot be asked", "does not use D-Bus", "b41775e, is too old", "no agent has reported")
	s.expect(1, []string{"roll", able.Name, noBus.Name, "--replace", "--yes"}, "Auto Scaling group")
	s.expect(1, []string{"drain", tooOld.Name, "--wait-for-jobs=1m"}, "too old")
	s.expect(0, []string{"roll", "node/" + able.Name, "--reboot", "--dry-run"}, able.Name, s.namespace+"/bare")
	s.expect(1, []string{"roll", able.Name, "--reboot"}, "Start the roll?", "pass --yes")
	s.expect(1, []string{"roll", able.Name, "typo", "--reboot", "--yes"}, `no node "typo"`)
	s.expect(1, []string{"roll", "-l", "pool=none", "--reboot", "--yes"}, "no node has the labels")
	s.expect(2, []string{"roll", "--reboot", "--yes"}, "choose the nodes")
	s.expect(2, []string{"roll", able.Name, "--yes"}, "--replace and --reboot")
	s.expect(2, []string{"drain", able.Name, "--reboot", "--within=5m"}, "--within")
	for _, node := range s.nodes {
		if text := s.getNode(node).Annotations[departure.RequestAnnotation]; text != "" {
			t.Errorf("%s was asked %s", node.Name, text)
		}
	}

	// What only the host can say is found out before the drain.
	p.buses[0].Deny("CanReboot")
	s.expect(1, []string{"drain", able.Name, "--reboot"}, "the host cannot be rebooted")
	if !able.Run("bare").Serving() {
		t.Error("the node was drained")
	}
	p.agents[0].Kill()
	s.expect(1, []string{"roll", able.Name, "--reboot", "--yes", "--answer-timeout=1s"}, "no agent answered")
	if text := s.getNode(able).Annotations[departure.RequestAnnotation]; text != "" {
		t.Errorf("the unanswered request is still there: %s", text)
	}
}
