package eviction

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// LocalVolume is a bound PersistentVolume whose data would be lost with its machine.
type LocalVolume struct {
	Name string `json:"name"`
	// Claim is namespace/name.
	Claim string `json:"claim"`
	Node  string `json:"node"`
}

func (v LocalVolume) String() string {
	return fmt.Sprintf("the local volume %s of claim %s would be lost with the machine", v.Name, v.Claim)
}

// LocalVolumes goes by the volumes' node affinity, because a claim keeps its data while no pod runs.
func (c Client) LocalVolumes(ctx context.Context, nodes ...*corev1.Node) (found []LocalVolume, _ error) {
	volumes, err := kube.Collect(ctx, c.API.PersistentVolumes().List, metav1.ListOptions{}, slimLocalVolume)
	if err != nil {
		return nil, fmt.Errorf("list PersistentVolumes: %w", err)
	}
	for _, v := range volumes {
		if v == nil {
			continue
		}
		claim, affinity := v.Spec.ClaimRef, nodeaffinity.NewLazyErrorNodeSelector(v.Spec.NodeAffinity.Required)
		for _, n := range nodes {
			if matches, _ := affinity.Match(n); !matches { // a term that does not parse matches no node
				continue
			}
			ephemeral, err := c.isEphemeral(ctx, claim)
			if err != nil {
				return nil, err
			}
			if !ephemeral {
				found = append(found, LocalVolume{v.Name, claim.Namespace + "/" + claim.Name, n.Name})
			}
		}
	}
	return found, nil
}

// slimLocalVolume returns nil for a volume that is not bound, or not local.
func slimLocalVolume(v *corev1.PersistentVolume) *corev1.PersistentVolume {
	if v.Status.Phase != corev1.VolumeBound || v.Spec.ClaimRef == nil || !workload.IsLocal(v) {
		return nil
	}
	spec := corev1.PersistentVolumeSpec{ClaimRef: v.Spec.ClaimRef, NodeAffinity: v.Spec.NodeAffinity}
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: v.Name}, Spec: spec}
}

// isEphemeral reports whether a claim belongs to a pod, and so is deleted with it in any drain.
func (c Client) isEphemeral(ctx context.Context, ref *corev1.ObjectReference) (bool, error) {
	claim, err := c.API.PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("read claim %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	return err == nil && workload.ControllerOf(claim).Kind == "Pod", nil
}
