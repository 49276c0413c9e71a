package workload

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAVolumeIsLocalByItsNodeAffinity(t *testing.T) {
	csi := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}}
	directory := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	for _, c := range []struct {
		source corev1.PersistentVolumeSource
		key    string
		values []string
		local  bool
	}{
		{csi, corev1.LabelHostname, []string{"a"}, true},
		{csi, "topology.topolvm.io/node", []string{"a"}, true},
		{csi, "openebs.io/nodeid", []string{"a"}, true},
		{csi, "topology.ebs.csi.aws.com/zone", []string{"a"}, false},
		{csi, "csi.hetzner.cloud/location", []string{"a"}, false},
		{directory, "example.com/disk", []string{"a"}, true},
		{directory, corev1.LabelOSStable, []string{"linux"}, false},
		{directory, corev1.LabelHostname, []string{"a", "b"}, false},
	} {
		term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: c.key, Operator: "In", Values: c.values}}}
		volume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: c.source,
			NodeAffinity:           &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}},
		}}
		if got := IsLocal(volume); got != c.local {
			t.Errorf("%s in %v: got %t", c.key, c.values, got)
		}
	}
}
