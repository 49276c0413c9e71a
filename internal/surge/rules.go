package surge

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// MinNotice is the least time to a deadline in which a surge is started.
	MinNotice = time.Minute
	// headStart is how long before a pod's last moment its wait ends, so that it can go back to its ReplicaSet first.
	headStart = 2 * time.Second
)

// CannotSurge says why a pod gets no replacement before its eviction.
type CannotSurge string

func (c CannotSurge) Error() string { return string(c) }

// The reasons that other packages tell apart.
const (
	// ErrHardSpread is the one reason that a setting in the pod's template removes.
	ErrHardSpread   = CannotSurge("its DoNotSchedule topology spread would count the old pod; nodeTaintsPolicy: Honor lets it surge")
	ErrNoDeployment = CannotSurge("it does not belong to a Deployment or a Rollout")
	ErrOff          = CannotSurge("--surge is off")
)

// CheckPlan returns a CannotSurge if the plan rules out a surge that would start now. Latest is the pod's last moment, if it has one.
func CheckPlan(plan departure.Plan, latest, now time.Time) error {
	switch {
	case plan.NoSurge:
		return ErrOff
	case mayGoAnyMoment(plan):
		return CannotSurge("the machine may go at any moment")
	case plan.Deadline.IsZero() && plan.StaysUntil.IsZero():
		return nil
	case !plan.Deadline.IsZero() && plan.Deadline.Sub(now) < MinNotice:
		return CannotSurge("the deadline is under a minute away")
	case latest.Sub(now) <= headStart:
		return CannotSurge("it needs all the time there is for its grace period")
	}
	return nil
}

// TooLate says why a replacement that starts now would not be available by the pod's last moment, if that has one. It starts all the same.
func TooLate(start, minReady time.Duration, latest, now time.Time) error {
	needed, left := start+minReady, latest.Sub(now)-headStart
	if latest.IsZero() || needed <= left {
		return nil
	}
	var includes string
	if minReady > 0 {
		includes = ", minReadySeconds included"
	}
	return CannotSurge(fmt.Sprintf("its replacement needs %.0f s%s, and has %.0f s", needed.Seconds(), includes, left.Seconds()))
}

func mayGoAnyMoment(plan departure.Plan) bool {
	return !plan.Voluntary && plan.Deadline.IsZero() && plan.StaysUntil.IsZero()
}

// CheckPod returns a CannotSurge if the pod itself rules a surge out.
func CheckPod(pod *corev1.Pod) error {
	if err := checkPodSpec(pod); err != nil || workload.IsReady(pod) {
		return err
	}
	return CannotSurge("it is not ready")
}

func checkPodSpec(pod *corev1.Pod) error {
	switch {
	case !workload.ControllerOf(pod).Is(workload.ReplicaSet) && !IsDetached(pod):
		return ErrNoDeployment
	case workload.IsOff(pod.Annotations[OptOutAnnotation]):
		return CannotSurge("it is annotated " + OptOutAnnotation + `: "false"`)
	case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil
	}):
		return CannotSurge("it has a disk that only one node can mount")
	}
	return nil
}

// CheckSpec returns a CannotSurge if the spec of a workload of this kind rules a surge of its pods out.
func CheckSpec(kind string, spec *workload.Spec) error {
	ignoresCordon := func(c corev1.TopologySpreadConstraint) bool {
		return ptr.Deref(c.NodeTaintsPolicy, "") != corev1.NodeInclusionPolicyHonor || toleratesCordon(&spec.Placement)
	}
	switch {
	case spec.Replicas == 0:
		return CannotSurge("its " + kind + " wants no pods")
	case spec.Recreate:
		return CannotSurge("its " + kind + "'s strategy is Recreate")
	case spec.MaxSurge == 0:
		return CannotSurge("its " + kind + " has maxSurge: 0")
	case spec.Placement.NodeName != "":
		return namesNode(kind)
	case slices.ContainsFunc(hardSpreads(spec), ignoresCordon):
		return ErrHardSpread
	}
	return nil
}

func namesNode(kind string) error { return CannotSurge("its " + kind + " names this node") }

// checkWorkload adds to CheckSpec that a single pod which selects this node need not wait if a person has asked
// for the drain, or the node will come back. Any other drain keeps it for as long as it can.
func checkWorkload(ref workload.Ref, spec *workload.Spec, plan departure.Plan) error {
	switch {
	case !ref.Surges():
		return ErrNoDeployment
	case (plan.Request != "" || plan.Action == departure.Reboot) && spec.Replicas == 1 && workload.SelectsOneHost(&spec.Placement):
		return namesNode(ref.Kind)
	}
	return CheckSpec(ref.Kind, spec)
}

// hardSpreads returns the constraints that the old pod could upset for good, by pushing its replacement into another zone.
func hardSpreads(spec *workload.Spec) []corev1.TopologySpreadConstraint {
	return slices.DeleteFunc(slices.Clone(spec.Placement.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return spec.Replicas < 2 || c.WhenUnsatisfiable != corev1.DoNotSchedule || c.TopologyKey == corev1.LabelHostname
	})
}

func toleratesCordon(spec *corev1.PodSpec) bool {
	return !otherdrain.KeepsOff(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}, spec)
}

// CheckClaim returns a CannotSurge if two nodes cannot use a claim with these access modes as the pod does.
func CheckClaim(source corev1.PersistentVolumeClaimVolumeSource, modes []corev1.PersistentVolumeAccessMode) error {
	// A claim that lists ReadOnlyMany beside another mode is attached for writing, unless the pod says otherwise.
	readOnly := slices.Contains(modes, corev1.ReadOnlyMany) && (source.ReadOnly || len(modes) == 1)
	if readOnly || slices.Contains(modes, corev1.ReadWriteMany) {
		return nil
	}
	return CannotSurge("only one node can mount its claim " + source.ClaimName)
}

// ClaimReader reads the claims of pods.
type ClaimReader interface {
	PersistentVolumeClaims(namespace string) kube.PersistentVolumeClaims
}

func hasClaims(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
}

// checkClaims is CheckClaim for each of a pod's claims.
func checkClaims(ctx context.Context, api ClaimReader, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	for _, volume := range pod.Spec.Volumes {
		source := volume.PersistentVolumeClaim
		if source == nil {
			continue
		}
		claim, err := api.PersistentVolumeClaims(pod.Namespace).Get(ctx, source.ClaimName, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("read its claim: %w", err)
		}
		if err := CheckClaim(*source, claim.Spec.AccessModes); err != nil {
			return err
		}
	}
	return nil
}
