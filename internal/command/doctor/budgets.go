package doctor

import (
	"fmt"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// guarded returns the pods whose eviction a budget can refuse. The API server lets Pending pods go regardless.
func (s *snapshot) guarded(b *policyv1.PodDisruptionBudget) []*pod {
	return filter(s.selected(b.Namespace, selectorOf(b.Spec.Selector)), func(p *pod) bool { return p.evictable() && !p.pending })
}

// replicasUnder is how many pods a budget covers once every surge has ended.
func (s *snapshot) replicasUnder(b *policyv1.PodDisruptionBudget) (replicas int) {
	counted := map[Object]bool{}
	for _, p := range s.selected(b.Namespace, selectorOf(b.Spec.Selector)) {
		if d := s.deploymentOf[p.workload]; d == nil {
			replicas++
		} else if !counted[d.Object] {
			counted[d.Object], replicas = true, replicas+d.replicas
		}
	}
	return replicas
}

const openRemedy = "Set maxUnavailable to 1 or more, or run more replicas than minAvailable."

func neverOpens(status policyv1.PodDisruptionBudgetStatus, pods int) string {
	return fmt.Sprintf("can never open: it wants %d of %s healthy", status.DesiredHealthy, cli.Count(pods, "pod"))
}

// closedBudgets goes by each budget's status, as the eviction API does.
func closedBudgets(s *snapshot) []Finding {
	var found []Finding
	for _, b := range s.budgets {
		status := b.Status
		current := status.ObservedGeneration >= b.Generation
		if current && status.DisruptionsAllowed > 0 {
			continue
		}
		f := Finding{Severity: Serious, Object: objectOf("PodDisruptionBudget", b), pods: s.guarded(b)}
		condition := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition)
		noSurge, replicas := s.allSurge(f.pods), s.replicasUnder(b)
		switch {
		case len(f.pods) == 0:
			continue
		case condition != nil && condition.Reason == policyv1.SyncFailedReason:
			f.Problem = "cannot be computed, so it refuses every eviction: " + condition.Message
			f.Remedy = "Give minAvailable as a whole number, which needs no controller with a scale subresource."
		case !current:
			f.Severity = Warning
			f.Problem = "has changed since the disruption controller last saw it, and refuses evictions until it does"
			f.Remedy = "Run doctor again. If this lasts, look at kube-controller-manager."
		case status.ExpectedPods == 0:
			f.Problem = "can never open: its pods have no controller that says how many there should be"
			f.Remedy = "Give minAvailable as a whole number below the number of pods."
		case noSurge == nil && int(status.DesiredHealthy) > replicas:
			f.Problem = neverOpens(status, replicas) + ", which a surge cannot give for good"
			f.Remedy = openRemedy
		case noSurge == nil && status.CurrentHealthy >= status.DesiredHealthy:
			continue // a ready replacement is one healthy pod more than it wants
		case noSurge != nil && status.DesiredHealthy >= status.ExpectedPods:
			f.Problem, f.Remedy = neverOpens(status, int(status.ExpectedPods)), openRemedy
			f = explainNoSurge(f, "a pod under it", noSurge)
		default:
			f.Severity = Warning
			f.Problem = fmt.Sprintf("is closed for now: %d of %d pods are healthy and it wants %d",
				status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy)
			f.Remedy = "Fix the unready pods. unhealthyPodEvictionPolicy: AlwaysAllow lets a drain evict them."
		}
		found = append(found, f)
	}
	return found
}

func overlappingBudgets(s *snapshot) []Finding {
	covering := map[*pod][]string{}
	for _, b := range s.budgets {
		for _, p := range s.guarded(b) {
			covering[p] = append(covering[p], b.Name)
		}
	}
	return s.perWorkload(func(p *pod) bool { return len(covering[p]) > 1 }, func(pods []*pod) Finding {
		return Finding{
			Severity: Serious,
			Problem: fmt.Sprintf("is covered by more than one budget (%s), and the API server refuses to evict such pods",
				strings.Join(covering[pods[0]], ", ")),
			Remedy: "Narrow the selectors or delete a budget, so that each pod has one.",
		}
	})
}

// statefulSetsWithoutBudget leaves a set of one to singleReplicas, since a budget could only block its drain.
func statefulSetsWithoutBudget(s *snapshot) []Finding {
	covered := map[*pod]bool{}
	for _, b := range s.budgets {
		for _, p := range s.selected(b.Namespace, selectorOf(b.Spec.Selector)) {
			covered[p] = true
		}
	}
	return s.perWorkload(func(p *pod) bool {
		return p.workload.Kind == "StatefulSet" && s.templates[p.workload].replicas > 1 && p.moves() && !covered[p]
	}, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem: fmt.Sprintf("has %d replicas and no disruption budget, so other tools' drains can take several down at once",
				s.templates[pods[0].workload].replicas),
			Remedy: "Add a PodDisruptionBudget with maxUnavailable: 1.",
		}
	})
}
