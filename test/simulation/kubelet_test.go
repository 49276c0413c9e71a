package simulation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (c *cluster) syncKubelets() {
	tended := slices.DeleteFunc(c.db.pods.all(), func(p *corev1.Pod) bool {
		return p.Spec.NodeName == "" || !c.machine(p.Spec.NodeName).up || time.Since(c.machine(p.Spec.NodeName).booted) < podSyncDelay
	})
	for _, p := range tended {
		c.run(p)
	}
	for _, p := range tended {
		if isActive(p) {
			c.report(p)
		}
	}
}

// run starts and stops a pod's container.
func (c *cluster) run(p *corev1.Pod) {
	process, now := c.processes[p.UID], time.Now()
	switch a := process.app; {
	case !isActive(p):
		if !now.Before(process.goneAt) {
			c.db.pods.remove(p.Name)
			process.started = time.Time{}
		}
	case process.startsAt.IsZero():
		process.startsAt = now.Add(a.StartsIn)
		c.after(a.StartsIn, c.touch)
	case process.started.IsZero() && !now.Before(process.startsAt):
		process.started = now
		process.sick = process.sick || a.Spoiled == onFreshNodes && c.machine(p.Spec.NodeName).fresh
	}
}

func (c *cluster) passesProbe(own *process) bool {
	switch a := own.app; {
	case !own.healthy():
		return false
	case a.Probe == wholeSet:
		return count(c.podsOf(a), func(p *corev1.Pod) bool { return c.processes[p.UID].healthy() }) >= a.Replicas
	case a.Probe == leaderOnly:
		// A leader keeps its lock until its process has ended.
		if a.leader == nil || a.leader.started.IsZero() {
			a.leader = own
		}
		return a.leader == own
	}
	return true
}

// report writes a pod's status, if it has changed.
func (c *cluster) report(p *corev1.Pod) {
	process := c.processes[p.UID]
	status, phase := corev1.ContainerStatus{Name: "main", Ready: c.passesProbe(process)}, corev1.PodRunning
	switch {
	case process.started.IsZero():
		status.State.Waiting, phase = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}, p.Status.Phase
	case process.sick && !process.app.Silent:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
	default:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(process.started.Truncate(time.Second))}
	}
	if shown := p.Status.ContainerStatuses; len(shown) > 0 && shown[0].Ready == status.Ready && showsReady(p) == status.Ready &&
		equality.Semantic.DeepEqual(shown[0].State, status.State) {
		return
	}
	if phase == corev1.PodRunning {
		c.say("pod %s runs; sick: %t, ready: %t", p.Name, process.sick, status.Ready)
	}
	c.db.pods.edit(p.Name, func(p *corev1.Pod) {
		p.Status.Phase, p.Status.ContainerStatuses = phase, []corev1.ContainerStatus{status}
		setCondition(p, corev1.PodReady, status.Ready)
	})
	if minReady := process.app.MinReady; minReady > 0 {
		c.after(time.Until(second().Add(minReady)), c.sync)
	}
}

func setCondition(p *corev1.Pod, kind corev1.PodConditionType, holds bool) {
	next := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: second()}
	if holds {
		next.Status = corev1.ConditionTrue
	}
	if conditionOf(p, kind).Status != next.Status {
		others := slices.DeleteFunc(p.Status.Conditions, func(other corev1.PodCondition) bool { return other.Type == kind })
		p.Status.Conditions = slices.Concat(others, []corev1.PodCondition{next})
	}
}
