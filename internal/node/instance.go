package node

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Spot is the LifeCycle of a machine that its cloud may take back.
const Spot = "spot"

// spotLabels are how EKS, Karpenter, kOps, AKS, GKE and common eksctl setups mark a spot node.
var spotLabels = map[string]string{
	eksCapacityType:                         "spot",
	karpenterCapacityType:                   "spot",
	"node.kubernetes.io/lifecycle":          "spot",
	"lifecycle":                             "ec2spot",
	"node-role.kubernetes.io/spot-worker":   "true",
	"kubernetes.azure.com/scalesetpriority": "spot",
	"cloud.google.com/gke-spot":             "true",
	"cloud.google.com/gke-preemptible":      "true",
}

const (
	eksCapacityType       = "eks.amazonaws.com/capacityType"
	karpenterCapacityType = "karpenter.sh/capacity-type"
)

// Instance says what a Node runs on. It prefers its agent's report to its labels. What neither says is empty.
func Instance(n *corev1.Node) departure.Instance {
	return FillFromLabels(departure.ReportIn(n.Annotations).Instance, n.Labels)
}

// FillFromLabels takes from a Node's labels the type, region, zone and market that known lacks.
func FillFromLabels(known departure.Instance, labels map[string]string) departure.Instance {
	known.Type = cmp.Or(known.Type, labels[corev1.LabelInstanceTypeStable], labels[corev1.LabelInstanceType])
	known.Region = cmp.Or(known.Region, labels[corev1.LabelTopologyRegion])
	known.Zone = cmp.Or(known.Zone, labels[corev1.LabelTopologyZone], labels[corev1.LabelFailureDomainBetaZone])
	known.LifeCycle = cmp.Or(known.LifeCycle, Market(labels))
	return known
}

// Market is how a Node's labels say that its machine was bought: Spot, "on-demand", another of EC2's words, or "".
func Market(labels map[string]string) string {
	for key, value := range spotLabels {
		if strings.EqualFold(labels[key], value) {
			return Spot
		}
	}
	// EKS writes ON_DEMAND where the metadata and Karpenter write on-demand.
	market := cmp.Or(labels[karpenterCapacityType], labels[eksCapacityType])
	return strings.ReplaceAll(strings.ToLower(market), "_", "-")
}
