package departure

import (
	"errors"
	"fmt"
	"time"
)

// Request asks a node's agent for a drain. It stays on the Node; removing it cancels the drain.
type Request struct {
	Versioned
	ID     string `json:"id"`
	Action Action `json:"action"`
	// Within counts from when the agent sees the request, so the asker's clock does not matter.
	Within         Duration `json:"within,omitzero"`
	IgnorePromises bool     `json:"ignorePromises,omitempty"`
	NoSurge        bool     `json:"noSurge,omitempty"`
	Options
	// BootID is the Node's when a reboot was asked for. Any other boot fulfils the request.
	BootID string `json:"bootID,omitempty"`
	// Expires, if set, is when the request lapses unless an agent has taken it up.
	Expires time.Time `json:"expires,omitzero"`
	// Roll lets the command find its roll again. The requests of one roll have the same ID.
	Roll Roll `json:"roll,omitzero"`
}

// Options go from a request to its notice, and from there to the plan.
type Options struct {
	// WaitForJobs is how long running Job pods may take to finish before they are evicted.
	WaitForJobs Duration `json:"waitForJobs,omitzero"`
	// AllowDowntime evicts pods even if that leaves their workloads short.
	AllowDowntime bool `json:"allowDowntime,omitempty"`
	// Force evicts pods that no controller brings back, and gives up local volumes with their machine.
	Force bool `json:"force,omitempty"`
	// Settle is how long what the node carried must stay available before its slot is freed.
	Settle Duration `json:"settle,omitzero"`
	// RollLimit is how many nodes of the roll may be out at once. It is 0 outside a roll.
	RollLimit int `json:"rollLimit,omitempty"`
	// ReadyTimeout is how long the node may take to come back or be replaced. Then its roll is halted, and its slot freed.
	ReadyTimeout Duration `json:"readyTimeout,omitzero"`
	// GroupLabel overrides the agent's --group-label.
	GroupLabel string `json:"groupLabel,omitempty"`
	// By is the user who asks, by their own word.
	By string `json:"by,omitempty"`
}

// Roll says which nodes a roll was started on.
type Roll struct {
	// Selection is a hash of the selector or the names.
	Selection string `json:"selection"`
	Size      int    `json:"size"`
	// Newest is when the last of those Nodes was created.
	Newest time.Time `json:"newest"`
}

const maxRequestID = 64

// ReadRequest returns what a Node's annotations ask for.
func ReadRequest(annotations map[string]string) (Reading, error) {
	r, err := Decode[Request](annotations, RequestAnnotation)
	if r == nil {
		return Reading{}, err
	}
	if err := r.validate(); err != nil {
		return Reading{}, fmt.Errorf("annotation %s: %w", RequestAnnotation, err)
	}
	return Only(Notice{
		Source: Requested, ID: r.ID, Kind: r.Action.String(), Within: r.Within, BootID: r.BootID, Expires: r.Expires.UTC(),
		IgnorePromises: r.IgnorePromises, NoSurge: r.NoSurge, Options: r.Options,
	}), nil
}

func (r *Request) validate() error {
	switch {
	case r.ID == "" || len(r.ID) > maxRequestID:
		return fmt.Errorf("id must have 1 to %d characters", maxRequestID)
	case r.Action < Drain:
		return fmt.Errorf("action is %s, not drain, reboot, replace or retire", r.Action)
	case r.Within < 0 || r.WaitForJobs < 0 || r.RollLimit < 0 || r.Settle < 0:
		return errors.New("within, waitForJobs, rollLimit or settle is negative")
	case r.Action.ReplacesOrReboots() && r.Within > 0:
		return fmt.Errorf("%s takes no within", r.Action)
	case r.Action == Retire && r.Within == 0:
		return errors.New("retire needs within")
	}
	return nil
}

// expired reports whether a request that is not in force has waited too long for an agent.
// One that appears under a running agent is new, so only a gross delay counts there.
func (n Notice) expired(now time.Time) bool {
	if n.Found {
		return !n.Expires.IsZero() && now.After(n.Expires)
	}
	return !n.Expires.IsZero() && now.After(n.Expires.Add(clockSlack))
}
