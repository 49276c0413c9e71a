package surge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/eviction"
)

// replicas is a Deployment and its pods at one moment, as seen from one pod that has to leave.
type replicas struct {
	deployment *appsv1.Deployment
	pod        *corev1.Pod
	// others are the Deployment's other pods that have not begun to stop.
	others []*corev1.Pod
	now    time.Time
}

func newReplicas(d *appsv1.Deployment, pod *corev1.Pod, selected []*corev1.Pod, now time.Time) replicas {
	r := replicas{deployment: d, pod: pod, now: now}
	for _, other := range selected {
		// Selectors can overlap. A ReplicaSet has its Deployment's name, and a hash.
		owner := metav1.GetControllerOfNoCopy(other)
		ours := owner != nil && (owner.UID == d.UID || owner.Name == d.Name+"-"+other.Labels[appsv1.DefaultDeploymentUniqueLabelKey] || sameController(other, pod))
		if ours && other.UID != pod.UID && other.DeletionTimestamp == nil && !eviction.Exited(other) {
			r.others = append(r.others, other)
		}
	}
	return r
}

func sameController(a, b *corev1.Pod) bool {
	if mark := ReadMark(b); mark != nil {
		return metav1.GetControllerOfNoCopy(a).UID == mark.ReplicaSet.UID
	}
	return eviction.Owner(a) == eviction.Owner(b)
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func (r replicas) isAvailable(pod *corev1.Pod) bool {
	minReady := time.Duration(r.deployment.Spec.MinReadySeconds) * time.Second
	return eviction.IsReady(pod) && (minReady == 0 || r.now.After(condition(pod, corev1.PodReady).LastTransitionTime.Add(minReady)))
}

// stays is false for a pod that is on its way out itself, here or on another node.
func (r replicas) stays(pod *corev1.Pod) bool {
	return !IsMarked(pod) && pod.Spec.NodeName != r.pod.Spec.NodeName
}

func (r replicas) count(match func(*corev1.Pod) bool) (n int) {
	for _, pod := range r.others {
		if match(pod) {
			n++
		}
	}
	return n
}

// short is how many available pods the Deployment lacks, with this one still counted.
func (r replicas) short() int { return max(replicasOf(r.deployment)-1-r.count(r.isAvailable), 0) }

// replaced reports whether the Deployment would be no shorter without the pod than it was before.
// The surged pods of one node go in the order of their names, so each can count on those after it.
// It cannot count on those of another node, whose deadline may come first.
func (r replicas) replaced(mark *Mark) bool {
	return r.count(func(other *corev1.Pod) bool {
		goesLater := IsMarked(other) && other.Spec.NodeName == r.pod.Spec.NodeName && other.Name > r.pod.Name
		return r.isAvailable(other) && (r.stays(other) || goesLater)
	}) >= max(replicasOf(r.deployment)-mark.Short, 1)
}

// isLast reports whether no ready pod would be left once the surged ones have gone.
func (r replicas) isLast() bool {
	return r.count(func(other *corev1.Pod) bool { return eviction.IsReady(other) && r.stays(other) }) == 0
}

// missing reports whether the ReplicaSet has yet to create a pod.
func (r replicas) missing() bool {
	return r.count(func(other *corev1.Pod) bool { return !IsDetached(other) }) < replicasOf(r.deployment)
}

// escaped reports whether the Deployment has changed in a way that it must be able to apply to the pod.
func (r replicas) escaped(mark *Mark) bool {
	return replicasOf(r.deployment) == 0 || r.deployment.Annotations[revisionAnnotation] != mark.Revision
}

// displacesReadyPod reports whether the pod's ReplicaSet, if it got the pod back, could delete a ready one in its place.
// Of too many pods it deletes an unready one first, and else the one that has been ready for the shortest time.
func (r replicas) displacesReadyPod() bool {
	sibling := func(other *corev1.Pod) bool { return sameController(other, r.pod) }
	unready := func(other *corev1.Pod) bool { return sibling(other) && !eviction.IsReady(other) }
	return replicasOf(r.deployment) > 0 && !r.missing() && r.count(sibling) > 0 && r.count(unready) == 0
}

// waitingFor says what the replacement is doing, in its own words, and whether only the old pod's end can help it.
// If full is set, no node will be added for a replacement that is unschedulable.
func (r replicas) waitingFor(since time.Time, full bool) (what string, oldPodInTheWay bool) {
	// A pod from before the drain is no replacement, even if it has been broken all along. Timestamps are whole seconds.
	starting := slices.DeleteFunc(slices.Clone(r.others), func(other *corev1.Pod) bool {
		return IsMarked(other) || r.isAvailable(other) && r.stays(other) || other.CreationTimestamp.Time.Before(since.Truncate(time.Second))
	})
	slices.SortFunc(starting, func(a, b *corev1.Pod) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	if len(starting) == 0 {
		for _, c := range r.deployment.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				return fmt.Sprintf("its replacement cannot be created: %.300s", c.Message), strings.Contains(c.Message, "exceeded quota")
			}
		}
		return "its replacement has not been created yet", false
	}
	replacement := starting[0]
	state := "is starting"
	if scheduled := condition(replacement, corev1.PodScheduled); scheduled.Status == corev1.ConditionFalse {
		reasons, _, _ := strings.Cut(scheduled.Message, ". ") // the rest is about preemption
		state = "is unschedulable: " + reasons
		oldPodInTheWay = full || strings.Contains(scheduled.Message, "anti-affinity") && r.repelsItself()
	} else if !r.stays(replacement) {
		// Without a toleration it came just before the cordon. It is evicted, and the next one goes elsewhere.
		state, oldPodInTheWay = "has landed on this node", toleratesCordon(&replacement.Spec)
	}
	for _, status := range slices.Concat(replacement.Status.InitContainerStatuses, replacement.Status.ContainerStatuses) {
		if w := status.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			state = strings.TrimSuffix("is in "+w.Reason+": "+w.Message, ": ")
		}
	}
	return fmt.Sprintf("its replacement %s %.300s", replacement.Name, state), oldPodInTheWay
}

// repelsItself reports whether the pod keeps its replacement out of more than its own node, such as its zone.
func (r replicas) repelsItself() bool {
	affinity := r.deployment.Spec.Template.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey != corev1.LabelHostname && selects(term.LabelSelector, r.pod)
	})
}

func selects(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(pod.Labels))
}
