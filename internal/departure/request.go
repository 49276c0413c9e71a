package departure

import (
	"errors"
	"fmt"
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
	return Only(Notice{Source: Requested, ID: r.ID, Kind: r.Action.String(), Within: r.Within, IgnorePromises: r.IgnorePromises, NoSurge: r.NoSurge}), nil
}

func (r *Request) validate() error {
	switch {
	case r.ID == "" || len(r.ID) > maxRequestID:
		return fmt.Errorf("id must have 1 to %d characters", maxRequestID)
	case r.Action != Drain && r.Action != Retire:
		return fmt.Errorf("action is %s, not drain or retire", r.Action)
	case r.Within < 0:
		return errors.New("within is negative")
	case r.Action == Retire && r.Within == 0:
		return errors.New("retire needs within")
	}
	return nil
}
