package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
)

// The taint prefixes that cluster-autoscaler knows without a flag.
const (
	statusPrefix  = "status-taint.cluster-autoscaler.kubernetes.io/"
	startupPrefix = "startup-taint.cluster-autoscaler.kubernetes.io/"
	ignorePrefix  = "ignore-taint.cluster-autoscaler.kubernetes.io/"
)

const kubernetesTaintPrefix = "node.kubernetes.io/"

// lifespans returns what the agents publish about lifespans, by node. A node with none has no taint to check.
func (s *snapshot) lifespans() map[*corev1.Node]lifespan.State {
	states := map[*corev1.Node]lifespan.State{}
	for _, n := range s.nodes {
		if state, err := lifespan.Read(n); err == nil {
			states[n] = state
		}
	}
	return states
}

func (s *snapshot) perAutoscaler(faulty func(*program) bool, f Finding) []Finding {
	return s.perWorkload(
		func(p *pod) bool { return p.runs(clusterAutoscaler) && faulty(p.program) },
		func([]*pod) Finding { return f })
}

func misdeclaredTaints(s *snapshot) []Finding {
	states, keys := s.lifespans(), map[string]bool{}
	// The default key is checked even before an agent sets it, since the harm begins with the install.
	if len(states) == 0 {
		keys[lifespan.DefaultTaintKey] = true
	}
	for _, state := range states {
		if state.Mode == lifespan.Prefer || state.Mode == lifespan.Enforce {
			keys[state.Policy.TaintKey] = true
		}
	}
	var found []Finding
	for key := range keys {
		found = append(found, s.perAutoscaler(func(p *program) bool { return p.countsAsUnready(key) }, Finding{
			Severity: Serious,
			Problem: "takes the lifespan taint " + key +
				" for an ignore or startup taint, so it counts every node as unready and stops scaling",
			Remedy: "Declare the key with --status-taint only. The default key needs no flag.",
		})...)
		found = append(found, s.perAutoscaler(func(p *program) bool {
			return !p.countsAsUnready(key) && !strings.HasPrefix(key, statusPrefix) && !slices.Contains(p.flag("status-taint"), key)
		}, Finding{
			Severity: Warning,
			Problem:  "does not know the lifespan taint " + key + ", so it copies an old node's value into its template of a new one",
			Remedy:   "Add --status-taint=" + key + ".",
		})...)
	}
	return found
}

func (p *program) countsAsUnready(taint string) bool {
	prefixes := append(p.flag("startup-taint-prefix"), startupPrefix, ignorePrefix)
	return slices.Contains(p.flag("ignore-taint"), taint) || slices.Contains(p.flag("startup-taint"), taint) ||
		slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(taint, prefix) })
}

func unbalancedGroups(s *snapshot) []Finding {
	// cluster-autoscaler compares only its own nodes, and Karpenter's are labelled by default.
	if !slices.ContainsFunc(s.nodes, func(n *corev1.Node) bool {
		return labels.Set(n.Labels).Has(lifespan.RemainingLabel) && !node.IsKarpenters(n)
	}) {
		return nil
	}
	return s.perAutoscaler(func(p *program) bool {
		// With --balancing-label, only the labels that it names are compared.
		if only := p.flag("balancing-label"); len(only) > 0 && !slices.Contains(only, lifespan.RemainingLabel) {
			return false
		}
		return p.enabled("balance-similar-node-groups") && !slices.Contains(p.flag("balancing-ignore-label"), lifespan.RemainingLabel)
	}, Finding{
		Severity: Warning,
		Problem:  "balances similar groups, but the label " + lifespan.RemainingLabel + " makes every group look different",
		Remedy:   "Add --balancing-ignore-label=" + lifespan.RemainingLabel + ".",
	})
}

// intolerantDaemonSets matters under --lifespan=enforce only: PreferNoSchedule does not hold DaemonSets back.
// A young node counts too, because its taint turns NoSchedule once it has less left than the longest request.
func intolerantDaemonSets(s *snapshot) []Finding {
	states := s.lifespans()
	var found []Finding
	for _, set := range s.daemonSets {
		var barred, heldBack []string
		spec, key := &set.Spec.Template.Spec, ""
		for n, state := range states {
			switch {
			case slices.Contains(state.HeldBackBy, set.Namespace+"/"+set.Name):
				heldBack, key = append(heldBack, n.Name), state.Policy.TaintKey
			case state.Mode == lifespan.Enforce && state.Policy.MaxRequest > 0 &&
				!state.Policy.ToleratesAny(spec) && wants(spec, n) && !repelled(spec, n, state.Policy.TaintKey):
				barred, key = append(barred, n.Name), state.Policy.TaintKey
			}
		}
		f := Finding{
			Object: objectOf("DaemonSet", set),
			Remedy: fmt.Sprintf("Add {key: %s, operator: Exists} to the tolerations of its template.", key),
		}
		switch {
		case len(barred) > 0:
			f.Severity = Serious
			f.Problem = "does not tolerate the lifespan taint, " +
				"so it gets no new pod where less than --max-lifespan-request is left, now or later on " + some(barred)
		case len(heldBack) > 0:
			f.Severity = Warning
			f.Problem = "does not tolerate the lifespan taint, which holds --lifespan=enforce at prefer on " + some(heldBack)
		default:
			continue
		}
		found = append(found, f)
	}
	return found
}

// unusedTolerations finds pods that count on a lifespan taint to choose their node, where no node has it.
func unusedTolerations(s *snapshot) []Finding {
	states := slices.Collect(maps.Values(s.lifespans()))
	// Where every node has the label in place of the taint, the webhook adds tolerations all the same.
	if len(states) > 0 && !slices.ContainsFunc(states, func(state lifespan.State) bool { return state.Mode != lifespan.Label }) {
		return nil
	}
	absent := map[string]bool{lifespan.DefaultTaintKey: true}
	for _, state := range states {
		absent[state.Policy.TaintKey] = true
	}
	for _, n := range s.nodes {
		for _, taint := range n.Spec.Taints {
			delete(absent, taint.Key)
		}
	}
	unused := func(p *pod) []string { return filter(p.tolerated, func(key string) bool { return absent[key] }) }
	return s.perWorkload(func(p *pod) bool { return !p.daemon() && len(unused(p)) > 0 }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem: "tolerates the lifespan taint " + some(unused(pods[0])) +
				", which no node has, so a node's age does not affect where it runs",
			Remedy: "Set the chart value lifespan.mode=prefer, or turn the webhook on with webhook.enabled=true. " +
				"If age no longer matters, remove the tolerations.",
		}
	})
}

// repelled reports whether a taint other than the lifespan's keeps a pod off a node, as a GPU pool's does.
// Those of Kubernetes and of a drain say nothing of what the node is for.
func repelled(spec *corev1.PodSpec, n *corev1.Node, lifespanKey string) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool {
		passing := strings.HasPrefix(taint.Key, kubernetesTaintPrefix) || taint.Key == departure.DrainingTaint
		if passing || taint.Key == lifespanKey || taint.Effect == corev1.TaintEffectPreferNoSchedule {
			return false
		}
		return !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return t.ToleratesTaint(klog.Logger{}, &taint, true)
		})
	})
}

// wants reports whether a pod's node selector and required affinity admit a node.
func wants(spec *corev1.PodSpec, n *corev1.Node) bool {
	matches, err := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity).Match(n)
	return matches || err != nil
}
