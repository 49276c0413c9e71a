package lifespan

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Version is the version of State that this build reads and writes.
const Version = 1

// ErrUnpublished means that a Node has no State.
var ErrUnpublished = errors.New("no lifespan is published: the agent has not run there, or has been removed")

// State is what an agent publishes about its node's lifespan. It holds only fixed
// times, so the passing of time never makes the agent write it again.
type State struct {
	Version int `json:"version"`
	// Mode is the one in effect: never Auto, and Prefer while Enforce is held back.
	// It is Enforce on a young node too, whose taint is not yet NoSchedule.
	Mode Mode      `json:"mode"`
	Born time.Time `json:"born"`
	// Ends is the node's expiry, or a scheduled stop if that comes sooner.
	Ends   time.Time `json:"ends"`
	Policy Policy    `json:"policy"`
	// HeldBackBy names the DaemonSets that Enforce would lock out.
	HeldBackBy []string `json:"heldBackBy,omitempty"`
	Own        Marks    `json:"own"`
	// InstanceID is the machine that Born is about, once it is known.
	InstanceID string `json:"instanceID,omitempty"`
}

// Marks lists what the agent has set. The agent removes nothing else.
type Marks struct {
	Taint       string   `json:"taint,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	// ScaleIn is the instance's protection in its Auto Scaling group.
	ScaleIn bool `json:"scaleIn,omitempty"`
}

// Read returns the State that is published on a Node.
func Read(node *corev1.Node) (State, error) {
	text, ok := node.Annotations[StateAnnotation]
	if !ok {
		return State{}, ErrUnpublished
	}
	var state State
	err := json.Unmarshal([]byte(text), &state)
	if err == nil {
		err = state.validate()
	}
	if err != nil {
		return State{}, fmt.Errorf("read annotation %s: %w", StateAnnotation, err)
	}
	return state, nil
}

func (s State) validate() error {
	if s.Version != Version {
		return fmt.Errorf("it has version %d, and this build reads version %d", s.Version, Version)
	}
	if s.Born.IsZero() || s.Ends.IsZero() {
		return errors.New("it lacks the node's birth or end")
	}
	return s.Policy.Validate()
}

// Expires is when the node reaches its maximum age.
func (s State) Expires() time.Time { return s.Born.Add(s.Policy.Max.Duration()) }

// Remaining is the whole days left, rounded down. It is capped at Policy.Max, the highest
// value that pods tolerate, in case the clock is behind Born.
func (s State) Remaining(now time.Time) Days {
	return min(max(Days(s.Ends.Sub(now)/day), 0), s.Policy.Max)
}

// Earliest returns the first of the times that are known, in whole seconds of UTC.
func Earliest(times ...time.Time) time.Time {
	return departure.Earliest(times...).UTC().Truncate(time.Second)
}
