package doctor

import (
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/request"
)

// terminatedFirst passes on what the agents have heard from their groups.
func terminatedFirst(s *snapshot) (found []Finding) {
	for _, n := range s.nodes {
		order := request.OrderOf(n, departure.Replace)
		if order.First == request.TerminateFirst && order.Because != departure.LaunchFirstOff {
			found = append(found, Finding{
				Severity: Warning, Object: objectOf("Node", n),
				Problem: "would be terminated before its replacement is launched, because " + order.Because,
				Remedy: "Give the agents' role iam/launch-first.json, and the group room below its maximum size. " +
					"To keep this order, set the chart's drain.launchFirst=false.",
			})
		}
	}
	return found
}
