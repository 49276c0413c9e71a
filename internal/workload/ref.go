// Package workload says whose pod a pod is, and how many pods that workload wants, has available and may lose.
// It serves any kind of controller. A kind whose spec can be read is one entry in spec.go.
package workload

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// Ref names a controller. The zero Ref stands for none.
type Ref struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
}

// The kinds of the apps group.
const (
	Deployment  = "Deployment"
	ReplicaSet  = "ReplicaSet"
	StatefulSet = "StatefulSet"
	DaemonSet   = "DaemonSet"
)

// AppsVersion is their API version.
const AppsVersion = "apps/v1"

// Is reports whether the controller is of this kind in the apps group.
func (r Ref) Is(kind string) bool { return r.Kind == kind && r.APIVersion == AppsVersion }

// Rollout is the kind of Argo Rollouts.
const Rollout = "Rollout"

// IsRollout reports whether the controller is one of Argo's.
func (r Ref) IsRollout() bool { return r.Kind == Rollout && r.APIVersion == kube.RolloutVersion }

// Surges reports whether a pod of this workload can be taken from its ReplicaSet, and given to the workload itself.
func (r Ref) Surges() bool { return r.Is(Deployment) || r.IsRollout() }

// IsZero reports whether there is no controller.
func (r Ref) IsZero() bool { return r == Ref{} }

func (r Ref) String() string { return r.Kind + " " + r.Namespace + "/" + r.Name }

// ControllerOf returns an object's own controller. That of a surged pod is its workload.
func ControllerOf(object metav1.Object) Ref {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil {
		return Ref{}
	}
	return Ref{owner.APIVersion, owner.Kind, object.GetNamespace(), owner.Name, owner.UID}
}

// OfReplicaSet returns the workload of a ReplicaSet's pods: its controller, or else itself.
func OfReplicaSet(set *appsv1.ReplicaSet) Ref {
	if owner := ControllerOf(set); !owner.IsZero() {
		return owner
	}
	return Ref{AppsVersion, ReplicaSet, set.Namespace, set.Name, set.UID}
}

// Guess names a pod's workload without a request, for display. A Deployment gives its own name and a hash
// to a ReplicaSet that it creates, but not to one that it adopts. Where the name is all that is known, the UID is empty.
func Guess(pod *corev1.Pod) Ref {
	ref := ControllerOf(pod)
	if !ref.Is(ReplicaSet) {
		return ref
	}
	ref.UID = ""
	if name, found := strings.CutSuffix(ref.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found {
		ref.Kind, ref.Name = Deployment, name
	}
	return ref
}

// daemonPodAnnotation is how other controllers that run one pod on each node declare that to cluster-autoscaler.
const daemonPodAnnotation = "cluster-autoscaler.kubernetes.io/daemonset-pod"

// DaemonSetOf names the DaemonSet, or the controller like it, that owns a pod, as namespace/name.
// An annotated pod with no owner goes by its own name.
func DaemonSetOf(pod *corev1.Pod) (name string, ok bool) {
	owner, annotated := ControllerOf(pod), pod.Annotations[daemonPodAnnotation] == "true"
	switch {
	case owner.Kind == DaemonSet, annotated && !owner.IsZero():
		return pod.Namespace + "/" + owner.Name, true
	case annotated:
		return Name(pod), true
	}
	return "", false
}

// IsStatic reports whether the kubelet runs the pod from a file, or something else has made the Node its controller.
func IsStatic(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := ControllerOf(pod)
	return mirror || owner.APIVersion == "v1" && owner.Kind == "Node"
}

// BelongsToNode reports whether a pod is a DaemonSet's, is annotated as one, or is static. Such a pod cannot choose its node.
func BelongsToNode(pod *corev1.Pod) bool {
	_, daemon := DaemonSetOf(pod)
	return daemon || IsStatic(pod)
}

// IsReplica reports whether a controller keeps the pod running, on whichever node. Only such pods make up a service.
func IsReplica(pod *corev1.Pod) bool {
	return !ControllerOf(pod).IsZero() && !BelongsToNode(pod) && !RunsToEnd(pod) && !Exited(pod)
}
