package request

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Loss is something that a request would destroy for good.
type Loss struct {
	Node string `json:"node"`
	// Pod is one that has no controller, as namespace/name. Volume is a local PersistentVolume, and Claim is bound to it.
	Pod    string `json:"pod,omitempty"`
	Volume string `json:"volume,omitempty"`
	Claim  string `json:"claim,omitempty"`
}

func (l Loss) String() string {
	if l.Pod != "" {
		return fmt.Sprintf("the pod %s on %s, which has no controller to start it again", l.Pod, l.Node)
	}
	return fmt.Sprintf("the local volume %s on %s, with the data of claim %s", l.Volume, l.Node, l.Claim)
}

// FindLosses lets a command refuse at once what the agents would hold back. With an error, there may be more.
func FindLosses(ctx context.Context, api *kube.Client, nodes []*corev1.Node, wanted departure.Request) ([]Loss, error) {
	losses, err := lostPods(ctx, api, nodes, wanted)
	if wanted.Action == departure.Replace || wanted.Action == departure.Retire {
		volumes, volumesErr := eviction.Client{API: api}.LocalVolumes(ctx, nodes...)
		for _, v := range volumes {
			losses = append(losses, Loss{Node: v.Node, Volume: v.Name, Claim: v.Claim})
		}
		err = errors.Join(err, volumesErr)
	}
	slices.SortFunc(losses, func(a, b Loss) int { return strings.Compare(a.String(), b.String()) })
	return losses, err
}

// lostPods finds none if the machine is about to be ended, since a refusal would then cost every pod its shutdown.
func lostPods(ctx context.Context, api *kube.Client, nodes []*corev1.Node, wanted departure.Request) ([]Loss, error) {
	if wanted.Action == departure.Retire || len(nodes) == 0 {
		return nil, nil
	}
	var selected metav1.ListOptions
	if len(nodes) == 1 {
		selected = node.PodsOn(nodes[0].Name)
	}
	chosen := map[string]bool{}
	for _, n := range nodes {
		chosen[n.Name] = true
	}
	rules := eviction.Rules{Plan: departure.Plan{Voluntary: true, Options: wanted.Options}}
	losses, err := kube.Collect(ctx, api.Pods(metav1.NamespaceAll).List, selected, func(pod *corev1.Pod) Loss {
		mayFinish := wanted.Within == 0 && rules.WaitsForJob(pod)
		if !chosen[pod.Spec.NodeName] || pod.DeletionTimestamp != nil || !eviction.IsLostIfEvicted(pod) || mayFinish {
			return Loss{}
		}
		return Loss{Node: pod.Spec.NodeName, Pod: workload.Name(pod)}
	})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	return slices.DeleteFunc(losses, func(l Loss) bool { return l == Loss{} }), nil
}

// RefuseLosses returns an error if there are any, and the request does not have --force.
func RefuseLosses(losses []Loss, wanted departure.Request) error {
	if len(losses) == 0 || wanted.Force {
		return nil
	}
	advice := "pass --force"
	if slices.ContainsFunc(losses, func(l Loss) bool { return l.Pod != "" }) {
		advice += ", or annotate such a pod " + departure.SafeToEvictAnnotation + "=true"
	}
	return fmt.Errorf("nothing was started, because it would destroy %s. To go ahead all the same, %s", eviction.FirstFew(losses), advice)
}

// LossLines lists the losses for a dry run or a question.
func LossLines(losses []Loss, wanted departure.Request) []string {
	if len(losses) == 0 {
		return nil
	}
	lines := []string{"", "What it would destroy, and so needs --force:"}
	if wanted.Force {
		lines[1] = "What it destroys, with --force:"
	}
	for _, loss := range losses {
		lines = append(lines, "  "+loss.String())
	}
	return lines
}
