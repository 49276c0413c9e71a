package expander

import (
	"cmp"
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

// spotLabels are how EKS, Karpenter, kOps, AKS, GKE and common eksctl setups mark a spot node.
var spotLabels = map[string]string{
	"eks.amazonaws.com/capacityType": "spot", "karpenter.sh/capacity-type": "spot", "node.kubernetes.io/lifecycle": "spot",
	"lifecycle": "ec2spot", "node-role.kubernetes.io/spot-worker": "true", "kubernetes.azure.com/scalesetpriority": "spot",
	"cloud.google.com/gke-spot": "true", "cloud.google.com/gke-preemptible": "true",
}

var leavingTaints = []string{departure.DrainingTaint, "ToBeDeletedByClusterAutoscaler"}

// machineOf prefers the agent's report, which spells types and zones as the history does.
// cluster-autoscaler keeps a Node's annotations when it makes a template of it.
func machineOf(n *corev1.Node, groupLabel string) machine {
	var reported departure.Instance
	if report, _ := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation); report != nil {
		reported = report.Instance
	}
	m := machine{
		pool: newPool(
			cmp.Or(reported.Type, n.Labels[corev1.LabelInstanceTypeStable], n.Labels[corev1.LabelInstanceType]),
			cmp.Or(reported.Zone, n.Labels[corev1.LabelTopologyZone], n.Labels[corev1.LabelFailureDomainBetaZone])),
		spot:  reported.LifeCycle == "spot",
		group: strings.ToLower(node.Group(n, groupLabel)), cloudGroup: strings.ToLower(reported.Group),
	}
	for key, value := range spotLabels {
		m.spot = m.spot || strings.EqualFold(n.Labels[key], value)
	}
	if n.DeletionTimestamp == nil && !slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(leavingTaints, t.Key) }) {
		m.milliCPUs = n.Status.Capacity.Cpu().MilliValue()
	}
	return m
}
