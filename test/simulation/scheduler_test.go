package simulation

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// The scheduler's words.
const (
	tooFull = "Insufficient cpu"
	repels  = "node(s) didn't match pod anti-affinity rules"
)

func (c *cluster) schedule() {
	for _, p := range c.db.pods.all() {
		if p.Spec.NodeName != "" {
			continue
		}
		var fitting []*machine
		reasons := map[string]int{}
		for _, m := range c.members() {
			if reason := c.filter(p, m); reason != "" {
				reasons[reason]++
			} else {
				fitting = append(fitting, m)
			}
		}
		if len(fitting) > 0 {
			c.bind(p, c.choose(p, fitting))
		} else {
			c.reject(p, reasons)
		}
	}
}

// filter gives the reason of the first plug-in that fails, in the default order. A pod counts until it is gone.
func (c *cluster) filter(p *corev1.Pod, m *machine) string {
	a, n, v := c.processes[p.UID].app, c.db.nodes.items[m.name], c.db.volumes.items[p.Name]
	switch {
	case n.Spec.Unschedulable:
		return "node(s) were unschedulable"
	case slices.ContainsFunc(n.Spec.Taints, isOtherTaint):
		return "node(s) had untolerated taint {" + otherTaint + ": }"
	case n.Status.Conditions[0].Status != corev1.ConditionTrue:
		return "node(s) had untolerated taint {node.kubernetes.io/unreachable: }"
	case a.Zone != "" && a.Zone != m.zone:
		return "node(s) didn't match Pod's node affinity/selector"
	case c.podsTakingRoom(m) >= m.room:
		return tooFull
	case v != nil && n.Labels[affinityOf(v).Key] != affinityOf(v).Values[0]:
		return "node(s) didn't match PersistentVolume's node affinity"
	case a.Apart && slices.ContainsFunc(c.podsOn(m), func(other *corev1.Pod) bool { return c.processes[other.UID].app == a }):
		return repels
	}
	return ""
}

func (c *cluster) podsTakingRoom(m *machine) int {
	return count(c.podsOn(m), func(p *corev1.Pod) bool { return c.processes[p.UID].app.Kind != workload.DaemonSet })
}

func affinityOf(v *corev1.PersistentVolume) corev1.NodeSelectorRequirement {
	return v.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0]
}

func (c *cluster) choose(p *corev1.Pod, fitting []*machine) *machine {
	if a := c.processes[p.UID].app; len(a.On) > 0 {
		m := c.machines[a.On[0]]
		a.On = a.On[1:]
		return m
	}
	return pick(c, fitting...)
}

// bind also provisions the pod's volume, as for WaitForFirstConsumer.
func (c *cluster) bind(p *corev1.Pod, m *machine) {
	c.say("pod %s is bound to %s", p.Name, m.name)
	c.db.pods.edit(p.Name, func(p *corev1.Pod) {
		p.Spec.NodeName = m.name
		setCondition(p, corev1.PodScheduled, true) // as the API server does for a binding
	})
	a := c.processes[p.UID].app
	if a.Volume == "" || c.db.volumes.items[p.Name] != nil {
		return
	}
	required := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{m.zone}}
	if a.Volume == local {
		required.Key, required.Values = corev1.LabelHostname, []string{m.name}
	}
	terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{required}}}
	v := &corev1.PersistentVolume{ObjectMeta: named(p.Name)}
	v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	c.db.volumes.put(v)
	c.db.claims.edit(p.Name, func(claim *corev1.PersistentVolumeClaim) { claim.Spec.VolumeName = v.Name })
}

// reject writes a FitError.
func (c *cluster) reject(p *corev1.Pod, reasons map[string]int) {
	var counted []string
	for reason, nodes := range reasons {
		counted = append(counted, fmt.Sprint(nodes, " ", reason))
	}
	slices.Sort(counted)
	message := fmt.Sprintf("0/%d nodes are available: %s. preemption: not helpful.", len(c.db.nodes.items), strings.Join(counted, ", "))
	if conditionOf(p, corev1.PodScheduled).Message == message {
		return
	}
	c.say("pod %s is unschedulable: %s", p.Name, message)
	c.db.pods.edit(p.Name, func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message},
		}
	})
}

// isUnplaceable reports whether the scheduler has refused a pod, and not for want of room.
func isUnplaceable(p *corev1.Pod) bool {
	verdict := conditionOf(p, corev1.PodScheduled).Message
	return verdict != "" && !strings.Contains(verdict, tooFull)
}
