package surge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// viewOf returns what the pod alone shows.
func viewOf(pod *workload.Pod, now time.Time) view {
	seen := view{ready: pod.Ready(), stopping: pod.Stopping(), marked: pod.Marked(), detached: pod.Detached()}
	seen.deleted = seen.stopping && !pod.Evicted
	mark := markOf(pod)
	seen.released, seen.held = mark.Released && !seen.detached, mark.Until.After(now)
	return seen
}

// markOf returns the zero Mark for a pod that has none, or one that cannot be read.
func markOf(pod *workload.Pod) Mark {
	if pod.Marked() {
		if mark := parseMark(pod.Mark); mark != nil {
			return *mark
		}
	}
	return Mark{}
}

// siblings is a workload at one moment, as seen from one pod that has to leave.
type siblings struct {
	*workload.State
	// object is the pod as the node's watch has it, and pod is as the workload's watch has it.
	object *corev1.Pod
	pod    *workload.Pod
	// since is when the drain began.
	since, now time.Time
	// stays is set in another tool's drain, where a pod of this node stays until its own eviction has been put off too.
	stays bool
}

func (s siblings) countOthers(match func(*workload.Pod) bool) int {
	return s.Count(func(other *workload.Pod) bool { return other != s.pod && match(other) })
}

func (s siblings) isAvailable(pod *workload.Pod) bool { return s.IsAvailable(pod, s.now) }

// isStarting is for a pod that is not available, and may soon be.
func (s siblings) isStarting(pod *workload.Pod) bool {
	const longestStart = 10 * time.Minute
	return isAttached(pod) && !s.isAvailable(pod) &&
		(pod.Ready() || pod.PendingSince(s.now.Add(-longestStart)) && pod.Problem.Trouble != workload.Failing)
}

func (s siblings) isHere(pod *workload.Pod) bool { return pod.Node() == s.pod.Node() }

func (s siblings) isNew(pod *workload.Pod) bool { return !pod.Marked() && pod.CreatedSince(s.since) }

// goesLater reports whether a surged pod outlasts this one. Those of one node go in the order of their names.
// Those of another node may have an earlier deadline.
func (s siblings) goesLater(other *workload.Pod) bool {
	return other.Detached() && s.isHere(other) && other.Name > s.object.Name
}

func (s siblings) goesEarlier(other *workload.Pod) bool {
	return other.Detached() && other.Ready() && s.isHere(other) && !s.goesLater(other)
}

// newMark counts this pod among the available ones. So it does a pod that another drain still waits for, by that
// drain's count. That pod could else pass for this one's replacement, or lose its place to it.
func (s siblings) newMark(beforeOtherDrain int) Mark {
	set := s.pod.Controller()
	mark := Mark{ReplicaSet: Controller{set.Name, set.UID}}
	if s.IsRollout() {
		mark.Rollout = Controller{s.Name, s.UID}
	} else {
		mark.Deployment = Controller{s.Name, s.UID}
	}
	available := 1 + s.countOthers(s.isAvailable)
	if available += min(max(beforeOtherDrain-available, 0), s.Count(s.isStarting)); available < s.Replicas {
		mark.Short, mark.Had = s.Replicas-available, available
	}
	return mark
}

// hasSpare reports whether the Deployment would be no shorter without the pod than it was before.
// A replacement that tolerates the cordon may never land anywhere else, so it counts here too.
func (s siblings) hasSpare() bool {
	tolerant, mark := toleratesCordon(&s.Placement), markOf(s.pod)
	// A scale-down takes the missing pods first, so it excuses no further one.
	needed := max(s.Replicas-mark.Short, min(mark.Had, s.Replicas), 1)
	return !s.rolloutMayTakeAvailable() && s.countOthers(func(other *workload.Pod) bool {
		stays := !other.Marked() && (!s.isHere(other) || s.stays || tolerant && other.CreatedSince(s.since))
		return s.isAvailable(other) && (stays || s.goesLater(other))
	}) >= needed
}

// rolloutMayTakeAvailable reports whether a replacement may be waiting out minReadySeconds during a rollout.
// The Deployment's controller takes that pod for dispensable and scales its ReplicaSet down, which may delete any ready pod.
func (s siblings) rolloutMayTakeAvailable() bool {
	if s.MinReady == 0 {
		return false
	}
	set := markOf(s.pod).ReplicaSet.UID
	var surged, replaced, starting, inOtherSets int
	for _, other := range s.Pods {
		switch {
		case !other.Live():
		case other.Detached():
			if s.isHere(other) && markOf(other).ReplicaSet.UID == set {
				surged++
			}
		case other.Controller().UID != set:
			inOtherSets++
		case s.isNew(other) && s.isAvailable(other):
			replaced++
		case s.isNew(other) && s.isStarting(other) && other.Node() != "":
			starting++
		}
	}
	return inOtherSets > 0 && starting > 0 && replaced < surged
}

