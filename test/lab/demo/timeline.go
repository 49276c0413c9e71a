package demo

import (
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

// Timeline is one departure, as seen from outside the agent. A time is zero until the thing has happened.
type Timeline struct {
	Node string

	Notice, Marked, OutOfBalancer, KubeletStopped, Deleted, PoweredOff, End, Deadline time.Time

	// Pods holds those that were signalled, in that order.
	Pods []Move
	// Served and Failed are the requests that were sent through HAProxy.
	Served, Failed []lab.Reply
}

// Move is one pod leaving, and the one that took its place.
type Move struct {
	lab.PodRun
	App string
	// Overridden is set if it was deleted past its budget.
	Overridden bool
	// To is the node of its replacement, which was ready at Replaced.
	To       string
	Replaced time.Time
}

// Summary says in two lines what the departure achieved.
func (t *Timeline) Summary() string {
	overridden := 0
	for _, move := range t.Pods {
		if move.Overridden {
			overridden++
		}
	}
	return fmt.Sprintf("Cordoned %.2f s after the notice. %d pods got SIGTERM and their grace, %d of them past a budget.\n%d of %d requests failed.",
		t.since(t.Marked), len(t.Pods), overridden, len(t.Failed), len(t.Served)+len(t.Failed))
}

// since returns the seconds from the notice.
func (t *Timeline) since(at time.Time) float64 { return at.Sub(t.Notice).Seconds() }
