package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// rereadPods spares the API server a list of every agent's pod at each redraw.
const rereadPods = 10 * time.Second

// OwnPods counts the pods of the agents and of the webhook. A Node's report outlives its agent, so only these show which run.
type OwnPods struct {
	Agents        int `json:"agents"`
	AgentsReady   int `json:"agentsReady"`
	Webhooks      int `json:"webhooks"`
	WebhooksReady int `json:"webhooksReady"`

	// served has the nodes with a ready agent.
	served map[string]bool
}

// PodsOf returns a Source's Pods.
func PodsOf(agents cli.AgentNamespaces, in func(namespace string) kube.Pods) func(context.Context) (*OwnPods, error) {
	var last *OwnPods
	var read time.Time
	return func(ctx context.Context) (*OwnPods, error) {
		if last != nil && time.Since(read) < rereadPods {
			return last, nil
		}
		found := &OwnPods{served: map[string]bool{}}
		selected := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=nodesteward"}
		err := kube.Each(ctx, in(agents.Scope()).List, selected, func(pod *corev1.Pod) {
			if slices.Contains(agents, pod.Namespace) {
				found.add(pod)
			}
		})
		if err != nil {
			return nil, fmt.Errorf("list pods: %w", err)
		}
		last, read = found, time.Now()
		return found, nil
	}
}

func (o *OwnPods) add(pod *corev1.Pod) {
	var ready int
	if workload.IsReady(pod) {
		ready = 1
	}
	switch pod.Labels["app.kubernetes.io/component"] {
	case "agent":
		o.Agents, o.AgentsReady = o.Agents+1, o.AgentsReady+ready
		o.served[pod.Spec.NodeName] = o.served[pod.Spec.NodeName] || ready == 1
	case "webhook":
		o.Webhooks, o.WebhooksReady = o.Webhooks+1, o.WebhooksReady+ready
	}
}
