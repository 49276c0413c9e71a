//go:build integration

package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

const nodeGroupLabel = "eks.amazonaws.com/nodegroup"

// pool is a scene's nodes, with an agent and a host each, in one Auto Scaling group.
type pool struct {
	*scene
	aws    *awsfake.Server
	agents []*lab.Agent
	buses  []*dbusfake.Bus
	// rebooted gets the index of each host that goes down for a reboot.
	rebooted chan int
}

func newPool(s *scene, size int, flags ...string) *pool {
	s.t.Helper()
	for i := range size {
		s.node(fmt.Sprint(i), lab.NodeLabel(nodeGroupLabel, s.namespace))
	}
	return poolOf(s, flags...)
}

// poolOf takes the nodes that the scene has.
func poolOf(s *scene, flags ...string) *pool {
	s.t.Helper()
	p := &pool{scene: s, aws: asgGroup(s, s.nodes...), rebooted: make(chan int, 100)}
	for i, node := range s.nodes {
		bus := dbusfake.ForTest(s.t)
		bus.SetInhibitLimit(time.Hour) // the agent's own reboot must not wait for its lock
		bus.OnReboot(func() { p.rebooted <- i })
		agent := s.agentWith(node, lab.AgentOptions{AWS: p.aws.URL, Bus: bus.Address, Flags: append([]string{"--max-concurrent=5"}, flags...)})
		p.agents, p.buses = append(p.agents, agent), append(p.buses, bus)
	}
	for _, node := range s.nodes {
		s.waitReported(node)
	}
	return p
}

// waitReported waits until the node's agent has published that all its checks pass.
func (s *scene) waitReported(node *lab.Node) {
	s.t.Helper()
	s.waitNode(node, "the agent's report", func(n *corev1.Node) bool {
		report, _ := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
		return report != nil && !slices.ContainsFunc(report.Checks, func(c departure.Check) bool { return !c.OK })
	})
}

func (p *pool) addNode(name string, options ...lab.NodeOption) *lab.Node {
	p.t.Helper()
	return p.node(name, append(options, lab.NodeLabel(nodeGroupLabel, p.namespace))...)
}

func (p *pool) selector() string { return "-l=" + nodeGroupLabel + "=" + p.namespace }

// roll runs the command in the background, as the administrator.
func (p *pool) roll(args ...string) *lab.Process {
	p.t.Helper()
	home := p.t.TempDir()
	cmd, err := lab.Command(home, append([]string{"roll", "--kubeconfig=" + p.Kubeconfig}, args...)...)
	must(p.t, err)
	process, err := lab.StartProcess(cmd, filepath.Join(home, "log"))
	must(p.t, err)
	p.t.Cleanup(process.Kill)
	return process
}

// expect runs a command, and wants an exit status and some words.
func (s *scene) expect(code int, args []string, words ...string) lab.Result {
	s.t.Helper()
	result := s.exec(args...)
	if result.Code != code || !containsAll(result.Stdout+result.Stderr, words...) {
		s.t.Fatalf("%q: want exit %d and %q, got %s", args, code, words, result)
	}
	return result
}

func (s *scene) pause(flags ...string) {
	s.t.Helper()
	s.waitNamespaceReported()
	s.expect(0, append([]string{"pause", "--namespace", s.namespace}, flags...), "Paused until")
}

func (s *scene) resume() {
	s.t.Helper()
	s.expect(0, []string{"resume", "--namespace", s.namespace}, "Resumed")
}

// waitTerminated waits until the group has been asked to terminate so many instances, and returns their nodes in that order.
func (p *pool) waitTerminated(count int) (nodes []*lab.Node) {
	p.t.Helper()
	p.eventually(fmt.Sprint(count, " terminations"), func() error {
		calls := p.aws.Calls(asgTerminate)
		return lab.Want(len(calls) >= count, "there are %d", len(calls))
	})
	for _, call := range p.aws.Calls(asgTerminate) {
		nodes = append(nodes, p.nodes[slices.IndexFunc(p.nodes, func(n *lab.Node) bool { return n.InstanceID == call.Form.Get("InstanceId") })])
	}
	return nodes
}

// waitToLaunch lets a second pass after the last termination, as any real launch does. Nodes' times are whole seconds.
func (p *pool) waitToLaunch() {
	p.t.Helper()
	for _, call := range p.aws.Calls(asgTerminate) {
		p.eventually("the next second", func() error { return lab.Want(time.Since(call.At) > time.Second, "it has not come") })
	}
}

// waitDown waits for the next host to go down for a reboot, and ends its kubelet and agent.
func (p *pool) waitDown() int {
	p.t.Helper()
	select {
	case i := <-p.rebooted:
		p.agents[i].Kill()
		p.nodes[i].StopKubelet()
		return i
	case <-time.After(lab.Patience):
		p.t.Fatal("no host has rebooted")
		return 0
	}
}

func (p *pool) bringUp(i int) {
	p.t.Helper()
	must(p.t, p.buses[i].SetShutdown(false))
	must(p.t, p.nodes[i].Reboot(p.ctx))
	must(p.t, p.agents[i].Start(p.ctx))
}

func (p *pool) reboots() (n int) {
	for _, bus := range p.buses {
		n += len(bus.Calls("Reboot"))
	}
	return n
}

// watchMostOut returns a function that gives the most nodes of the scene that have been cordoned at once.
func (p *pool) watchMostOut() func() int {
	p.t.Helper()
	ctx, stop := context.WithCancel(p.ctx)
	events, err := p.Client.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{LabelSelector: sceneLabel + "=" + p.namespace, ResourceVersion: "0"})
	must(p.t, err)
	var watching sync.WaitGroup
	most, out := 0, map[string]bool{}
	watching.Go(func() {
		for event := range events.ResultChan() {
			if n, ok := event.Object.(*corev1.Node); ok {
				if out[n.Name] = true; !n.Spec.Unschedulable || event.Type == watch.Deleted {
					delete(out, n.Name)
				}
				most = max(most, len(out))
			}
		}
	})
	return func() int {
		stop()
		watching.Wait()
		return most
	}
}
