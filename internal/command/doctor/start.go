package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// spotPlan is a spot notice for one node, as its agent would plan it.
type spotPlan struct {
	departure.Plan
	eviction.Timetable
	// certain is false for a node whose purchase option is not known.
	certain bool
}

// spotNotice goes by the node's agent, or else by its cloud's usual warning.
func spotNotice(n *corev1.Node) time.Duration {
	if report := departure.ReportIn(n.Annotations); report.SpotNotice > 0 {
		return time.Duration(report.SpotNotice)
	}
	if strings.HasPrefix(n.Spec.ProviderID, "azure:") || strings.HasPrefix(n.Spec.ProviderID, "gce:") {
		return 30 * time.Second
	}
	return aws.SpotWarning
}

// spotPlans has one for each node that may get such a notice.
func (s *snapshot) spotPlans(now time.Time) map[string]spotPlan {
	leaving := map[string][]eviction.Needs{}
	for _, p := range filter(s.pods, (*pod).evictable) {
		leaving[p.node] = append(leaving[p.node], p.needs)
	}
	plans := map[string]spotPlan{}
	for _, n := range s.nodes {
		if market := node.Instance(n).LifeCycle; (market == "" || market == node.Spot) && computeType(n) != hybrid {
			plan := departure.Plan{Since: now, Deadline: now.Add(spotNotice(n))}
			plans[n.Name] = spotPlan{plan, eviction.NewTimetable(now, plan.Deadline, leaving[n.Name]), market == node.Spot}
		}
	}
	return plans
}

// onlySurgeProtects returns the workloads whose serving pods are all on one node and can surge, with those pods.
func (s *snapshot) onlySurgeProtects() map[Object][]*pod {
	found := map[Object][]*pod{}
	for workload := range s.deploymentOf {
		serving := filter(s.byWorkload[workload], func(p *pod) bool { return p.ready })
		apart := func(p *pod) bool { return p.node != serving[0].node || !p.moves() || p.detached }
		if len(serving) > 0 && !slices.ContainsFunc(serving, apart) && s.allSurge(serving) == nil {
			found[workload] = serving
		}
	}
	return found
}

// slowStarts weighs the quickest of a workload's pods against its node's notice.
func slowStarts(s *snapshot) (found []Finding) {
	now := time.Now()
	plans := s.spotPlans(now)
	for workload, pods := range s.onlySurgeProtects() {
		p := slices.MinFunc(pods, func(a, b *pod) int { return cmp.Compare(a.start, b.start) })
		plan := plans[p.node]
		latest := plan.FullGraceUntil(p.needs)
		err := cmp.Or(surge.CheckPlan(plan.Plan, latest, now), surge.TooLate(p.start, s.templates[workload].minReady, latest, now))
		if plan.certain && err != nil {
			found = append(found, Finding{
				Severity: Warning, Object: workload, pods: pods,
				Problem: fmt.Sprintf("runs only on the spot node %s, whose notice of %.0f s is too short for a surge: %v",
					p.node, plan.Deadline.Sub(now).Seconds(), err),
				Remedy: "Run two replicas on different nodes, keep it on on-demand nodes, or have it start sooner.",
			})
		}
	}
	return found
}
