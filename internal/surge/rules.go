package surge

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

// Unfit says why a pod cannot surge. Such a pod is evicted as it is.
type Unfit string

func (u Unfit) Error() string { return string(u) }

// ErrHardSpread is the one reason that a setting in the pod's template removes.
const ErrHardSpread = Unfit("its DoNotSchedule topology spread would count the old pod; nodeTaintsPolicy: Honor lets it surge")

const (
	errNoDeployment = Unfit("it does not belong to a Deployment")
	errNotReady     = Unfit("it is not ready")
)

// CheckPod returns an Unfit if the pod itself rules a surge out.
func CheckPod(pod *corev1.Pod) error {
	switch {
	case controller(pod, "ReplicaSet") == nil:
		return errNoDeployment
	case optedOut(pod):
		return Unfit("it is annotated " + OptOutAnnotation + `: "false"`)
	case !eviction.IsReady(pod):
		return errNotReady
	case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil
	}):
		return Unfit("it has a disk that only one node can mount")
	}
	return nil
}

func optedOut(pod *corev1.Pod) bool {
	return strings.EqualFold(strings.TrimSpace(pod.Annotations[OptOutAnnotation]), "false")
}

// CheckDeployment returns an Unfit if the Deployment rules a surge of its pods out.
func CheckDeployment(d *appsv1.Deployment) error {
	spec, replicas := &d.Spec.Template.Spec, replicasOf(d)
	maxSurge := 1
	if update := d.Spec.Strategy.RollingUpdate; update != nil && update.MaxSurge != nil {
		maxSurge, _ = intstr.GetScaledValueFromIntOrPercent(update.MaxSurge, replicas, true) // the API server has validated it
	}
	honoursCordon := func(c corev1.TopologySpreadConstraint) bool {
		return ptr.Deref(c.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor && !toleratesCordon(spec)
	}
	switch {
	case d.DeletionTimestamp != nil || replicas == 0:
		return Unfit("its Deployment wants no pods")
	case d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return Unfit("its Deployment's strategy is Recreate")
	case maxSurge == 0:
		return Unfit("its Deployment has maxSurge: 0")
	case spec.NodeName != "":
		return Unfit("its Deployment names this node")
	case slices.ContainsFunc(hardSpreads(d), func(c corev1.TopologySpreadConstraint) bool { return !honoursCordon(c) }):
		return ErrHardSpread
	}
	return nil
}

// checkInPlan adds to CheckDeployment that a pod which selects this node need not wait if a person has asked for the drain,
// or the node will come back. Any other drain keeps it for as long as it can.
func checkInPlan(d *appsv1.Deployment, plan departure.Plan) error {
	if (plan.Request != "" || plan.Action == departure.Reboot) && eviction.SelectsOneHost(&d.Spec.Template.Spec) {
		return Unfit("its Deployment names this node")
	}
	return CheckDeployment(d)
}

// hardSpreads returns the constraints that the old pod could upset for good, by pushing its replacement into another zone.
func hardSpreads(d *appsv1.Deployment) []corev1.TopologySpreadConstraint {
	return slices.DeleteFunc(slices.Clone(d.Spec.Template.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return replicasOf(d) < 2 || c.WhenUnsatisfiable != corev1.DoNotSchedule || c.TopologyKey == corev1.LabelHostname
	})
}

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

func toleratesCordon(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &cordonTaint, true) })
}

// CheckClaim returns an Unfit if a claim with these access modes cannot be mounted on two nodes.
func CheckClaim(name string, modes []corev1.PersistentVolumeAccessMode) error {
	if slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany) {
		return nil
	}
	return Unfit("only one node can mount its claim " + name)
}

func replicasOf(d *appsv1.Deployment) int { return int(ptr.Deref(d.Spec.Replicas, 1)) }

// checkClaims returns an Unfit if only one node can mount one of the pod's claims.
func checkClaims(ctx context.Context, api API, pod *corev1.Pod) error {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			claim, err := api.Claim(ctx, pod.Namespace, source.ClaimName)
			if err != nil {
				return fmt.Errorf("read its claim: %w", err)
			}
			if err := CheckClaim(claim.Name, claim.Spec.AccessModes); err != nil {
				return err
			}
		}
	}
	return nil
}

// findDeployment returns the Deployment that controls the pod's ReplicaSet.
func findDeployment(ctx context.Context, api API, pod *corev1.Pod) (*Owner, error) {
	owner := controller(pod, "ReplicaSet")
	replicaSet, err := api.ReplicaSet(ctx, pod.Namespace, owner.Name)
	if err != nil {
		return nil, fmt.Errorf("read its ReplicaSet: %w", err)
	}
	deployment := controller(replicaSet, "Deployment")
	if deployment == nil || replicaSet.UID != owner.UID {
		return nil, errNoDeployment
	}
	return deployment, nil
}

// Preview says what a plan would do about each pod's replacement, and changes nothing.
func Preview(ctx context.Context, api API, plan departure.Plan, enabled bool, now time.Time) eviction.SurgePreview {
	check := func(pod *corev1.Pod, latest time.Time) error {
		switch {
		case IsDetached(pod):
			return nil
		case !enabled || plan.NoSurge:
			return Unfit("--surge is off")
		case !Applies(plan):
			return Unfit("the machine may go at any moment")
		}
		if err := CheckPod(pod); err != nil {
			return err
		}
		owner, err := findDeployment(ctx, api, pod)
		if err != nil {
			return err
		}
		deployment, err := api.Deployment(ctx, pod.Namespace, owner.Name)
		if err != nil {
			return fmt.Errorf("read its Deployment: %w", err)
		}
		return cmp.Or(checkClaims(ctx, api, pod), checkInPlan(deployment, plan), TimeLeft(plan, latest, now))
	}
	return func(pod *corev1.Pod, latest time.Time) (bool, string) {
		if err := check(pod, latest); err != nil {
			return false, fmt.Sprintf("%.200s", err)
		}
		return true, ""
	}
}
