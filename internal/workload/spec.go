package workload

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// Spec is what a workload's own object says.
type Spec struct {
	Replicas int
	MinReady time.Duration
	// Allowance is how many pods may be down if no budget selects them: a Deployment's maxUnavailable, or else one.
	Allowance int
	// MaxSurge is how many extra pods a Deployment allows. Recreate is set if that is its strategy.
	MaxSurge int
	Recreate bool
	// CreateError is why a ReplicaSet last failed to create a pod.
	CreateError string
	// Placement is the part of the pod template that says where a pod may run.
	Placement corev1.PodSpec

	uid      types.UID
	selector string
	// workload is that of a ReplicaSet's pods.
	workload Ref
	// counted is how many pods a ReplicaSet has seen.
	counted int
	// orphaning is set while the object is being deleted without its pods.
	orphaning bool
}

// kinds lists the kinds whose spec can be read.
func kinds(api API, namespace string) map[string]kind {
	return map[string]kind{
		Deployment:  newKind(api.Deployments(namespace), SpecOfDeployment),
		StatefulSet: newKind(api.StatefulSets(namespace), SpecOfStatefulSet),
		ReplicaSet:  newKind(api.ReplicaSets(namespace), SpecOfReplicaSet),
	}
}

// SpecOfDeployment rounds the strategy's shares as the Deployment's controller does.
func SpecOfDeployment(d *appsv1.Deployment) *Spec {
	spec := newSpec(d, d.Spec.Replicas, d.Spec.MinReadySeconds, d.Spec.Selector, &d.Spec.Template.Spec)
	spec.Recreate = d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
	if !spec.Recreate {
		update := ptr.Deref(d.Spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		spec.setStrategy(update.MaxSurge, update.MaxUnavailable)
	}
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			spec.CreateError = c.Message
		}
	}
	return spec
}

// setStrategy has the defaults of Deployments and canary Rollouts. A share that does not parse allows nothing.
func (s *Spec) setStrategy(maxSurge, maxUnavailable *intstr.IntOrString) {
	quarter := intstr.FromString("25%")
	s.MaxSurge, _ = intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(maxSurge, quarter), s.Replicas, true)
	s.Allowance, _ = intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(maxUnavailable, quarter), s.Replicas, false)
}

// UnderRollout returns the spec of a ReplicaSet with the strategy of its Rollout. Blue-green doubles the pods, and loses none.
func (s Spec) UnderRollout(rollout *kube.Rollout) Spec {
	s.MaxSurge, s.Allowance = s.Replicas, 0
	if canary := rollout.Spec.Strategy.Canary; canary != nil {
		s.setStrategy(canary.MaxSurge, canary.MaxUnavailable)
	}
	return s
}

// SpecOfStatefulSet reads a StatefulSet.
func SpecOfStatefulSet(set *appsv1.StatefulSet) *Spec {
	return newSpec(set, set.Spec.Replicas, set.Spec.MinReadySeconds, set.Spec.Selector, &set.Spec.Template.Spec)
}

// SpecOfReplicaSet reads a ReplicaSet.
func SpecOfReplicaSet(set *appsv1.ReplicaSet) *Spec {
	spec := newSpec(set, set.Spec.Replicas, set.Spec.MinReadySeconds, set.Spec.Selector, &set.Spec.Template.Spec)
	spec.workload, spec.counted = OfReplicaSet(set), int(set.Status.Replicas)
	for _, c := range set.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
			spec.CreateError = c.Message
		}
	}
	return spec
}

func newSpec(object metav1.Object, replicas *int32, minReady int32, selector *metav1.LabelSelector, pod *corev1.PodSpec) *Spec {
	spec := &Spec{
		Replicas: int(ptr.Deref(replicas, 1)), MinReady: time.Duration(minReady) * time.Second, Allowance: 1,
		Placement: corev1.PodSpec{
			NodeName: pod.NodeName, NodeSelector: pod.NodeSelector, Affinity: pod.Affinity, Tolerations: pod.Tolerations,
			TopologySpreadConstraints: pod.TopologySpreadConstraints, ResourceClaims: pod.ResourceClaims,
		},
		uid: object.GetUID(), selector: metav1.FormatLabelSelector(selector),
	}
	if object.GetDeletionTimestamp() != nil {
		spec.Replicas, spec.orphaning = 0, slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents)
	}
	return spec
}
