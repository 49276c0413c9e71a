package departure

import (
	"slices"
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
func (h History) IsZero() bool { return len(h.Spent) == 0 && h.Failures == 0 && h.Last == Summary{} }

const (
	maxSpent     = 16
	firstBackoff = 10 * time.Minute
	maxBackoff   = 24 * time.Hour
)

func (h *History) spend(n Notice) {
	h.Spent = append(h.Spent, n.Key())
	h.Spent = h.Spent[max(0, len(h.Spent)-maxSpent):]
}

func (h *History) backOff(now time.Time) {
	h.RetryAt = now.Add(min(firstBackoff<<min(h.Failures, 8), maxBackoff))
	h.Failures++
}
