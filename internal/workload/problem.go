package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Trouble is a kind of reason for which a pod is not available. Of several, the greatest counts.
type Trouble int

// The kinds.
const (
	// Starting pods have no container running yet.
	Starting Trouble = iota
	// NotReady pods run.
	NotReady
	// Unplaceable pods fit no node, for a reason other than room.
	Unplaceable
	// NoRoom is the scheduler's verdict that a node would fit if it had more of some resource.
	NoRoom
	// Failing pods crash, or lack their image or configuration.
	Failing
)

// Problem is why a pod is not available.
type Problem struct {
	Trouble
	// Text follows the pod's name, and quotes the scheduler or the kubelet.
	Text string
}

// Mentions reports whether the text has one of the words.
func (p Problem) Mentions(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(p.Text, word) })
}

// maxProblem is longer than the scheduler's verdict on a cluster with several kinds of nodes.
const maxProblem = 600

func problemOf(pod *corev1.Pod) Problem {
	if IsReady(pod) {
		return Problem{}
	}
	if scheduled := Condition(pod, corev1.PodScheduled); scheduled.Reason == corev1.PodReasonUnschedulable {
		verdict, _, _ := strings.Cut(scheduled.Message, ". ") // the rest is about preemption
		problem := Problem{Unplaceable, "is unschedulable: " + strings.TrimSuffix(verdict, ".")}
		if problem.Mentions("Insufficient", "Too many pods", "exceed max volume count", "enough free storage") {
			problem.Trouble = NoRoom
		}
		problem.Text = fmt.Sprintf("%.*s", maxProblem, problem.Text)
		return problem
	}
	runs := pod.Status.Phase == corev1.PodRunning
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		runs = runs || status.State.Running != nil
		if text := failure(status); text != "" {
			return Problem{Failing, fmt.Sprintf("%.*s", maxProblem/2, text)}
		}
	}
	if runs {
		return Problem{NotReady, "runs, but is not ready"}
	}
	return Problem{Starting, "is starting"}
}

// failure returns "" for a container that is not seen to fail.
func failure(status corev1.ContainerStatus) string {
	waiting, ended := status.State.Waiting, cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case status.Ready:
	case waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason):
		return strings.TrimSuffix("is in "+waiting.Reason+": "+waiting.Message, ": ")
	// Between two back-offs, a container that crashes shows as running or terminated.
	case ended != nil && ended.ExitCode != 0:
		return fmt.Sprintf("has crashed: its container %s exited with %d", status.Name, ended.ExitCode)
	}
	return ""
}
