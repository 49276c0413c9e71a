//go:build integration

package integration

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

const asgLaunch = "LaunchInstances"

// growingPool is a group with room to grow. While a test waits in until, it boots what was launched,
// ends what was terminated, and makes up for what it lacks.
type growingPool struct {
	*pool
	flags []string
	// old are the first nodes.
	old []*lab.Node
	// image is what new machines are launched with. They do not join while stuck is set.
	image []lab.NodeOption
	stuck bool
	// lingers keeps a terminated machine running.
	lingers func(*lab.Node) bool
}

// holdsOnePod makes a node full with one pod that needsTwoCPUs.
func holdsOnePod(n *corev1.Node) {
	n.Status.Allocatable[corev1.ResourceCPU], n.Labels[corev1.LabelTopologyZone] = resource.MustParse("3"), imdsfake.Zone
}

// newFullPool has a pod of the Deployment web on each node, and no room for another.
func newFullPool(s *scene, size int, group awsfake.Group, flags ...string) *growingPool {
	s.t.Helper()
	p := &growingPool{pool: &pool{scene: s, aws: awsfake.ForTest(s.t)}, flags: flags}
	p.lingers = p.isEndingItsLaunch
	group.Name = "workers"
	for i := range size {
		node := p.addNode(fmt.Sprint(i), holdsOnePod)
		p.aws.AddGroup(group, node.InstanceID)
		p.old = append(p.old, node)
	}
	for _, node := range p.old {
		p.startAgent(node)
		s.waitNode(node, "the agent to ask whether it can launch", func(n *corev1.Node) bool {
			report, _ := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
			return report != nil && report.LaunchFirst != nil
		})
		s.waitReported(node)
	}
	s.deployment("web", int32(size), needsTwoCPUs)
	return p
}

// isEndingItsLaunch gives an agent that has terminated its own machine the time to delete its Lease. A real machine takes seconds to stop.
func (p *growingPool) isEndingItsLaunch(node *lab.Node) bool {
	return slices.ContainsFunc(p.agents, func(a *lab.Agent) bool { return a.Node == node && a.Running() }) &&
		slices.ContainsFunc(p.launches(), func(l fleet.Launch) bool { return l.Node == node.Name && l.Before.Desired == 0 })
}

func (p *growingPool) launches() (found []fleet.Launch) {
	p.t.Helper()
	leases, err := p.Client.CoordinationV1().Leases(p.namespace).List(p.ctx, metav1.ListOptions{})
	must(p.t, err)
	for _, l := range leases.Items {
		if launch, ok := fleet.LaunchIn(l.ObjectMeta); ok {
			launch.Node = ptr.Deref(l.Spec.HolderIdentity, "")
			found = append(found, launch)
		}
	}
	return found
}

func (p *growingPool) startAgent(node *lab.Node) {
	p.t.Helper()
	// The variable is Pod Identity's. The lab's made-up keys come before it.
	p.agents = append(p.agents, p.agentWith(node, lab.AgentOptions{
		AWS: p.aws.URL, Flags: append([]string{"--max-concurrent=5"}, p.flags...), Env: []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + p.aws.URL},
	}))
}

func (p *growingPool) boot(options ...lab.NodeOption) *lab.Node {
	p.t.Helper()
	return p.addNode(fmt.Sprint("new-", len(p.nodes)), slices.Concat(options, p.image, []lab.NodeOption{holdsOnePod})...)
}

func (p *growingPool) tend() {
	p.t.Helper()
	for _, id := range p.aws.Members("Pending") {
		if !p.stuck {
			p.aws.SetState(id, "InService")
			p.startAgent(p.boot(lab.Instance(id)))
		}
	}
	for _, id := range p.aws.Members("Terminating") {
		if i := slices.IndexFunc(p.nodes, func(n *lab.Node) bool { return n.InstanceID == id }); i >= 0 {
			if p.lingers(p.nodes[i]) {
				return
			}
			must(p.t, p.nodes[i].Remove(p.ctx))
		}
		p.aws.SetState(id, "")
	}
	// The group is asked twice, because a termination between two questions could make it seem short.
	if len(p.aws.Members("InService", "Pending", "Terminating")) < p.aws.Desired("workers") &&
		p.aws.Desired("workers") > len(p.aws.Members("InService", "Pending")) {
		p.waitToLaunch()
		node := p.boot()
		p.aws.Refill("workers", node.InstanceID)
		p.startAgent(node)
	}
}

