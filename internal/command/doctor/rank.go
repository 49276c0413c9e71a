package doctor

import (
	"cmp"
	"slices"
)

// byHarm has the checks whose findings hurt most, the worst first: those that leave a node unprotected, then those that
// keep a service down or lose data, then those that block a drain, and then the short outages. All others only cost time.
var byHarm = []string{
	"agent-missing", "agent-faults", "startup-no-agent", "startup-daemonset", "autoscaler-taint",
	"webhook-down", "webhook-covers-itself", "image-pull", "create-fails", "local-volume", "no-controller", "rollout-stalled",
	"budget-closed", "budget-overlap",
	"pinned", "volume-zone", "single-replica", "slow-start", "job-fails",
	"no-readiness-probe", "eviction-webhook", "same-node", "local-data",
}

func harmOf(check string) int {
	if i := slices.Index(byHarm, check); i >= 0 {
		return i
	}
	return len(byHarm)
}

// rank puts the worst first, and of one check's faults, the one that touches most.
func (r *Report) rank() {
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), harmOf(a.Check)-harmOf(b.Check), len(b.pods)-len(a.pods))
	})
	slices.SortStableFunc(r.Faults, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), harmOf(a.Check)-harmOf(b.Check), len(b.Objects)-len(a.Objects), b.pods-a.pods)
	})
}
