package cleanup

import (
	"slices"

	"github.com/nodesteward/nodesteward/internal/startup"
)

// startupTaintWarning names what cleanup cannot undo: the settings with which new nodes register.
func startupTaintWarning(nodes []*nodeCleanup) Entry {
	entry := Entry{Object: "nodes"}
	if slices.ContainsFunc(nodes, func(n *nodeCleanup) bool { return startup.Registered(n.listed) }) {
		entry.note("new nodes will still register with the taint %s, and without an agent they take no pods: "+
			"remove it from the kubelet's settings, the node group or the NodePool", startup.TaintKey)
	}
	return entry
}
