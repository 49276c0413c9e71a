package request

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Order says what comes first when a node is replaced, as far as its agent has found out.
type Order struct {
	// First is launch, terminate or unknown.
	First   string `json:"first"`
	Because string `json:"because,omitempty"`
}

// The values of First.
const (
	LaunchFirst    = "launch"
	TerminateFirst = "terminate"
	unknownFirst   = "unknown"
)

// OrderOf is zero for any action but a replacement.
func OrderOf(n *corev1.Node, action departure.Action) Order {
	if action != departure.Replace {
		return Order{}
	}
	report := departure.ReportIn(n.Annotations)
	switch {
	case report.LaunchFirst == nil:
		return Order{First: unknownFirst}
	case report.LaunchFirst.OK:
		return Order{First: LaunchFirst}
	}
	return Order{TerminateFirst, report.LaunchFirst.Problem}
}

func (o Order) String() string {
	switch o.First {
	case LaunchFirst:
		return "the new instance is launched first"
	case TerminateFirst:
		return "the old instance is terminated first, because " + o.Because
	}
	return "the new instance is launched first if the group and the agent's role allow it, which the agent has not yet asked"
}
