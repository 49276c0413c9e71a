package surge

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// change is one patch of a pod.
type change struct {
	// mark is set on the pod. Nil removes the mark.
	mark *Mark
	// ended is the hold that the pod had.
	ended departure.Hold
	// from is the UID of the controller to drop, and to the one to add. To is nil if the controller stays.
	from types.UID
	to   *metav1.OwnerReference
}

// reference leaves out blockOwnerDeletion, which the admission plug-in OwnerReferencesPermissionEnforcement would refuse.
func (c Controller) reference(version, kind string) *metav1.OwnerReference {
	return &metav1.OwnerReference{APIVersion: version, Kind: kind, Name: c.Name, UID: c.UID, Controller: new(true)}
}

func (m Mark) workloadReference() *metav1.OwnerReference {
	if m.Rollout.UID != "" {
		return m.Rollout.reference(kube.RolloutVersion, workload.Rollout)
	}
	return m.Deployment.reference(workload.AppsVersion, workload.Deployment)
}

func (m Mark) detach() change {
	return change{mark: &m, from: m.ReplicaSet.UID, to: m.workloadReference()}
}

// endHold lets other tools evict the pod, and leaves it surged.
func (m Mark) endHold() change {
	ended := m.Hold
	m.Hold = departure.Hold{}
	return change{mark: &m, ended: ended}
}

// giveBack keeps the mark, because the pod is still leaving.
func (m Mark) giveBack() change {
	c := m.endHold()
	c.from, c.to = m.workloadReference().UID, m.ReplicaSet.reference(workload.AppsVersion, workload.ReplicaSet)
	return c
}

// annotations returns those to set, and nil for those to remove. A value that a user has given Karpenter's annotation stays.
func (c change) annotations(pod *corev1.Pod) (map[string]*string, error) {
	changed := map[string]*string{MarkAnnotation: nil}
	value, found := pod.Annotations[departure.DoNotDisruptAnnotation]
	if c.ended.DoNotDisrupt != "" && (!found || value == c.ended.DoNotDisrupt) {
		changed[departure.DoNotDisruptAnnotation] = nil
	}
	if c.mark == nil {
		return changed, nil
	}
	if c.mark.DoNotDisrupt != "" {
		changed[departure.DoNotDisruptAnnotation] = &c.mark.DoNotDisrupt
	}
	text, err := json.Marshal(c.mark)
	changed[MarkAnnotation] = new(string(text))
	return changed, err
}

// patch can be sent twice. It names the pod's UID, so it fails on a later pod of the same name.
func (c change) patch(ctx context.Context, pods kube.Pods, pod *corev1.Pod) error {
	type owner struct {
		*metav1.OwnerReference
		UID       types.UID `json:"uid"`
		Directive string    `json:"$patch,omitempty"`
	}
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
			Owners      []owner            `json:"ownerReferences,omitempty"`
		} `json:"metadata"`
	}
	annotations, err := c.annotations(pod)
	if err != nil {
		return err
	}
	patch.Metadata.UID, patch.Metadata.Annotations = pod.UID, annotations
	if c.to != nil {
		patch.Metadata.Owners = []owner{{UID: c.from, Directive: "delete"}, {OwnerReference: c.to, UID: c.to.UID}}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: "nodesteward"})
	return err
}
