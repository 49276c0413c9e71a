package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

const drained = "cart"

// showKubectl drains a node of its own, which is gone again before the other parts begin.
func (s *stage) showKubectl(ctx context.Context) error {
	node, err := s.cluster.AddNode(ctx, "node-d")
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\n1. Someone runs kubectl drain\n\n")
	fmt.Fprintf(s.out, "  %s has one pod, on %s, and no budget. A new pod takes %s to be ready.\n", drained, node.Name, slowStart)
	fmt.Fprintf(s.out, "  Real HAProxy sends it %d requests a second, and retries none.\n\n", perSecond)
	agent, err := node.StartAgent(ctx, lab.AgentOptions{Flags: []string{"--kubelet-unit=", "--on-shutdown=ignore"}})
	if err != nil {
		return err
	}
	deployment := lab.Deployment(drained, 1, lab.PreferNode(node), lab.ReadyAfter(slowStart))
	if err := errors.Join(s.cluster.RunDeployment(ctx, namespace, deployment), agent.WaitReported(ctx)); err != nil {
		return err
	}
	address, err := s.young().ServePort(drained, append(slices.Clone(s.nodes), node)...)
	if err != nil {
		return err
	}
	url, haproxy, err := s.cluster.StartHAProxy(ctx, balancerLag, lab.Backend{Address: address, Health: s.agents[2].Address})
	if err != nil {
		return err
	}
	defer haproxy.Kill()

	load := lab.StartLoad(ctx, url, perSecond)
	err = s.narrateKubectl(ctx, node)
	load.Stop()
	var requests Requests
	requests.Served, requests.Failed = load.Replies()
	fmt.Fprintf(s.out, "\n  %s under kubectl drain: %s\n", drained, requests)
	return errors.Join(err, lab.Want(len(requests.Served) > 0 && len(requests.Failed) == 0, "%s noticed the drain", drained), node.Remove(ctx),
		s.removeDeployment(ctx))
}

func (s *stage) narrateKubectl(ctx context.Context, node *lab.Node) error {
	fmt.Fprintf(s.out, "  $ kubectl drain %s --ignore-daemonsets\n", node.Name)
	n := &narrator{stage: s, timeline: &Timeline{Notice: time.Now()}, told: map[string]bool{}}
	kubectl, err := node.KubectlDrain(ctx)
	if err != nil {
		return err
	}
	err = lab.Wait(ctx, lab.Patience, "kubectl to end", func() error {
		running := kubectl.Running()
		for line := range strings.Lines(kubectl.Logs()) {
			if _, refusal, found := strings.Cut(line, "denied the request: "); found {
				line, _, _ = strings.Cut("refused, and tries again in 5s: "+refusal, ", for at most")
			}
			if strings.HasPrefix(line, "refused") || strings.HasPrefix(line, "node/") {
				n.note(time.Now(), "kubectl", strings.TrimSpace(line))
			}
		}
		for _, other := range s.nodes {
			for _, run := range other.RunsOf(drained) {
				n.note(run.Bound, shortName(run.Pod), "replacement starts on "+other.Name+" while the old pod still serves")
				n.note(run.Started, shortName(run.Pod), "  replacement ready")
			}
		}
		old := node.Run(drained)
		n.note(old.Signalled, shortName(old.Pod), "evicted by the node's agent")
		n.print()
		return lab.Want(!running, "it says:\n%s", kubectl.Logs())
	})
	if err != nil {
		return err
	}
	return lab.Want(kubectl.ExitCode() == 0, "kubectl failed:\n%s", kubectl.Logs())
}

func (s *stage) removeDeployment(ctx context.Context) error {
	if err := s.cluster.Client.AppsV1().Deployments(namespace).Delete(ctx, drained, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return lab.Wait(ctx, lab.Patience, drained+" to go", func() error {
		pods, err := s.cluster.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: lab.AppLabel + "=" + drained})
		return errors.Join(err, lab.Want(err != nil || len(pods.Items) == 0, "it has a pod"))
	})
}