// until waits anew after each machine that comes.
func (p *growingPool) until(what string, check func() error) {
	p.t.Helper()
	for done := false; !done; {
		before := len(p.nodes)
		p.eventually(what, func() error {
			p.tend()
			err := check()
			if done = err == nil; len(p.nodes) > before {
				return nil
			}
			return err
		})
	}
}

func (p *growingPool) finish(command *lab.Process, code int, words ...string) {
	p.t.Helper()
	p.until("the command to end", func() error { return lab.Want(!command.Running(), "it shows:\n%s", command.Logs()) })
	if command.ExitCode() != code || !containsAll(command.Logs(), words...) {
		p.t.Fatalf("want exit %d and %q, got exit %d:\n%s", code, words, command.ExitCode(), command.Logs())
	}
}

func (p *growingPool) expectSize(size int) {
	p.t.Helper()
	p.until(fmt.Sprintf("the group to have %d instances, with no Lease of a launch", size), func() error {
		members, desired := p.aws.Members("InService", "Pending", "Terminating"), p.aws.Desired("workers")
		if left := p.launches(); len(left) > 0 {
			return fmt.Errorf("there is %+v", left)
		}
		return lab.Want(len(members) == size && desired == size, "it has %v, and wants %d", members, desired)
	})
}

// expectSettled wants the group at its old size, with so many of its old nodes in service, and so many launches.
func (p *growingPool) expectSettled(old, launches int) {
	p.t.Helper()
	p.expectSize(len(p.old))
	staying := slices.DeleteFunc(slices.Clone(p.old), func(n *lab.Node) bool { return p.aws.Instance(n.InstanceID).State != "InService" })
	if len(staying) != old || p.aws.Launched() != launches {
		p.t.Fatalf("%d old nodes stay after %d launches, want %d after %d", len(staying), p.aws.Launched(), old, launches)
	}
	for _, node := range staying {
		asgWaitInService(p.scene, node)
	}
}

func (p *growingPool) expectNeverShort(since time.Time) {
	p.t.Helper()
	if short := lab.TimeShort(runsOn(p.nodes, "web"), len(p.old), since, time.Now()); short > 0 {
		p.t.Errorf("web was below its replica count for %s", short)
	}
}

// killAtEachStep ends an agent with kill -9 once at each state of its record, and once as each call to AWS has taken effect.
// The function that it returns must be called while the test waits, and says how often that has happened.
func (p *growingPool) killAtEachStep(agent *lab.Agent) func() int {
	seen, calls := map[string]bool{}, make(chan string)
	answered := make(chan struct{})
	p.aws.OnCall(func(call awsfake.Call) {
		if call.Error == "" && (call.Action == asgLaunch || call.Action == asgTerminate) {
			select {
			case calls <- call.Action:
				<-answered
			case <-p.ctx.Done():
			}
		}
	})
	return func() int {
		var at string
		release := func() {}
		select {
		case at = <-calls:
			release = func() { answered <- struct{}{} }
		default:
			if n, err := agent.Node.Get(p.ctx); err == nil {
				if r, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation); r != nil {
					at = fmt.Sprint(r.Action, r.Progress.Step, r.Progress.Waiting, r.ToUndo.Launch.Instance, r.ToUndo.Launch.Node)
				}
			}
		}
		if at == "" || seen[at] {
			release()
			return len(seen)
		}
		seen[at] = true
		agent.Kill()
		release()
		must(p.t, agent.Start(p.ctx))
		return len(seen)
	}
}
