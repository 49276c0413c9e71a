package doctor

import (
	"encoding/json"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// template is what Deployments, ReplicaSets and StatefulSets have in common.
type template struct {
	replicas int
	// namesNode is set if its pods get a nodeName, and so bypass the scheduler.
	namesNode bool
	minReady  time.Duration
}

func templateOf(spec *workload.Spec) template {
	return template{spec.Replicas, spec.Placement.NodeName != "", spec.MinReady}
}

// deployment is a Deployment without its pod template.
type deployment struct {
	Object
	template
	historyLimit, collisions int
	// unfit is why it rules a surge of its pods out.
	unfit error
	// stalled is the controller's message once the rollout has passed its deadline.
	stalled string
	// replicasAppliedBy names the tool whose manifest sets spec.replicas, if one does.
	replicasAppliedBy string
	accepts           []string
}

func newDeployment(from *appsv1.Deployment) deployment {
	spec := workload.SpecOfDeployment(from)
	d := deployment{
		Object:            objectOf("Deployment", from),
		template:          templateOf(spec),
		unfit:             surge.CheckSpec(workload.Deployment, spec),
		historyLimit:      int(ptr.Deref(from.Spec.RevisionHistoryLimit, 10)),
		collisions:        int(ptr.Deref(from.Status.CollisionCount, 0)),
		replicasAppliedBy: replicasApplier(from),
		accepts:           acceptedBy(from),
	}
	for _, c := range from.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse {
			d.stalled = c.Reason + ": " + c.Message
		}
	}
	return d
}

// replicasApplier looks at both records of an applied manifest: client-side and server-side.
// A record that does not parse cannot be applied against either, so it counts as none.
func replicasApplier(d *appsv1.Deployment) string {
	var manifest struct {
		Spec struct {
			Replicas *int `json:"replicas"`
		} `json:"spec"`
	}
	if json.Unmarshal([]byte(d.Annotations[corev1.LastAppliedConfigAnnotation]), &manifest) == nil && manifest.Spec.Replicas != nil {
		return "kubectl apply"
	}
	for _, entry := range d.ManagedFields {
		if entry.Operation != metav1.ManagedFieldsOperationApply || entry.Subresource != "" || entry.FieldsV1 == nil {
			continue
		}
		var owned struct {
			Spec struct {
				Replicas *struct{} `json:"f:replicas"`
			} `json:"f:spec"`
		}
		if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && owned.Spec.Replicas != nil {
			return entry.Manager
		}
	}
	return ""
}

// replicaSet is a ReplicaSet without its pod template.
type replicaSet struct {
	Object
	template
	workload Object
	// createError is why it last failed to create a pod.
	createError string
	// underRollout is its spec, if it belongs to a Rollout and wants pods.
	underRollout *workload.Spec
}

func newReplicaSet(from *appsv1.ReplicaSet) replicaSet {
	owner, spec := workload.OfReplicaSet(from), workload.SpecOfReplicaSet(from)
	rs := replicaSet{Object: objectOf("ReplicaSet", from), workload: objectFor(owner), template: templateOf(spec)}
	if owner.IsRollout() && spec.Replicas > 0 {
		rs.underRollout = spec
	}
	for _, c := range from.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == "FailedCreate" {
			rs.createError = c.Message
		}
	}
	return rs
}
