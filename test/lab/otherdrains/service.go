// Package otherdrains has the real Karpenter and cluster-autoscaler drain nodes under a service that is slow to start,
// with nodesteward or without. The tests and the benchmarks share it.
package otherdrains

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	// App is the name of each service's Deployment.
	App = "web"
	// SlowStart is how long its pods take to be ready.
	SlowStart = 15 * time.Second

	poolLabel = "lab.nodesteward.dev/pool"
	// patience has room for Karpenter's own waits, on a busy machine.
	patience = 5 * time.Minute
)

// Options adjusts a service. The zero value is one replica, without nodesteward.
type Options struct {
	// Protected gives the service's first nodes agents, and its namespace the webhook. Both get Binary and Flags.
	Protected bool
	Binary    string
	Flags     []string
	Replicas  int32
}

// Service is a Deployment with a namespace and a pool of nodes that both have its Name. Each of its pods fills a node of 2 CPUs.
type Service struct {
	Name string
	// Old are the nodes that its first pods run on, and Agents theirs.
	Old    []*lab.Node
	Agents []*lab.Agent

	cluster *lab.Cluster
	options Options
	began   time.Time
	// nodes returns every node that the pool has had, and bought how many of them the tool has asked for.
	nodes  func() []*lab.Node
	bought func() int
}

// Result is what a drain did to a service.
type Result struct {
	// Short is for how long fewer pods served than it has replicas.
	Short time.Duration
	// Handover is the time from the last replacement being ready to the last old pod's SIGTERM.
	Handover time.Duration
	// Bought is how many nodes the tool asked for during the drain.
	Bought int
}

func newService(c *lab.Cluster, options Options) *Service {
	options.Replicas = cmp.Or(options.Replicas, 1)
	return &Service{Name: "pool-" + lab.RandomSuffix(), cluster: c, options: options}
}

func (s *Service) start(ctx context.Context) error {
	if err := s.cluster.CreateNamespace(ctx, s.Name); err != nil {
		return err
	}
	fillsNode := func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m")}
	}
	deployment := lab.Deployment(App, s.options.Replicas, lab.Select(poolLabel, s.Name), lab.ReadyAfter(SlowStart), fillsNode)
	if err := s.cluster.RunDeployment(ctx, s.Name, deployment); err != nil {
		return err
	}
	s.Old = s.nodes()
	if s.options.Protected {
		if err := s.protect(ctx); err != nil {
			return err
		}
	}
	s.began = time.Now()
	return nil
}

func (s *Service) protect(ctx context.Context) error {
	for _, node := range s.Old {
		agent, err := node.StartAgent(ctx, lab.AgentOptions{
			Binary: s.options.Binary, Flags: append([]string{"--kubelet-unit=", "--on-shutdown=ignore"}, s.options.Flags...),
		})
		if err != nil {
			return err
		}
		if err := agent.WaitReported(ctx); err != nil {
			return err
		}
		s.Agents = append(s.Agents, agent)
	}
	_, err := s.cluster.StartWebhook(ctx, lab.WebhookOptions{Namespace: s.Name, Binary: s.options.Binary, Flags: s.options.Flags})
	return err
}

func runsOn(nodes []*lab.Node) (runs []lab.PodRun) {
	for _, node := range nodes {
		runs = append(runs, node.RunsOf(App)...)
	}
	return runs
}

// WaitMoved waits until only other nodes serve, with all the replicas.
func (s *Service) WaitMoved(ctx context.Context) (Result, error) {
	err := lab.Wait(ctx, patience, "the pods of "+s.Name+" to move", func() error {
		serving := slices.DeleteFunc(runsOn(s.nodes()), func(run lab.PodRun) bool { return !run.Serving() })
		return errors.Join(
			lab.Want(!slices.ContainsFunc(runsOn(s.Old), lab.PodRun.Serving), "an old one serves"),
			lab.Want(len(serving) == int(s.options.Replicas), "%d serve", len(serving)))
	})
	if err != nil {
		return Result{}, err
	}
	runs := runsOn(s.nodes())
	lastReady := slices.MaxFunc(runs, func(a, b lab.PodRun) int { return a.Started.Compare(b.Started) }).Started
	lastSignal := slices.MaxFunc(runs, func(a, b lab.PodRun) int { return a.Signalled.Compare(b.Signalled) }).Signalled
	return Result{lab.TimeShort(runs, int(s.options.Replicas), s.began, time.Now()), lastSignal.Sub(lastReady), s.bought()}, nil
}

// addNode adds a machine that no tool has bought.
func (s *Service) addNode(ctx context.Context, options ...lab.NodeOption) (*lab.Node, error) {
	return s.cluster.AddNode(ctx, s.Name+"-"+lab.RandomSuffix(), append(options, lab.NodeLabel(poolLabel, s.Name))...)
}
