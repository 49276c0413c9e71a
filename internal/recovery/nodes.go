package recovery

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// nodeFinder asks the API server whether any other Node has the labels that a pod needs.
type nodeFinder struct {
	API
	// known has the answer for each label selector.
	known map[string]bool
}

// canMove goes by labels alone. A node that is full, tainted or down may be there for the pod later.
func (f nodeFinder) canMove(ctx context.Context, pod *corev1.Pod, placement *corev1.PodSpec) (bool, error) {
	if placement.NodeName != "" || workload.SelectsOneHost(placement) {
		return false, nil
	}
	required := []*corev1.NodeSelector{workload.RequiredAffinity(placement)}
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			affinity, err := f.volumeAffinity(ctx, pod.Namespace, source.ClaimName)
			if err != nil {
				return false, err
			}
			required = append(required, affinity)
		}
	}
	for _, selector := range required {
		if found, err := f.otherNodeMatches(ctx, pod.Spec.NodeName, placement.NodeSelector, selector); !found {
			return false, err
		}
	}
	return true, nil
}

func (f nodeFinder) volumeAffinity(ctx context.Context, namespace, name string) (*corev1.NodeSelector, error) {
	claim, err := f.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, kube.IgnoreNotFound(err)
	}
	volume, err := f.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil || volume.Spec.NodeAffinity == nil {
		return nil, kube.IgnoreNotFound(err)
	}
	return volume.Spec.NodeAffinity.Required, nil
}

func (f nodeFinder) otherNodeMatches(
	ctx context.Context, own string, labels map[string]string, affinity *corev1.NodeSelector,
) (bool, error) {
	if affinity == nil {
		affinity = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	}
	for _, term := range affinity.NodeSelectorTerms {
		wanted := metav1.LabelSelector{MatchLabels: labels}
		for _, r := range term.MatchExpressions {
			if r.Operator != corev1.NodeSelectorOpGt && r.Operator != corev1.NodeSelectorOpLt {
				requirement := metav1.LabelSelectorRequirement{
					Key: r.Key, Operator: metav1.LabelSelectorOperator(r.Operator), Values: r.Values,
				}
				wanted.MatchExpressions = append(wanted.MatchExpressions, requirement)
			}
		}
		selector, err := metav1.LabelSelectorAsSelector(&wanted)
		if err != nil {
			continue // the scheduler matches no node with such a term either
		}
		text := selector.String()
		if _, asked := f.known[text]; !asked {
			page, err := f.Nodes().List(ctx, metav1.ListOptions{LabelSelector: text, Limit: 2})
			if err != nil {
				return false, err
			}
			f.known[text] = slices.ContainsFunc(page.Items, func(n corev1.Node) bool { return n.Name != own })
		}
		if f.known[text] {
			return true, nil
		}
	}
	return false, nil
}
