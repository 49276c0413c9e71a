// Package surge holds a pod back until its workload can spare it. Where it can, it starts the pod's replacement first.
// The function next, in next.go, has all the rules.
//
// One patch moves the pod's controller reference from its ReplicaSet to its Deployment. The ReplicaSet is then
// one pod short, and makes another. The old pod keeps its labels, so its Services and its budget keep it.
// No replica count changes, so no autoscaler or GitOps tool has anything to correct.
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

const (
	// OptOutAnnotation, set to "false" on a pod, has it evicted without a surge.
	OptOutAnnotation = "nodesteward.dev/surge"
	// MarkAnnotation holds a pod's Mark.
	MarkAnnotation = departure.SurgeAnnotation
)

// Mark is on a pod that is on its way out. It tells other agents not to count on the pod, and has all that an undo needs.
type Mark struct {
	departure.Versioned
	ReplicaSet Controller `json:"replicaSet,omitzero"`
	Deployment Controller `json:"deployment,omitzero"`
	// Revision is the Deployment's at the time. Only v0.2.0 stores it.
	Revision string `json:"revision,omitempty"`
	// Short is how many available pods the Deployment already lacked. If it lacked any, Had is how many it had.
	Short int `json:"short,omitempty"`
	Had   int `json:"had,omitempty"`
	// Released is set once the pod is back in its ReplicaSet, to be evicted with no replacement.
	Released bool `json:"released,omitempty"`
	// Turn is the place of a StatefulSet's pod in the order of evictions. Only v0.2.0 stores it.
	Turn string `json:"turn,omitempty"`
}

// Controller names an object in the pod's namespace.
type Controller struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// IsMarked reports whether a pod has a Mark, readable or not.
func IsMarked(pod *corev1.Pod) bool { return pod.Annotations[MarkAnnotation] != "" }

// IsDetached reports whether a surge has taken the pod from its ReplicaSet.
func IsDetached(pod *corev1.Pod) bool {
	return IsMarked(pod) && workload.ControllerOf(pod).Is(workload.Deployment)
}

// ReadMark returns nil for a pod with no mark, or one that cannot be read.
func ReadMark(pod *corev1.Pod) *Mark { return parseMark(pod.Annotations[MarkAnnotation]) }

func parseMark(text string) *Mark {
	var mark Mark
	if json.Unmarshal([]byte(text), &mark) != nil {
		return nil
	}
	return &mark
}

// change is one patch of a pod.
type change struct {
	// mark is set on the pod. Nil removes the mark.
	mark *Mark
	// from is the UID of the controller to drop, and to the one to add. To is nil if the controller stays.
	from types.UID
	to   *metav1.OwnerReference
}

// reference leaves out blockOwnerDeletion, which the admission plug-in OwnerReferencesPermissionEnforcement would refuse.
func (c Controller) reference(kind string) *metav1.OwnerReference {
	return &metav1.OwnerReference{APIVersion: workload.AppsVersion, Kind: kind, Name: c.Name, UID: c.UID, Controller: new(true)}
}

func (m Mark) detach() change {
	return change{mark: &m, from: m.ReplicaSet.UID, to: m.Deployment.reference(workload.Deployment)}
}

// giveBack keeps the mark, because the pod is still leaving.
func (m Mark) giveBack() change {
	return change{mark: &m, from: m.Deployment.UID, to: m.ReplicaSet.reference(workload.ReplicaSet)}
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
	patch.Metadata.UID, patch.Metadata.Annotations = pod.UID, map[string]*string{MarkAnnotation: nil}
	if c.mark != nil {
		text, err := json.Marshal(c.mark)
		if err != nil {
			return err
		}
		patch.Metadata.Annotations[MarkAnnotation] = new(string(text))
	}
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
