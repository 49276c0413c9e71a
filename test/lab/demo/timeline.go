package demo

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

// Timeline is one departure, as seen from outside the agent. A time is zero until the thing has happened.
type Timeline struct {
	Node string

	Notice, Marked, OutOfBalancer, KubeletStopped, Deleted, PoweredOff, End, Deadline time.Time

	// Pods holds those that were signalled, in that order.
	Pods []Move
	// Requests is by app.
	Requests map[string]Requests
}

// Move is one pod leaving, and the one that took its place.
type Move struct {
	lab.PodRun
	App string
	// Overridden is set if it was deleted past its budget.
	Overridden bool
	// To is the node of its replacement, which came there at Scheduled and was ready at Replaced.
	To                  string
	Scheduled, Replaced time.Time
}

// Requests are those that were sent to one app through HAProxy.
type Requests struct{ Served, Failed []lab.Reply }

func (r Requests) String() string {
	return fmt.Sprintf("%d of %d requests failed", len(r.Failed), len(r.Served)+len(r.Failed))
}

// outage returns when the first and the last failed request were sent. There must be one.
func (r Requests) outage() (first, last time.Time) {
	byTime := func(a, b lab.Reply) int { return a.At.Compare(b.At) }
	return slices.MinFunc(r.Failed, byTime).At, slices.MaxFunc(r.Failed, byTime).At
}

// Summary says what the departure achieved.
func (t *Timeline) Summary() string {
	text := t.podSummary() + "\n"
	for _, app := range [][2]string{{ingress, "on a host port"}, {surgeOff, "with surge off"}, {surgeOn, "with surge"}} {
		text += fmt.Sprintf("\n  %-24s %s", app[0]+", "+app[1]+":", t.Requests[app[0]])
	}
	return text
}

func (t *Timeline) podSummary() string {
	overridden := 0
	for _, move := range t.Pods {
		if move.Overridden {
			overridden++
		}
	}
	return fmt.Sprintf("Cordoned %.2f s after the notice. %d pods got SIGTERM and their grace, %d of them past a budget.",
		t.since(t.Marked), len(t.Pods), overridden)
}

// check fails if the run did not show what the demo says that it does.
func (t *Timeline) check() (err error) {
	for app, r := range t.Requests {
		lost := len(r.Failed) > 0
		err = errors.Join(err, lab.Want(len(r.Served) > 0 && lost == (app == surgeOff), "only %s should lose some requests, but for %s %s", surgeOff, app, r))
	}
	return err
}

// since returns the seconds from the notice.
func (t *Timeline) since(at time.Time) float64 { return at.Sub(t.Notice).Seconds() }
