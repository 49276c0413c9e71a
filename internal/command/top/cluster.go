package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	agentSelector = "app.kubernetes.io/name=nodesteward,app.kubernetes.io/component=agent"
	running       = "status.phase=Running"
	// maxAsked is how many agents are asked at once.
	maxAsked = 16
)

// Cluster reads pods from the API server, and reports from their nodes' agents through it.
type Cluster struct {
	API *kube.Client
	// AgentNamespace is where the agents run. If it is empty, all namespaces are searched.
	AgentNamespace string
}

type podName struct{ namespace, name string }

// pod is what is kept of a running pod.
type pod struct {
	podName
	node       string
	workload   Workload
	replicaSet string
}

// Workload names what a pod belongs to. A pod with no controller is its own workload.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

func (w Workload) String() string {
	return w.Namespace + "/" + strings.ToLower(w.Kind) + "/" + w.Name
}

func newPod(from *corev1.Pod) pod {
	p := pod{podName: podName{from.Namespace, from.Name}, node: from.Spec.NodeName, workload: Workload{from.Namespace, "Pod", from.Name}}
	if owner := workload.Guess(from); !owner.IsZero() && !workload.IsStatic(from) {
		p.workload.Kind, p.workload.Name = owner.Kind, owner.Name
	}
	if controller := workload.ControllerOf(from); controller.Is(workload.ReplicaSet) {
		p.replicaSet = controller.Name
	}
	return p
}

// pods lists the running pods that a filter picks.
func (c *Cluster) pods(ctx context.Context, filter Filter) (map[podName]*pod, error) {
	selected := metav1.ListOptions{LabelSelector: filter.Selector, FieldSelector: running}
	all, err := kube.Collect(ctx, c.API.Pods(filter.Namespace).List, selected, newPod)
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", err)
	}
	picked := map[podName]*pod{}
	for _, p := range all {
		if filter.picks(p) {
			picked[p.podName] = &p
		}
	}
	return picked, nil
}

// agent is an agent's pod, and how to reach it.
type agent struct {
	podName
	node    string
	port    int32
	leaving bool
	// webConfig is set if its port may speak TLS.
	webConfig bool
}

func newAgent(from *corev1.Pod) agent {
	a := agent{podName: podName{from.Namespace, from.Name}, node: from.Spec.NodeName, port: 9873, leaving: from.DeletionTimestamp != nil}
	for _, c := range from.Spec.Containers {
		if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == "metrics" }); i >= 0 {
			a.port = c.Ports[i].ContainerPort
			a.webConfig = slices.ContainsFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "--web-config-file") })
			break
		}
	}
	return a
}

// agents returns the running agents by node.
func (c *Cluster) agents(ctx context.Context) (map[string]agent, error) {
	selected := metav1.ListOptions{LabelSelector: agentSelector, FieldSelector: running}
	all, err := kube.Collect(ctx, c.API.Pods(c.AgentNamespace).List, selected, newAgent)
	if err != nil {
		return nil, fmt.Errorf("find the agents (--agent-namespace looks in only one namespace): %w", err)
	}
	if len(all) == 0 {
		return nil, errors.New("found no running agent: no pod has the labels " + agentSelector)
	}
	// A tenant's pod may have the same labels.
	if slices.ContainsFunc(all, func(a agent) bool { return a.namespace != all[0].namespace }) {
		namespaces, err := cli.FindAgents(ctx, c.API.Nodes(), "")
		if err != nil {
			return nil, err
		}
		all = slices.DeleteFunc(all, func(a agent) bool { return !slices.Contains(namespaces, a.namespace) })
	}
	byNode := map[string]agent{}
	for _, a := range all {
		if other, found := byNode[a.node]; !found || other.leaving {
			byNode[a.node] = a
		}
	}
	return byNode, nil
}

// Unanswered is a node whose pods are left out.
type Unanswered struct {
	Node  string `json:"node"`
	Cause string `json:"cause"`
}

// askAgents asks the agents of the pods' nodes. It hands over one report at a time, so that none has to be kept.
func (c *Cluster) askAgents(ctx context.Context, pods map[podName]*pod, take func(*cgroup.Report)) (unanswered []Unanswered, err error) {
	agents, err := c.agents(ctx)
	if err != nil {
		return nil, err
	}
	nodes := map[string]bool{}
	for _, p := range pods {
		nodes[p.node] = true
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(maxAsked)
	for node := range nodes {
		group.Go(func() error {
			report, err := (*cgroup.Report)(nil), errors.New("no agent runs there")
			if a, found := agents[node]; found {
				report, err = c.ask(ctx, a)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				unanswered = append(unanswered, Unanswered{node, err.Error()})
			} else {
				take(report)
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(unanswered, func(a, b Unanswered) int { return cmp.Compare(a.Node, b.Node) })
	if len(unanswered) == len(nodes) {
		return nil, fmt.Errorf("no agent answered, of %d asked; on %s: %s", len(nodes), unanswered[0].Node, unanswered[0].Cause)
	}
	return unanswered, nil
}

func (c *Cluster) ask(ctx context.Context, a agent) (*cgroup.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	get := func(scheme string) (*cgroup.Report, error) {
		body, err := c.API.Core().Get().Namespace(a.namespace).Resource("pods").Name(fmt.Sprintf("%s:%s:%d", scheme, a.name, a.port)).
			SubResource("proxy").Suffix(route).Stream(ctx)
		if err != nil {
			return nil, err
		}
		defer body.Close()
		return decodeReport(body)
	}
	report, err := get("http")
	if err != nil && a.webConfig {
		var secureErr error
		report, secureErr = get("https")
		if secureErr == nil {
			return report, nil
		}
		err = fmt.Errorf("%w; with TLS: %w", err, secureErr)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer in %s", agentTimeout)
	}
	return report, err
}

// nodeLabel returns one label's value for each node.
func (c *Cluster) nodeLabel(ctx context.Context, key string) (map[string]string, error) {
	values := map[string]string{}
	err := kube.Each(ctx, c.API.Nodes().List, metav1.ListOptions{}, func(n *corev1.Node) { values[n.Name] = n.Labels[key] })
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	return values, nil
}
