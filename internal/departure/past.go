package departure

import (
	"slices"
	"strings"
	"time"
)

// State is all that the policy remembers.
type State struct {
	// Record is nil while the node is in service.
	Record *Record
	Past   Past
}

// Clone returns a deep copy.
func (s State) Clone() State {
	s.Record = s.Record.Clone()
	s.Past.Spent = slices.Clone(s.Past.Spent)
	return s
}

// Past is what outlasts a departure on its Node. Its stored key says "history", but it is not the history of package history.
type Past struct {
	Versioned
	// Spent holds the keys of the latest notices that have run their course and must not apply twice.
	Spent []string `json:"spent,omitempty"`
	// Failures counts voluntary departures given up in a row. None starts by itself before RetryAt.
	Failures int       `json:"failures,omitempty"`
	RetryAt  time.Time `json:"retryAt,omitzero"`
	Last     Summary   `json:"last,omitzero"`
	// RebootedInto is the ID of the boot that the agent's last reboot led to.
	RebootedInto string `json:"rebootedInto,omitempty"`
	// RebootedUnhealthy is when the node last came back from a reboot that it began with one of its conditions.
	RebootedUnhealthy time.Time `json:"rebootedUnhealthy,omitzero"`
}

// Summary is how the last drain ended.
type Summary struct {
	Action Action `json:"action"`
	Cause  Source `json:"cause"`
	// Request is the ID of the request that it served, if any.
	Request string    `json:"request,omitempty"`
	Outcome Outcome   `json:"outcome"`
	Reason  string    `json:"reason,omitempty"`
	Ended   time.Time `json:"ended"`
}

// IsZero reports whether there is nothing to store.
func (p Past) IsZero() bool {
	return len(p.Spent) == 0 && p.Failures == 0 && p.Last == Summary{} && p.RebootedInto == "" && p.RebootedUnhealthy.IsZero()
}

const (
	maxSpent     = 16
	firstBackoff = 10 * time.Minute
	maxBackoff   = 24 * time.Hour
)

// spend forgets the oldest key to make room, but never that of a request, which stays on the Node until someone removes it.
func (p *Past) spend(n Notice) {
	p.Spent = append(p.Spent, n.Key())
	if i := slices.IndexFunc(p.Spent, func(key string) bool { return !isRequestKey(key) }); len(p.Spent) > maxSpent && i >= 0 {
		p.Spent = slices.Delete(p.Spent, i, i+1)
	}
}

func isRequestKey(key string) bool { return strings.HasPrefix(key, Notice{Source: Requested}.Key()) }

// HasEnded reports whether the request with this ID has run its course.
func (p Past) HasEnded(request string) bool {
	return slices.Contains(p.Spent, Notice{Source: Requested, ID: request}.Key())
}

func (p *Past) backOff(now time.Time) {
	p.RetryAt = now.Add(min(firstBackoff<<min(p.Failures, 8), maxBackoff))
	p.Failures++
}
