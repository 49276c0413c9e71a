package asg

import "strings"

// state is an instance's LifecycleState. AWS adds to the set.
type state string

// enteringPool is the wait of a launch hook for a new instance, and of a terminating hook for one that
// returns to the warm pool. The state alone does not tell them apart.
const enteringPool state = "Warmed:Pending:Wait"

func (s state) terminating() bool {
	return strings.HasPrefix(strings.TrimPrefix(string(s), "Warmed:"), "Terminat")
}

// counts reports whether the instance is part of the desired capacity.
func (s state) counts() bool {
	return s == "InService" || strings.HasPrefix(string(s), "Pending") || s.replacingRootVolume()
}

func (s state) replacingRootVolume() bool { return strings.HasPrefix(string(s), ReplacingRootVolume) }

// waiting reports whether a terminating hook may be holding the instance.
func (s state) waiting() bool {
	return s == enteringPool || (s.terminating() || s.replacingRootVolume()) && strings.HasSuffix(string(s), ":Wait")
}

// released reports whether the instance is about to be stopped, with no hook left to hold it.
func (s state) released() bool {
	return s.pastHooks() && (strings.HasSuffix(string(s), ":Proceed") || strings.HasSuffix(string(s), "Terminated"))
}

// pastHooks reports whether the terminating hooks have had their turn.
func (s state) pastHooks() bool {
	switch s {
	case "Terminating:Proceed", "Terminating:Retained", "Terminated", "ReplacingRootVolume:Proceed", "RootVolumeReplaced",
		"Warmed:Terminating:Proceed", "Warmed:Terminating:Retained", "Warmed:Terminated",
		"Warmed:Pending:Proceed", "Warmed:Pending:Retained", "Warmed:Stopped", "Warmed:Running", "Warmed:Hibernated":
		return true
	}
	return false
}
