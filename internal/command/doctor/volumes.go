package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// volumesOf returns a function that gives those of a pod's bound volumes which match.
func (s *snapshot) volumesOf(match func(*corev1.PersistentVolume) bool) func(*pod) []*corev1.PersistentVolume {
	type claim struct{ namespace, name string }
	bound := map[claim]*corev1.PersistentVolume{}
	for _, v := range s.volumes {
		if ref := v.Spec.ClaimRef; ref != nil && v.Status.Phase != corev1.VolumeReleased && match(v) {
			bound[claim{ref.Namespace, ref.Name}] = v
		}
	}
	return func(p *pod) (volumes []*corev1.PersistentVolume) {
		for _, source := range p.claims {
			if v := bound[claim{p.namespace, source.ClaimName}]; v != nil && p.moves() {
				volumes = append(volumes, v)
			}
		}
		return volumes
	}
}

func volumeNames(pods []*pod, of func(*pod) []*corev1.PersistentVolume) string {
	var names []string
	for _, p := range pods {
		for _, v := range of(p) {
			names = append(names, v.Name)
		}
	}
	return some(names)
}

func localVolumes(s *snapshot) []Finding {
	local := s.volumesOf(workload.IsLocal)
	return s.perWorkload(func(p *pod) bool { return len(local(p)) > 0 }, func(pods []*pod) Finding {
		return Finding{
			Severity: Serious,
			Problem: "uses a PersistentVolume that exists on one node only (" + volumeNames(pods, local) +
				"), so it cannot start elsewhere",
			Remedy: "Move it to network storage, or have something delete the claim when its node is gone.",
		}
	})
}

// strandedVolumes finds those in a zone where the pod could use no other node.
func strandedVolumes(s *snapshot) []Finding {
	zonal := s.volumesOf(func(v *corev1.PersistentVolume) bool {
		return v.Spec.NodeAffinity != nil && v.Spec.NodeAffinity.Required != nil && !workload.IsLocal(v)
	})
	inReach := map[string][]*corev1.Node{}
	stranded := func(p *pod) []*corev1.PersistentVolume {
		return filter(zonal(p), func(v *corev1.PersistentVolume) bool {
			key, _ := v.Spec.NodeAffinity.Marshal() // no field here can fail
			if _, known := inReach[string(key)]; !known {
				selector := nodeaffinity.NewLazyErrorNodeSelector(v.Spec.NodeAffinity.Required)
				inReach[string(key)] = filter(s.nodes, func(n *corev1.Node) bool { matches, _ := selector.Match(n); return matches })
			}
			return !slices.ContainsFunc(inReach[string(key)], func(n *corev1.Node) bool {
				return n.Name != p.node && p.placement.admits(n)
			})
		})
	}
	return s.perWorkload(func(p *pod) bool { return len(stranded(p)) > 0 }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem: "uses a PersistentVolume that no other node can reach (" + volumeNames(pods, stranded) +
				"), so it is down until its zone has a new node",
			Remedy: "Keep two nodes in that zone, or see that an autoscaler can add one there.",
		}
	})
}
