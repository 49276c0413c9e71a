package workloads

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

// Movable returns the workloads of a node's pods, except those that have no ready pod or can only run on that node.
func (c Client) Movable(ctx context.Context, pods []*corev1.Pod) (movable []departure.Workload, err error) {
	podsOf := map[Ref][]*corev1.Pod{}
	var owners []Ref
	for _, pod := range pods {
		owner := OwnerOf(pod)
		if podsOf[owner] = append(podsOf[owner], pod); len(podsOf[owner]) == 1 {
			owners = append(owners, owner)
		}
	}
	all, err := c.Count(ctx, owners)
	if err != nil {
		return nil, err
	}
	nodes := nodeFinder{Client: c, known: map[string]bool{}}
	for _, w := range all {
		// A StatefulSet's pods have claims of their own, so some may be able to move and others not.
		ready, moves := w.Ready, false
		for _, owner := range w.owners {
			for _, pod := range podsOf[owner] {
				can, err := nodes.canMove(ctx, pod, &w.placement)
				if err != nil {
					return nil, fmt.Errorf("find out where %s can run: %w", eviction.Name(pod), err)
				}
				if moves = moves || can; !can && eviction.IsReady(pod) {
					ready--
				}
			}
		}
		if moves && ready > 0 {
			movable = append(movable, departure.Workload{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name, Ready: ready})
		}
	}
	return movable, nil
}

// OnlyHere reports whether no other node has the labels that a pod's template and volumes need.
func (c Client) OnlyHere(ctx context.Context, pod *corev1.Pod, template *corev1.PodSpec) (bool, error) {
	moves, err := nodeFinder{Client: c, known: map[string]bool{}}.canMove(ctx, pod, template)
	return !moves && err == nil, err
}

// NotBack returns those of the workloads that have fewer ready pods than they had, and than they want.
// A pod that another node has surged is leaving too, and does not count.
func (c Client) NotBack(ctx context.Context, left []departure.Workload) (short []departure.Workload, detail []string, err error) {
	owners := make([]Ref, len(left))
	for i, w := range left {
		owners[i] = Ref{w.Kind, w.Namespace, w.Name}
	}
	all, err := c.Count(ctx, owners)
	if err != nil {
		return nil, nil, err
	}
	for _, w := range all {
		if before := left[slices.Index(owners, w.owners[0])]; w.staying < min(before.Ready, w.Wanted) {
			w.Ready = w.staying
			short, detail = append(short, before), append(detail, w.String())
		}
	}
	return short, detail, nil
}

// nodeFinder asks the API server whether any other Node has the labels that a pod needs.
type nodeFinder struct {
	Client
	// known has the answer for each label selector.
	known map[string]bool
}

// canMove goes by labels alone. A node that is full, tainted or down may be there for the pod later.
func (f nodeFinder) canMove(ctx context.Context, pod *corev1.Pod, placement *corev1.PodSpec) (bool, error) {
	if placement.NodeName != "" || eviction.SelectsOneHost(placement) {
		return false, nil
	}
	required := []*corev1.NodeSelector{eviction.RequiredAffinity(placement)}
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
	claim, err := f.API.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return nil, ignoreNotFound(err)
	}
	volume, err := f.API.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil || volume.Spec.NodeAffinity == nil {
		return nil, ignoreNotFound(err)
	}
	return volume.Spec.NodeAffinity.Required, nil
}

func (f nodeFinder) otherNodeMatches(ctx context.Context, own string, labels map[string]string, affinity *corev1.NodeSelector) (bool, error) {
	if affinity == nil {
		affinity = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	}
	for _, term := range affinity.NodeSelectorTerms {
		wanted := metav1.LabelSelector{MatchLabels: labels}
		for _, r := range term.MatchExpressions {
			if r.Operator != corev1.NodeSelectorOpGt && r.Operator != corev1.NodeSelectorOpLt {
				wanted.MatchExpressions = append(wanted.MatchExpressions, metav1.LabelSelectorRequirement{Key: r.Key, Operator: metav1.LabelSelectorOperator(r.Operator), Values: r.Values})
			}
		}
		selector, err := metav1.LabelSelectorAsSelector(&wanted)
		if err != nil {
			continue // the scheduler matches no node with such a term either
		}
		text := selector.String()
		if _, asked := f.known[text]; !asked {
			page, err := f.API.Nodes().List(ctx, metav1.ListOptions{LabelSelector: text, Limit: 2})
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
