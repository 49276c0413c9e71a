package doctor

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func isExpander(p *pod) bool {
	return p.labels["app.kubernetes.io/name"] == "nodesteward" && p.labels["app.kubernetes.io/component"] == "expander"
}

// callsExpander goes by the Service's name. The chart gives it the name of the Deployment, which by default has these two words.
func (s *snapshot) callsExpander(autoscaler *program) bool {
	url := autoscaler.setting("grpc-expander-url")
	serves := func(p *pod) bool { return isExpander(p) && strings.Contains(url, p.workload.Name+"."+p.namespace) }
	return slices.Contains(strings.Split(autoscaler.setting("expander"), ","), "grpc") &&
		(strings.Contains(url, "nodesteward") && strings.Contains(url, "-expander") || slices.ContainsFunc(s.pods, serves))
}

// balancesAcrossPools reports whether a scale-up is split among groups that differ in zone or instance type.
// With --balancing-label, only the labels that it names are compared.
func (p *program) balancesAcrossPools() bool {
	compared := p.flag("balancing-label")
	return p.enabled("balance-similar-node-groups") &&
		!(slices.Contains(compared, corev1.LabelTopologyZone) && slices.Contains(compared, corev1.LabelInstanceTypeStable))
}

// ineffectiveExpander finds an autoscaler on which the expander's choices have no effect.
func ineffectiveExpander(s *snapshot) []Finding {
	if !slices.ContainsFunc(s.pods, isExpander) {
		return s.perAutoscaler(s.callsExpander, Finding{
			Severity: Warning,
			Problem:  "calls nodesteward's expander, which has no pod; if its ConfigMap is gone too, the autoscaler cannot start again",
			Remedy:   "Set the chart value expander.enabled=true, or take the expander's flags and volume out of the autoscaler.",
		})
	}
	return slices.Concat(
		s.perAutoscaler(func(p *program) bool { return !s.callsExpander(p) }, Finding{
			Severity: Warning,
			Problem:  "does not call nodesteward's expander, so it may buy spot nodes where they are being taken back",
			Remedy:   "Give it the flags that `helm get notes` shows for nodesteward's release.",
		}),
		s.perAutoscaler(func(p *program) bool { return s.callsExpander(p) && p.balancesAcrossPools() }, Finding{
			Severity: Warning,
			Problem:  "balances similar groups after the expander has chosen, so it also buys in a zone that the expander avoids",
			Remedy:   "Set --balance-similar-node-groups=false. Topology spread constraints, or shares by group, keep the zones even.",
		}))
}
