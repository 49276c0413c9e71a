package doctor

import (
	"fmt"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
)

// guarded returns the pods whose eviction a budget can refuse. The API server lets Pending pods go regardless.
func (s *snapshot) guarded(b *policyv1.PodDisruptionBudget) []*pod {
	return filter(s.selected(b.Namespace, selectorOf(b.Spec.Selector)), func(p *pod) bool { return p.evictable() && !p.pending })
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
		case status.DesiredHealthy >= status.ExpectedPods:
			f.Problem = fmt.Sprintf("can never open: it wants %d of %s healthy", status.DesiredHealthy, plural(int(status.ExpectedPods), "pod"))
			f.Remedy = "Set maxUnavailable to 1 or more, or run more replicas than minAvailable."
		default:
			f.Severity = Warning
			f.Problem = fmt.Sprintf("is closed for now: %d of %d pods are healthy and it wants %d", status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy)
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
			Problem:  fmt.Sprintf("is covered by more than one budget (%s), and the API server refuses to evict such pods", strings.Join(covering[pods[0]], ", ")),
			Remedy:   "Narrow the selectors or delete a budget, so that each pod has one.",
		}
	})
}
