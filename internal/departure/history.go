package departure

import (
	"slices"
	"strings"
	"time"
)

// State is all that the policy remembers.
type State struct {
	// Record is nil while the node is in service.
	Record  *Record
	History History
}

// Clone returns a deep copy.
func (s State) Clone() State {
	s.Record = s.Record.Clone()
	s.History.Spent = slices.Clone(s.History.Spent)
	return s
}

// History is what outlasts a departure on its Node.
type History struct {
	Versioned
	// Spent holds the keys of the latest notices that have run their course and must not apply twice.
	Spent []string `json:"spent,omitempty"`
	// Failures counts voluntary departures given up in a row. None starts by itself before RetryAt.
	Failures int       `json:"failures,omitempty"`
	RetryAt  time.Time `json:"retryAt,omitzero"`
	Last     Summary   `json:"last,omitzero"`
	// RebootedInto is the ID of the boot that the agent's last reboot led to.
	RebootedInto string `json:"rebootedInto,omitempty"`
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
func (h History) IsZero() bool {
	return len(h.Spent) == 0 && h.Failures == 0 && h.Last == Summary{} && h.RebootedInto == ""
}

const (
	maxSpent     = 16
	firstBackoff = 10 * time.Minute
	maxBackoff   = 24 * time.Hour
)

// spend forgets the oldest key to make room, but never that of a request, which stays on the Node until someone removes it.
func (h *History) spend(n Notice) {
	h.Spent = append(h.Spent, n.Key())
	if i := slices.IndexFunc(h.Spent, func(key string) bool { return !isRequestKey(key) }); len(h.Spent) > maxSpent && i >= 0 {
		h.Spent = slices.Delete(h.Spent, i, i+1)
	}
}

func isRequestKey(key string) bool { return strings.HasPrefix(key, Notice{Source: Requested}.Key()) }

// HasEnded reports whether the request with this ID has run its course.
func (h History) HasEnded(request string) bool {
	return slices.Contains(h.Spent, Notice{Source: Requested, ID: request}.Key())
}

func (h *History) backOff(now time.Time) {
	h.RetryAt = now.Add(min(firstBackoff<<min(h.Failures, 8), maxBackoff))
	h.Failures++
}
