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

// FindLosses lets a command refuse at once what a node's agent would hold back. With an error, there may be more.
func FindLosses(ctx context.Context, api *kube.Client, n *corev1.Node, wanted departure.Request) ([]Loss, error) {
	finder := NewLossFinder([]*corev1.Node{n}, wanted)
	var podsErr error
	// If the machine is about to be ended, a refusal would cost every pod its shutdown.
	if wanted.Action != departure.Retire {
		if err := kube.Each(ctx, api.Pods(metav1.NamespaceAll).List, node.PodsOn(n.Name), finder.AddPod); err != nil {
			podsErr = fmt.Errorf("list pods: %w", err)
		}
	}
	losses, err := finder.Losses(ctx, api)
	return losses, errors.Join(podsErr, err)
}

// LossFinder is FindLosses for a caller that lists the pods anyway.
type LossFinder struct {
	nodes  []*corev1.Node
	chosen map[string]bool
	wanted departure.Request
	pods   []Loss
}

// NewLossFinder returns one that has seen no pod.
func NewLossFinder(nodes []*corev1.Node, wanted departure.Request) *LossFinder {
	f := &LossFinder{nodes: nodes, chosen: map[string]bool{}, wanted: wanted}
	for _, n := range nodes {
		f.chosen[n.Name] = true
	}
	return f
}

// AddPod takes a pod of any node.
func (f *LossFinder) AddPod(pod *corev1.Pod) {
	rules := eviction.Rules{Plan: departure.Plan{Voluntary: true, Options: f.wanted.Options}}
	mayFinish := f.wanted.Within == 0 && rules.WaitsForJob(pod)
	if f.chosen[pod.Spec.NodeName] && pod.DeletionTimestamp == nil && eviction.IsLostIfEvicted(pod) && !mayFinish {
		f.pods = append(f.pods, Loss{Node: pod.Spec.NodeName, Pod: workload.Name(pod)})
	}
}

// Losses reads the nodes' local volumes, and returns them with the pods that would be lost. With an error, there may be more.
func (f *LossFinder) Losses(ctx context.Context, api *kube.Client) (losses []Loss, err error) {
	losses = slices.Clone(f.pods)
	if f.wanted.Action == departure.Replace || f.wanted.Action == departure.Retire {
		var volumes []eviction.LocalVolume
		volumes, err = eviction.Client{API: api}.LocalVolumes(ctx, f.nodes...)
		for _, v := range volumes {
			losses = append(losses, Loss{Node: v.Node, Volume: v.Name, Claim: v.Claim})
		}
	}
	slices.SortFunc(losses, func(a, b Loss) int { return strings.Compare(a.String(), b.String()) })
	return losses, err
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
