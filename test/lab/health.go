package lab

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Health is what a pod's containers do, once the time of ReadyAfter has passed.
type Health string

const (
	Healthy Health = "Healthy"
	// Unready containers run, and fail their readiness probe.
	Unready Health = "Unready"
	// Creating containers wait, as for a volume that is still attached to another node.
	Creating Health = "ContainerCreating"
	Crashing Health = "CrashLoopBackOff"
	NoImage  Health = "ImagePullBackOff"
	// Completed containers have exited with status 0, and the pod has succeeded.
	Completed Health = "Completed"

	// killed containers were ended by a signal, and the pod has failed.
	killed Health = "Killed"
	// overran containers outlasted their grace period, and got SIGKILL.
	overran Health = "Overran"
)

// AllApps stands for every pod of a node.
const AllApps = ""

const healthAnnotation = "lab.nodesteward.dev/health"

// restartDelay is how long after a reboot the containers start. It is over a second, because a status has whole seconds.
const restartDelay = 1500 * time.Millisecond

// WithHealth sets the health of pods on any node. The annotation may be changed later, and wins over a node's rules.
func WithHealth(health Health) PodOption { return Annotation(healthAnnotation, string(health)) }

// BadImage is SetStartHealth from the machine's first moment.
func BadImage(app string, health Health) NodeOption {
	return func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, healthAnnotation, app+"="+string(health))
	}
}

// healthRule is for the containers that were started after a time.
type healthRule struct {
	health Health
	after  time.Time
}

func imageRules(node *corev1.Node) map[string]healthRule {
	rules := map[string]healthRule{}
	if app, health, ok := strings.Cut(node.Annotations[healthAnnotation], "="); ok {
		rules[app] = healthRule{health: Health(health)}
	}
	return rules
}

// SetHealth sets the health of an app's pods on this node, present and future. It replaces the app's last rule.
func (n *Node) SetHealth(app string, health Health) {
	n.changeKubelet(func() { n.rules[app] = healthRule{health: health} })
}

// SetStartHealth is SetHealth for only the pods that arrive from now on, or that a reboot restarts. The others are healthy.
func (n *Node) SetStartHealth(app string, health Health) {
	n.changeKubelet(func() { n.rules[app] = healthRule{health, time.Now()} })
}

// HoldRestarts keeps a rebooted node from restarting its containers, so their status from before the reboot stands.
func (n *Node) HoldRestarts(hold bool) {
	n.changeKubelet(func() { n.restartsHeld = hold })
}

func (n *Node) changeKubelet(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	for _, state := range n.pods {
		state.wake()
	}
}

// healthOf needs the lock.
func (n *Node) healthOf(state *podState) Health {
	if health := state.Pod.Annotations[healthAnnotation]; health != "" {
		return Health(health)
	}
	for _, app := range []string{state.Pod.Labels[AppLabel], AllApps} {
		if rule, ok := n.rules[app]; ok && state.since.After(rule.after) {
			return rule.health
		}
	}
	return Healthy
}

func (h Health) runs() bool { return h == Healthy || h == Unready }

// phase never goes back to Pending.
func (h Health) phase(before corev1.PodPhase) corev1.PodPhase {
	switch h {
	case Creating, NoImage:
		return before
	case Completed:
		return corev1.PodSucceeded
	case killed, overran:
		return corev1.PodFailed
	}
	return corev1.PodRunning
}

// containerStatus is the status that follows the one before, which is empty for a new container.
func (h Health) containerStatus(before corev1.ContainerStatus, rebooted bool, now metav1.Time) corev1.ContainerStatus {
	status := corev1.ContainerStatus{
		Ready: h == Healthy, Started: new(h.runs()), RestartCount: before.RestartCount, LastTerminationState: before.LastTerminationState,
	}
	ended := func(code int32, reason string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, FinishedAt: now}}
	}
	waiting := func(message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: string(h), Message: message}}
	}
	if rebooted {
		status.RestartCount, status.LastTerminationState = status.RestartCount+1, ended(255, "Unknown")
	}
	switch h {
	case Healthy, Unready:
		if status.State.Running = before.State.Running; rebooted || status.State.Running == nil {
			status.State.Running = &corev1.ContainerStateRunning{StartedAt: now}
		}
	case Creating:
		status.State = waiting("")
	case NoImage:
		status.State = waiting("Back-off pulling image: not found")
	case Crashing:
		status.State = waiting("back-off 10s restarting failed container")
		status.RestartCount, status.LastTerminationState = status.RestartCount+1, ended(1, "Error")
	case Completed:
		status.State = ended(0, "Completed")
	case killed:
		status.State = ended(143, "Error")
	case overran:
		status.State = ended(137, "Error")
	}
	return status
}
