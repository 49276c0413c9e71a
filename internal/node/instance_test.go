package node

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestMarketReadsEachPlatformsLabel(t *testing.T) {
	for _, tc := range []struct{ key, value, want string }{
		{"eks.amazonaws.com/capacityType", "SPOT", "spot"},
		{"eks.amazonaws.com/capacityType", "ON_DEMAND", "on-demand"},
		{"karpenter.sh/capacity-type", "reserved", "reserved"},
		{"lifecycle", "Ec2Spot", "spot"},
		{"lifecycle", "production", ""},
		{"kubernetes.azure.com/scalesetpriority", "spot", "spot"},
		{"cloud.google.com/gke-spot", "true", "spot"},
		{"cloud.google.com/gke-spot", "false", ""},
	} {
		if got := Market(map[string]string{tc.key: tc.value}); got != tc.want {
			t.Errorf("%s=%s gives %q, want %q", tc.key, tc.value, got, tc.want)
		}
	}
}

func TestInstancePrefersTheReportAndFillsItsGapsFromLabels(t *testing.T) {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
		corev1.LabelInstanceType: "old-label", corev1.LabelFailureDomainBetaZone: "old-zone", corev1.LabelTopologyZone: "zone",
		corev1.LabelTopologyRegion: "region", "cloud.google.com/gke-spot": "true",
	}}}
	labelled := departure.Instance{Type: "old-label", Region: "region", Zone: "zone", LifeCycle: "spot"}
	for report, want := range map[string]departure.Instance{
		"{": labelled,
		`{"version":1,"instance":{"id":"i-1","type":"reported","lifeCycle":"on-demand"}}`: {
			ID: "i-1", Type: "reported", Region: "region", Zone: "zone", LifeCycle: "on-demand",
		},
	} {
		n.Annotations = map[string]string{departure.ReportAnnotation: report}
		if got := Instance(n); got != want {
			t.Errorf("with the report %s: got %+v, want %+v", report, got, want)
		}
	}
}