// hasReadySpare is hasSpare for an undo. A ReplicaSet goes by readiness, whatever minReadySeconds says and however short it was.
func (s siblings) hasReadySpare() bool {
	return s.countOthers(func(other *workload.Pod) bool {
		return other.Ready() && (!other.Marked() || s.goesLater(other))
	}) >= max(s.Replicas, 1)
}

func isAttached(pod *workload.Pod) bool { return pod.Live() && !pod.Detached() }

func isUnscheduled(pod *workload.Pod) bool { return pod.Live() && pod.Node() == "" }

// isScalingDown reports whether the only ReplicaSet has too many pods. Its deletion of this one may be on its way.
func (s siblings) isScalingDown() bool {
	inOwnSet := s.Count(func(other *workload.Pod) bool { return isAttached(other) && other.Controller() == s.pod.Controller() })
	return inOwnSet > s.Replicas
}

// describeReplacement fills in what has become of a surged pod's replacement. A pod from before the drain is none,
// even if it has been broken all along. Pinned is set if no other node has the labels that the pod needs.
func (s siblings) describeReplacement(seen *view, pinned bool) {
	seen.missing = s.Count(isAttached) < s.Replicas
	worst := s.Worst(s.isNew)
	// The scheduler may have placed the new pod ahead of an older one that waited for another node's surge.
	if worst == nil && s.Count(isUnscheduled) > markOf(s.pod).Short {
		worst = s.Worst(isUnscheduled)
	}
	switch {
	case worst != nil:
		seen.waitingFor = fmt.Sprintf("its replacement %s (%s)", worst.Describe(), s.Ref)
		seen.replacement = map[workload.Trouble]replacement{
			workload.NotReady: neverReady, workload.NoRoom: noRoom, workload.Unplaceable: unplaceable, workload.Failing: failing,
		}[worst.Problem.Trouble]
		seen.noVerdict = worst.Node() == "" && worst.Problem.Trouble == workload.Starting
		seen.inTheWay = s.keepsOut(worst)
		seen.mustShare = (pinned || seen.inTheWay) && !worst.Problem.Mentions("anti-affinity", "topology spread", "free ports")
	case seen.missing && s.CreateError != "":
		seen.waitingFor = fmt.Sprintf("its replacement cannot be created: %.300s (%s)", s.CreateError, s.Ref)
		if strings.Contains(s.CreateError, "exceeded quota") {
			seen.replacement = noQuota
		}
	case seen.missing:
		seen.noVerdict = true
		seen.waitingFor = fmt.Sprintf("its replacement has not been created yet (%s)", s.Ref)
	case s.countOthers(func(other *workload.Pod) bool { return s.isNew(other) && other.Ready() && !s.isAvailable(other) }) > 0:
		seen.replacement, seen.waitingFor = settling, fmt.Sprintf("its replacement is ready, but not yet for minReadySeconds (%s)", s.Ref)
	default:
		seen.waitingFor = "it has no replacement: " + seen.shortfall
	}
}

// keepsOut reports whether only the old pod's end can help its replacement. It goes by the scheduler's own words.
func (s siblings) keepsOut(replacement *workload.Pod) bool {
	if s.isHere(replacement) {
		// Without a toleration it came just before the cordon. It is evicted, and the next one goes elsewhere.
		return toleratesCordon(&s.Placement)
	}
	var attracts, repels []corev1.PodAffinityTerm
	if affinity := s.Placement.Affinity; affinity != nil && affinity.PodAffinity != nil {
		attracts = affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if affinity := s.Placement.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		repels = affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	selectsItself := func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && selector.Matches(labels.Set(s.object.Labels))
	}
	repelsBeyondNode := func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey != corev1.LabelHostname && selectsItself(term)
	}
	sharesDevice := func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimName != nil }
	problem := replacement.Problem
	return problem.Mentions("anti-affinity") && slices.ContainsFunc(repels, repelsBeyondNode) ||
		problem.Mentions("pod affinity") && slices.ContainsFunc(attracts, selectsItself) ||
		problem.Mentions("resourceclaim") && slices.ContainsFunc(s.Placement.ResourceClaims, sharesDevice)
}
