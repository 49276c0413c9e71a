package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// placement is what says which nodes a pod may run on. Pods with the same rules share one.
type placement struct {
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
	// oneHost is set if the selector or the affinity names a single node.
	oneHost bool
}

func (p *placement) admits(n *corev1.Node) bool {
	if matches, _ := p.affinity.Match(n); !matches || n.Spec.Unschedulable {
		return false
	}
	repels := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	_, repelled := schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, n.Spec.Taints, p.tolerations, repels, true)
	return !repelled
}

// amounts has a number for each of scheduling's resources, in its order. Those missing from its end are 0.
type amounts []int64

// scheduling puts what the scheduler reads of pods into a form that is small, and quick to compare.
type scheduling struct {
	resources  []corev1.ResourceName
	placements map[string]*placement
}

func newScheduling() scheduling {
	return scheduling{
		resources:  []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods},
		placements: map[string]*placement{},
	}
}

func (s *scheduling) requestsOf(p *corev1.Pod) amounts {
	requests := resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{})
	for name := range requests {
		if !slices.Contains(s.resources, name) {
			s.resources = append(s.resources, name)
		}
	}
	a := s.amountsOf(requests)
	a[slices.Index(s.resources, corev1.ResourcePods)] = 1
	return a
}

func (s *scheduling) amountsOf(list corev1.ResourceList) amounts {
	a := make(amounts, len(s.resources))
	for i, name := range s.resources {
		if quantity := list[name]; name == corev1.ResourceCPU {
			a[i] = quantity.MilliValue()
		} else {
			a[i] = quantity.Value()
		}
	}
	return a
}

func (s *scheduling) placementOf(p *corev1.Pod) *placement {
	rules := corev1.PodSpec{NodeSelector: p.Spec.NodeSelector, Tolerations: p.Spec.Tolerations}
	if required := workload.RequiredAffinity(&p.Spec); required != nil {
		rules.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	}
	key, _ := rules.Marshal() // it sorts map keys, and no field here can fail
	if s.placements[string(key)] == nil {
		s.placements[string(key)] = &placement{
			affinity:    nodeaffinity.NewRequiredNodeAffinity(rules.NodeSelector, rules.Affinity),
			tolerations: rules.Tolerations,
			oneHost:     workload.SelectsOneHost(&rules),
		}
	}
	return s.placements[string(key)]
}

// reschedules reports whether a controller would make another pod for the scheduler to place.
func (p *pod) reschedules() bool { return p.moves() && !p.uncontrolled }

// pinned reports whether the pod's replacement could run only on the same node.
func (s *snapshot) pinned(p *pod) bool {
	return p.reschedules() && (p.placement.oneHost || s.templates[p.workload].namesNode)
}

func pinnedPods(s *snapshot) []Finding {
	return s.perWorkload(s.pinned, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "is pinned to the node " + pods[0].node + ", so it cannot start elsewhere",
			Remedy:   "Take nodeName or the host name out of its template, and select a label that several nodes have.",
		}
	})
}

func replicasOnOneNode(s *snapshot) []Finding {
	var found []Finding
	for workload, all := range s.byWorkload {
		placed := filter(all, func(p *pod) bool { return p.node != "" })
		apart := func(p *pod) bool { return p.node != placed[0].node || !p.moves() || s.pinned(p) }
		if s.templates[workload].replicas > 1 && len(placed) > 1 && !slices.ContainsFunc(placed, apart) {
			found = append(found, Finding{
				Severity: Warning, Object: workload, pods: placed,
				Problem: "has all its " + cli.Count(len(placed), "pod") + " on the node " + placed[0].node +
					", so it is down if that machine goes without notice",
				Remedy: "Add a topology spread constraint over " + corev1.LabelHostname + ", and restart it.",
			})
		}
	}
	return found
}
