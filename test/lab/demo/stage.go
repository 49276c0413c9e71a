package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

const (
	namespace = "shop"
	day       = 24 * time.Hour
)

// The workloads that take requests. The first two differ only in whether they surge.
const (
	surgeOn  = "checkout"
	surgeOff = "search"
	ingress  = "ingress"
)

// stage is the cluster and all that runs on it. The first node is the oldest, and gets the notice.
type stage struct {
	out     io.Writer
	cluster *lab.Cluster
	nodes   []*lab.Node
	agents  []*lab.Agent
	buses   []*dbusfake.Bus
	traffic map[string]*traffic // by app
}

// traffic is one service's balancer, and the requests that go through it.
type traffic struct {
	haproxy *lab.Process
	load    *lab.Load
}

func (s *stage) doomed() *lab.Node { return s.nodes[0] }
func (s *stage) young() *lab.Node  { return s.nodes[2] }

func (s *stage) build(ctx context.Context) (err error) {
	// These are used late, but a run that cannot get them should fail before it starts anything.
	for _, program := range []string{"haproxy", "dbus-daemon", "kubectl"} {
		if _, err := parts.Find(ctx, program); err != nil {
			return err
		}
	}
	if _, err := lab.Binary(); err != nil {
		return err
	}
	if s.cluster, err = lab.Start(ctx, lab.Options{}); err != nil {
		return err
	}
	fmt.Fprintln(s.out, "Starting nodes, workloads and agents ...")
	for i, age := range []time.Duration{11 * day, 8 * day, 0} {
		node, err := s.cluster.AddNode(ctx, fmt.Sprintf("node-%c", 'a'+i))
		if err != nil {
			return err
		}
		node.IMDS.SetLaunched(time.Now().Add(-age - time.Hour))
		s.nodes = append(s.nodes, node)
	}
	if err := s.startWorkloads(ctx); err != nil {
		return err
	}
	for _, node := range s.nodes {
		if err := s.startAgent(ctx, node); err != nil {
			return err
		}
	}
	return startWebhook(ctx, s.cluster)
}

// roles says why each workload leaves when it does.
var roles = map[string]string{
	surgeOn:  "one replica, with surge",
	surgeOff: "one replica, with surge off",
	"web":    "three replicas under a budget",
	ingress:  "it takes traffic on a host port",
	"legacy": "no surge, and a closed budget",
	"dns":    "system-critical, so after the others",
	"logs":   "a daemon that asked to stop last",
}

func (s *stage) startWorkloads(ctx context.Context) error {
	c := s.cluster
	if err := c.CreateNamespace(ctx, namespace); err != nil {
		return err
	}
	here, brief := lab.PreferNode(s.doomed()), lab.Grace(2*time.Second)
	starting := lab.ReadyAfter(1500 * time.Millisecond)
	exit := func(seconds int) lab.PodOption { return lab.ExitAfter(time.Duration(seconds) * time.Second) }
	slow, noSurge := lab.ReadyAfter(slowStart), lab.Annotation(surge.OptOutAnnotation, "false")
	var workloads errgroup.Group
	for _, deployment := range []*appsv1.Deployment{
		lab.Deployment(surgeOn, 1, here, slow, brief, exit(1)),
		lab.Deployment(surgeOff, 1, here, slow, brief, exit(1), noSurge),
		lab.Deployment("web", 3, here, starting, brief, exit(1)),
		lab.Deployment("legacy", 1, here, starting, exit(2), noSurge),
		lab.Deployment("dns", 1, here, starting, brief, exit(1), lab.Critical()),
		// Every node has one, so an extra pod would find no free port.
		lab.Deployment(ingress, 3, brief, exit(1), lab.HostPort(80), noSurge),
	} {
		workloads.Go(func() error { return c.RunDeployment(ctx, namespace, deployment) })
	}
	logs := lab.DaemonSet("logs", brief, exit(1), lab.Annotation(departure.StopOnDrainAnnotation, "true"))
	workloads.Go(func() error { return c.RunDaemonSet(ctx, namespace, logs) })
	if err := workloads.Wait(); err != nil {
		return err
	}
	return errors.Join(c.ApplyBudget(ctx, namespace, lab.Budget("web", 2)), c.ApplyBudget(ctx, namespace, lab.Budget("legacy", 1)))
}

func (s *stage) startAgent(ctx context.Context, node *lab.Node) error {
	bus, err := dbusfake.Start(ctx)
	if err != nil {
		return err
	}
	s.buses = append(s.buses, bus)
	bus.AddUnit("kubelet.service", dbusfake.Unit{Active: true, OnStop: func() error { node.StopKubelet(); return nil }})
	agent, err := node.StartAgent(ctx, lab.AgentOptions{
		Bus: bus.Address, Flags: []string{"--lb-wait=" + balancerWait.String(), "--lb-linger=" + linger.String()},
	})
	if err != nil {
		return err
	}
	s.agents = append(s.agents, agent)
	return agent.WaitReady(ctx)
}

func (s *stage) startTraffic(ctx context.Context) error {
	fmt.Fprintf(s.out, "  Real HAProxy sends %d requests a second to each of %s, %s and %s, and retries none.\n", perSecond, surgeOn, surgeOff, ingress)
	fmt.Fprintf(s.out, "  It takes up to %s to believe a node's /lb-health.\n", balancerLag)
	s.traffic = map[string]*traffic{surgeOn: {}, surgeOff: {}, ingress: {}}
	var starts errgroup.Group
	for app, t := range s.traffic {
		starts.Go(func() error {
			url, haproxy, err := s.startBalancer(ctx, app)
			if err == nil {
				t.haproxy, t.load = haproxy, lab.StartLoad(ctx, url, perSecond)
			}
			return err
		})
	}
	return starts.Wait()
}

// startBalancer reaches the ingress on its host port, and any other app on a NodePort.
func (s *stage) startBalancer(ctx context.Context, app string) (url string, haproxy *lab.Process, err error) {
	var backends []lab.Backend
	for i, node := range s.nodes {
		from := s.nodes
		if app == ingress {
			from = []*lab.Node{node}
		}
		address, err := node.ServePort(app, from...)
		if err != nil {
			return "", nil, err
		}
		backends = append(backends, lab.Backend{Address: address, Health: s.agents[i].Address})
	}
	return s.cluster.StartHAProxy(ctx, balancerLag, backends...)
}

func (s *stage) stopTraffic() {
	for _, t := range s.traffic {
		if t.load != nil {
			t.load.Stop()
		}
	}
}

func (s *stage) close() {
	s.stopTraffic()
	if s.cluster != nil {
		s.cluster.Close()
	}
	for _, bus := range s.buses {
		bus.Close()
	}
}
