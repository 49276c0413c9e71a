//go:build integration && storm

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

const (
	// stormShutdown is how long a machine lives once the group has agreed to terminate it. The group has no hook.
	stormShutdown = 5 * time.Second
	// stormLaunch is how long after a machine's end its replacement joins.
	stormLaunch = 10 * time.Second
)

// stormGroup plays EC2, Auto Scaling and the cloud controller: it ends machines, deletes their Nodes and launches others.
// The pods of a deleted Node are left to the real garbage collector.
type stormGroup struct {
	pool
	flags    []string
	replaced map[*lab.Node]bool
	// image is what replacements are launched with.
	image []lab.NodeOption

	mu         sync.Mutex
	byInstance map[string]*lab.Node
	ends       map[*lab.Node]time.Time
}

func newStormGroup(s *scene, flags ...string) *stormGroup {
	g := &stormGroup{
		pool: pool{scene: s, aws: awsfake.ForTest(s.t)}, flags: flags,
		replaced: map[*lab.Node]bool{}, byInstance: map[string]*lab.Node{}, ends: map[*lab.Node]time.Time{},
	}
	g.aws.OnCall(func(call awsfake.Call) {
		if call.Action == asgTerminate && call.Error == "" {
			g.mu.Lock()
			node := g.byInstance[call.Form.Get("InstanceId")]
			g.mu.Unlock()
			node.IMDS.SetTargetState("Terminated")
			g.endAt(node, time.Now().Add(stormShutdown))
		}
	})
	return g
}

// launch adds a machine with a host and an agent. go test -artifacts keeps the agent's log.
func (g *stormGroup) launch(options ...lab.NodeOption) {
	g.t.Helper()
	node := g.addNode(fmt.Sprintf("%02d", len(g.nodes)), options...)
	g.mu.Lock()
	g.byInstance[node.InstanceID] = node
	g.mu.Unlock()
	g.aws.AddGroup(awsfake.Group{Name: "workers"}, node.InstanceID)
	agent, err := node.StartAgent(g.ctx, lab.AgentOptions{
		Namespace: g.namespace, AWS: g.aws.URL, Bus: teardownBus(g.scene, node).Address, Flags: g.flags,
	})
	must(g.t, err)
	log := filepath.Join(g.t.ArtifactDir(), node.Name+".log")
	g.t.Cleanup(func() {
		agent.Kill()
		must(g.t, os.WriteFile(log, []byte(agent.Logs()), 0o600))
	})
}

// endAt cuts a machine's power at that time, whatever the test is doing then.
func (g *stormGroup) endAt(node *lab.Node, at time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if end, doomed := g.ends[node]; !doomed || at.Before(end) {
		g.ends[node] = at
		time.AfterFunc(time.Until(at), node.PowerOff)
	}
}

func (g *stormGroup) end(node *lab.Node) time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ends[node]
}

// departed returns the machines that have gone.
func (g *stormGroup) departed() []*lab.Node {
	return slices.DeleteFunc(slices.Clone(g.nodes), func(n *lab.Node) bool { return g.end(n).IsZero() || time.Now().Before(g.end(n)) })
}

// replaceEnded does what is due, and returns how many machines are still to go or to be replaced.
func (g *stormGroup) replaceEnded() (pending int) {
	g.t.Helper()
	for _, node := range g.nodes {
		switch end := g.end(node); {
		case end.IsZero() || g.replaced[node]:
		case time.Since(end) < stormLaunch:
			pending++
		default:
			g.aws.SetState(node.InstanceID, "")
			if err := g.Client.CoreV1().Nodes().Delete(g.ctx, node.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
				must(g.t, err)
			}
			g.launch(g.image...)
			g.replaced[node] = true
		}
	}
	return pending
}
