// Package eviction says which pods leave a node, in what order and by when, and evicts them.
package eviction

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Tier is a pod's place in the order. A tier starts when the one before it has exited.
type Tier int

// The tiers.
const (
	Ordinary Tier = iota
	Critical
	Daemon
	tiers
)

func (t Tier) String() string { return [...]string{"ordinary", "critical", "daemon"}[t] }

// MarshalText writes a tier's name.
func (t Tier) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// systemCriticalPriority is the priority of system-cluster-critical, the lower of the two built-in classes.
const systemCriticalPriority = 2_000_000_000

// Needs is what the timetable must know of a pod.
type Needs struct {
	Tier  Tier
	Grace time.Duration
	// PreStop is how long a preStop hook sleeps. That comes out of the grace, before SIGTERM.
	PreStop time.Duration
	Volumes bool
}

// Classify returns a pod's needs, or false for a pod that stays: the agent itself, static pods,
// and DaemonSet pods that have not asked to be stopped.
func Classify(pod *corev1.Pod, self types.NamespacedName) (Needs, bool) {
	if workload.IsStatic(pod) || pod.Name == self.Name && pod.Namespace == self.Namespace {
		return Needs{}, false
	}
	needs := Needs{Grace: corev1.DefaultTerminationGracePeriodSeconds * time.Second, PreStop: preStopSleep(pod), Volumes: hasVolumes(pod)}
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		needs.Grace = Seconds(*seconds)
	}
	switch {
	case workload.BelongsToNode(pod):
		needs.Tier = Daemon
		return needs, workload.IsOn(pod.Annotations[departure.StopOnDrainAnnotation])
	case pod.Spec.Priority != nil && *pod.Spec.Priority >= systemCriticalPriority:
		needs.Tier = Critical
	}
	return needs, true
}

// sleepCommand matches both ["sleep", "60"] and a shell's "sleep 60s; nginx -s quit".
var sleepCommand = regexp.MustCompile(`\bsleep\s+(\d{1,6})s?\b`)

// preStopSleep is the longest of the containers', since their hooks run side by side.
func preStopSleep(pod *corev1.Pod) time.Duration {
	var longest int64
	for i := range pod.Spec.Containers {
		lifecycle := pod.Spec.Containers[i].Lifecycle
		switch {
		case lifecycle == nil || lifecycle.PreStop == nil:
		case lifecycle.PreStop.Sleep != nil:
			longest = max(longest, lifecycle.PreStop.Sleep.Seconds)
		case lifecycle.PreStop.Exec != nil:
			if match := sleepCommand.FindStringSubmatch(strings.Join(lifecycle.PreStop.Exec.Command, " ")); match != nil {
				seconds, _ := strconv.ParseInt(match[1], 10, 64)
				longest = max(longest, seconds)
			}
		}
	}
	return Seconds(longest)
}

// Seconds bounds a number from the API, which takes any int64.
func Seconds(n int64) time.Duration { return time.Duration(min(max(n, 0), 1<<31)) * time.Second }

func hasVolumes(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil ||
			v.AWSElasticBlockStore != nil || v.AzureDisk != nil || v.GCEPersistentDisk != nil
	})
}

// Owner identifies what would make the pod again: its controller, else its name.
func Owner(pod *corev1.Pod) string {
	if owner := workload.ControllerOf(pod); !owner.IsZero() {
		return string(owner.UID)
	}
	return workload.Name(pod)
}
