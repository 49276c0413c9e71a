package lifespan

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// replacementTime is how long a DaemonSet still counts after its pod has gone. If the agent set
// NoSchedule between a pod and its replacement, the replacement would never be created.
const replacementTime = 2 * time.Minute

// DaemonSetTracker finds the DaemonSets that Enforce would lock out of a node. Their
// controller checks the template against the node's taints before it creates a
// pod, so no pod webhook can help them. Its zero value is ready for use.
type DaemonSetTracker struct {
	// goneSince is zero for a DaemonSet whose pod is on the node.
	goneSince map[string]time.Time
}

// Remember carries over the DaemonSets that an earlier run had found.
func (g *DaemonSetTracker) Remember(daemonSets ...string) {
	if g.goneSince == nil {
		g.goneSince = map[string]time.Time{}
	}
	for _, name := range daemonSets {
		g.goneSince[name] = time.Time{}
	}
}

// LockedOut names the DaemonSets, in order, whose pod lacks the toleration.
func (g *DaemonSetTracker) LockedOut(policy Policy, pods []*corev1.Pod, now time.Time) []string {
	var lacking []string
	for _, pod := range pods {
		if name, ok := workload.DaemonSetOf(pod); ok && policy.ToleratesAny(&pod.Spec) {
			delete(g.goneSince, name)
		} else if ok {
			lacking = append(lacking, name)
		}
	}
	for name, since := range g.goneSince {
		if since.IsZero() {
			g.goneSince[name] = now
		} else if now.Sub(since) >= replacementTime {
			delete(g.goneSince, name)
		}
	}
	g.Remember(lacking...)
	return slices.Sorted(maps.Keys(g.goneSince))
}
