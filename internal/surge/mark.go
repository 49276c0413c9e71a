// Package surge holds a pod back until its workload can spare it. Where it can, it starts the pod's replacement first.
// The function next, in next.go, has all the rules.
//
// One patch moves the pod's controller reference from its ReplicaSet to its Deployment or Rollout. The ReplicaSet is then
// one pod short, and makes another. The old pod keeps its labels, so its Services and its budget keep it.
// No replica count changes, so no autoscaler or GitOps tool has anything to correct.
package surge

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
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
	// Deployment or Rollout is the pod's workload.
	Deployment Controller `json:"deployment,omitzero"`
	Rollout    Controller `json:"rollout,omitzero"`
	// Revision is the Deployment's at the time. Only v0.2.0 stores it.
	Revision string `json:"revision,omitempty"`
	// Short is how many available pods the workload already lacked. If it lacked any, Had is how many it had.
	Short int `json:"short,omitempty"`
	Had   int `json:"had,omitempty"`
	// Released is set once the pod is back in its ReplicaSet, to be evicted with no replacement.
	Released bool `json:"released,omitempty"`
	// Turn is the place of a StatefulSet's pod in the order of evictions. Only v0.2.0 stores it.
	Turn string `json:"turn,omitempty"`
	departure.Hold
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
	return IsMarked(pod) && workload.ControllerOf(pod).Surges()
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

// wasSurged is false for the zero Mark, and for the one that v0.2.0 gave a StatefulSet's pod.
func (m Mark) wasSurged() bool { return m.Deployment.UID != "" || m.Rollout.UID != "" }
