package eviction

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// scaleDownDisabled is cluster-autoscaler's annotation on Nodes.
const scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// Rules says what one plan does with each pod. The drain, the dry run and doctor all ask it.
type Rules struct {
	Plan departure.Plan
	// Self is the agent's own pod.
	Self types.NamespacedName
	// Promised returns the time until which a pod was promised its node, or zero.
	Promised func(*corev1.Pod) time.Time
}

// PromisesOn returns a Rules.Promised that goes by the lifespan published on a Node.
func PromisesOn(n *corev1.Node) func(*corev1.Pod) time.Time {
	state, err := lifespan.Read(n)
	return func(pod *corev1.Pod) time.Time {
		if err != nil {
			return time.Time{}
		}
		promise, _ := state.Promise(pod)
		return promise.Until
	}
}

// Leaving returns the pods that a drain evicts and waits for, and the needs of each. Finished pods are not among them.
func (r Rules) Leaving(pods []*corev1.Pod) (leaving []*corev1.Pod, needs []Needs) {
	for _, pod := range pods {
		if n, leaves := Classify(pod, r.Self); leaves && !workload.Finished(pod) {
			leaving, needs = append(leaving, pod), append(needs, n)
		}
	}
	return leaving, needs
}

// Protection is why a voluntary drain leaves a pod alone for now. The zero value is no protection.
type Protection struct {
	Annotation    string
	PromisedUntil time.Time
	// NoController is set for a pod that nothing would start again.
	NoController bool
}

func (p Protection) String() string {
	switch {
	case p.Annotation != "":
		return "it is annotated " + p.Annotation
	case !p.PromisedUntil.IsZero():
		return "it was promised the node until " + p.PromisedUntil.UTC().Format(time.RFC3339)
	case p.NoController:
		return "it has no controller, so nothing would start it again"
	}
	return ""
}

// Protection returns what protects a pod at this time.
func (r Rules) Protection(pod *corev1.Pod, now time.Time) Protection {
	if !r.Plan.Voluntary || workload.Exited(pod) {
		return Protection{}
	}
	if doNotDisrupt(pod, now) {
		return Protection{Annotation: departure.DoNotDisruptAnnotation}
	}
	// It is addressed to autoscalers, so kubectl drain and a request pass it by.
	safe := strings.ToLower(strings.TrimSpace(pod.Annotations[departure.SafeToEvictAnnotation]))
	if r.Plan.Automatic() && (safe == "false" || safe == "on-completion") {
		return Protection{Annotation: departure.SafeToEvictAnnotation}
	}
	if until := r.Promised(pod); !r.Plan.IgnorePromises && until.After(now) {
		return Protection{PromisedUntil: until}
	}
	return Protection{NoController: !r.Plan.Force && IsLostIfEvicted(pod)}
}

// HoldsStart returns what keeps a drain from cordoning the node for this pod's sake, or "".
// The drain waits for a CI runner's pod after the cordon, or others would keep arriving.
func (r Rules) HoldsStart(pod *corev1.Pod, now time.Time) string {
	protection := r.Protection(pod, now)
	if pod.DeletionTimestamp != nil || protection.NoController && r.WaitsForJob(pod) {
		return ""
	}
	return protection.String()
}

// IsLostIfEvicted reports whether a pod has no controller, and is not annotated as safe to evict.
// A surged pod has none for a moment when its Deployment is deleted without its pods.
func IsLostIfEvicted(pod *corev1.Pod) bool {
	return workload.ControllerOf(pod).IsZero() && !workload.BelongsToNode(pod) && !workload.Exited(pod) &&
		!workload.IsTrue(pod.Annotations[departure.SafeToEvictAnnotation]) && pod.Annotations[departure.SurgeAnnotation] == ""
}

// doNotDisrupt reads Karpenter's annotation, which is "true" or a duration from the pod's start.
func doNotDisrupt(pod *corev1.Pod, now time.Time) bool {
	value, _ := departure.UsersDoNotDisrupt(pod.Annotations)
	if d, err := time.ParseDuration(strings.TrimSpace(value)); err == nil {
		return pod.Status.StartTime == nil || now.Before(pod.Status.StartTime.Add(d))
	}
	return workload.IsTrue(value)
}

// NodeProtection returns what protects a whole Node. The annotations that the agent itself has set do not count.
func (r Rules) NodeProtection(n *corev1.Node) Protection {
	state, _ := lifespan.Read(n) // without one, the agent owns nothing
	for _, key := range []string{departure.DoNotDisruptAnnotation, scaleDownDisabled} {
		applies := r.Plan.Automatic() || r.Plan.Voluntary && key != scaleDownDisabled
		if applies && workload.IsTrue(n.Annotations[key]) && !slices.Contains(state.Own.Annotations, key) {
			return Protection{Annotation: key}
		}
	}
	return Protection{}
}
