package departure

import (
	"fmt"
	"slices"
)

// Action is how far a departure goes. Those from Drain on empty the node.
type Action int

// The actions, weakest first, except that Reboot is between Drain and Replace.
const (
	Ignore  Action = iota
	Mark           // taint the node so that the scheduler prefers others
	Cordon         // take no new pods
	Drain          // leave the balancers and evict; the node may come back
	Replace        // drain, then ask the autoscaling group for a new instance
	Retire         // drain, stop the kubelet and delete the Node
	Reboot         // drain, then reboot the host
)

var actionNames = []string{"ignore", "mark", "cordon", "drain", "replace", "retire", "reboot"}

func (a Action) exceeds(other Action) bool {
	order := []Action{Ignore, Mark, Cordon, Drain, Reboot, Replace, Retire}
	return slices.Index(order, a) > slices.Index(order, other)
}

// ReplacesOrReboots reports whether the agent itself takes the machine down after the drain.
func (a Action) ReplacesOrReboots() bool { return a == Replace || a == Reboot }

func (a Action) String() string { return actionNames[a] }

// MarshalText stores an action by its name.
func (a Action) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads an action's name.
func (a *Action) UnmarshalText(text []byte) error {
	i := slices.Index(actionNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown action %.40q", text)
	}
	*a = Action(i)
	return nil
}
