// Package surge starts a pod's replacement before the pod is evicted.
//
// One patch moves the pod's controller reference from its ReplicaSet to its Deployment. The ReplicaSet is then
// one pod short, and makes another. The old pod keeps its labels, so its Services and its budget keep it.
// No replica count changes, so no autoscaler or GitOps tool has anything to correct.
package surge

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	// OptOutAnnotation, set to "false" on a pod, has it evicted without a surge.
	OptOutAnnotation = "nodesteward.dev/surge"
	// MarkAnnotation holds a pod's Mark.
	MarkAnnotation = "nodesteward.dev/surged"

	revisionAnnotation = "deployment.kubernetes.io/revision"
)

// Mark is on a pod that is on its way out. It tells other agents not to count on the pod, and has all that an undo needs.
type Mark struct {
	departure.Versioned
	ReplicaSet Owner `json:"replicaSet,omitzero"`
	Deployment Owner `json:"deployment,omitzero"`
	// Revision is the Deployment's at the time. It changes with the template.
	Revision string `json:"revision,omitempty"`
	// Short is how many available pods the Deployment already lacked.
	Short int `json:"short,omitempty"`
	// Turn orders the pods of a StatefulSet. It is the resource version at which this pod was first marked.
	Turn string `json:"turn,omitempty"`
}

// Owner names a controller in the pod's namespace.
type Owner struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// IsMarked reports whether a pod has a Mark, readable or not.
func IsMarked(pod *corev1.Pod) bool { return pod.Annotations[MarkAnnotation] != "" }

// IsDetached reports whether a surge has taken the pod from its ReplicaSet.
func IsDetached(pod *corev1.Pod) bool { return IsMarked(pod) && controller(pod, "Deployment") != nil }

// ReadMark returns nil for a pod with no mark, or one that cannot be read.
func ReadMark(pod *corev1.Pod) *Mark {
	var mark Mark
	if json.Unmarshal([]byte(pod.Annotations[MarkAnnotation]), &mark) != nil {
		return nil
	}
	return &mark
}

// Change is one patch of a pod.
type Change struct {
	// Mark is set on the pod. Nil removes the mark.
	Mark *Mark
	// From is the UID of the controller to drop, and To the one to add. To is nil if the controller stays.
	From types.UID
	To   *metav1.OwnerReference
}

// reference leaves out blockOwnerDeletion, which the admission plug-in OwnerReferencesPermissionEnforcement would refuse.
func (o Owner) reference(kind string) *metav1.OwnerReference {
	return &metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: o.Name, UID: o.UID, Controller: new(true)}
}

func (m *Mark) detach() Change {
	return Change{Mark: m, From: m.ReplicaSet.UID, To: m.Deployment.reference("Deployment")}
}

// reattach gives the pod back to its ReplicaSet. The mark stays, because the pod is still leaving.
func (m *Mark) reattach() Change {
	return Change{Mark: m, From: m.Deployment.UID, To: m.ReplicaSet.reference("ReplicaSet")}
}

// detached reports whether the pod is away from its ReplicaSet.
func (m *Mark) detached(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.UID == m.Deployment.UID
}

// controller returns the pod's controller if it is of that kind in the apps group.
func controller(object metav1.Object, kind string) *Owner {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind == kind && owner.APIVersion == "apps/v1" {
		return &Owner{owner.Name, owner.UID}
	}
	return nil
}
