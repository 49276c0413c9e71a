package doctor

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/startup"
)

const (
	startupRemedy    = "Fix what it waits for. The agent then lifts the start-up taint by itself."
	tolerationRemedy = "Add {key: " + startup.TaintKey + ", operator: Exists} to the tolerations of its template."
)

// list returns every value of one of nodesteward's repeatable flags.
func (p *program) list(name string) []string {
	values := append(p.flag(name), p.setting(name))
	return strings.Fields(strings.ReplaceAll(strings.Join(values, ","), ",", " "))
}

func (s *snapshot) daemonSet(name Object) *appsv1.DaemonSet {
	at := slices.IndexFunc(s.daemonSets, func(set *appsv1.DaemonSet) bool { return objectOf("DaemonSet", set) == name })
	if at < 0 {
		return nil
	}
	return s.daemonSets[at]
}

func toleratesStartupTaint(set *appsv1.DaemonSet) bool {
	return startup.Tolerates(&set.Spec.Template.Spec, &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{startup.Taint}}})
}

// awaitedDaemonSets finds those that an agent would wait for in vain. It needs no gated node: the next one may be the first.
func awaitedDaemonSets(s *snapshot) []Finding {
	named := map[Object]bool{}
	for _, agent := range s.agents {
		for _, text := range agent.program.list("wait-for-daemonset") {
			// An agent exits on a name that does not parse, and agent-missing reports that.
			if name, err := startup.ParseDaemonSet(text); err == nil {
				named[Object{Kind: "DaemonSet", Namespace: name.Namespace, Name: name.Name}] = true
			}
		}
	}
	var found []Finding
	for name := range named {
		f := Finding{Severity: Serious, Object: name}
		switch set := s.daemonSet(name); {
		case set == nil:
			f.Problem = "does not exist, but --wait-for-daemonset names it, so a new node would keep its start-up taint"
			f.Remedy = "Install it, or correct the chart value startup.waitForDaemonSets."
		case !toleratesStartupTaint(set):
			f.Problem = "does not tolerate the start-up taint, which stays until its pod is ready, so a new node would take no pods"
			f.Remedy = tolerationRemedy
		default:
			continue
		}
		found = append(found, f)
	}
	return found
}

// gatedWithoutAgent finds nodes whose taint nothing will lift, and the agents' DaemonSet if that is why.
func gatedWithoutAgent(s *snapshot) []Finding {
	var found []Finding
	for _, n := range s.nodes {
		if agent := s.agents[n.Name]; startup.Gated(n) && (agent == nil || agent.program.enabled("dry-run")) {
			found = append(found, whileStarting(n, Finding{
				Severity: Serious, Object: objectOf("Node", n),
				Problem: "has the start-up taint and no agent that would lift it, so it takes no pods",
				Remedy: "Run the agent there, without --dry-run, or register such nodes without the taint. To lift it now: " +
					"kubectl taint node NODE " + startup.TaintKey + "-",
			}))
		}
	}
	if !slices.ContainsFunc(s.nodes, startup.Registered) {
		return found
	}
	return append(found, s.perWorkload(func(p *pod) bool {
		if !p.runs(ownAgent) {
			return false
		}
		set := s.daemonSet(p.workload)
		return set != nil && !toleratesStartupTaint(set)
	}, func([]*pod) Finding {
		return Finding{
			Severity: Serious, Problem: "does not tolerate the start-up taint, so a new node gets no agent to lift it",
			Remedy: tolerationRemedy,
		}
	})...)
}
