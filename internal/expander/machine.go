package expander

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// pool is the unit in which a cloud runs short of spot capacity.
type pool struct{ instanceType, zone string }

func newPool(instanceType, zone string) pool {
	return pool{strings.ToLower(instanceType), strings.ToLower(zone)}
}

func (p pool) String() string { return p.instanceType + " in " + p.zone }

// machine is what the expander reads of a Node, or of a group's template.
type machine struct {
	pool
	spot bool
	// group is the value of the group label, and cloudGroup the cloud's name for the group. Either may be empty.
	group, cloudGroup string
	// milliCPUs is 0 for a node that is leaving, so that its share is refilled before it has gone.
	milliCPUs int64
}

var leavingTaints = []string{departure.DrainingTaint, "ToBeDeletedByClusterAutoscaler"}

// machineOf prefers the agent's report, which spells types and zones as the history does.
// cluster-autoscaler keeps a Node's annotations when it makes a template of it.
func machineOf(n *corev1.Node, groupLabel string) machine {
	instance := node.Instance(n)
	m := machine{
		pool: newPool(instance.Type, instance.Zone),
		// In a group that mixes the markets, the template may come from an on-demand machine.
		spot:  instance.LifeCycle == node.Spot || node.Market(n.Labels) == node.Spot,
		group: strings.ToLower(node.Group(n, groupLabel)), cloudGroup: strings.ToLower(instance.Group),
	}
	isLeaving := func(t corev1.Taint) bool { return slices.Contains(leavingTaints, t.Key) }
	if n.DeletionTimestamp == nil && !slices.ContainsFunc(n.Spec.Taints, isLeaving) {
		m.milliCPUs = n.Status.Capacity.Cpu().MilliValue()
	}
	return m
}
