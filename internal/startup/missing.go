package startup

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Missing is one thing that the gate waits for.
type Missing struct {
	// What is "agent", "lifespan", "registration" or "DaemonSet NAMESPACE/NAME".
	What string `json:"what"`
	Why  string `json:"why"`
}

func describe(all []Missing) string {
	parts := make([]string, len(all))
	for i, m := range all {
		parts[i] = m.What + " (" + m.Why + ")"
	}
	return strings.Join(parts, ", ")
}

// missing lists what keeps the taint on the Node.
func (g *Gate) missing(n *corev1.Node, templates *templates) []Missing {
	var all []Missing
	if err := g.host.AgentReady(); err != nil {
		all = append(all, Missing{"agent", err.Error()})
	}
	if _, err := lifespan.Read(n); err != nil {
		all = append(all, Missing{"lifespan", "it is not published"})
	}
	if at := slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(registrationTaints, t.Key) }); at >= 0 {
		all = append(all, Missing{"registration", "the Node still has the taint " + n.Spec.Taints[at].Key})
	}
	pods, _ := g.host.Node.Pods()
	// The Node's own age excuses a container that started before the clock was set.
	before := departure.Earliest(g.host.Booted, n.CreationTimestamp.Time)
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !g.host.Booted.IsZero() && ranOnlyBefore(pod, before)
	})
	for _, set := range g.config.DaemonSets {
		if why := whyWait(set, templates.get, n, pods); why != "" {
			all = append(all, Missing{"DaemonSet " + set.String(), why})
		}
	}
	return all
}

// ranOnlyBefore finds a pod whose status is that of an earlier machine or boot. The Node's name may have been used before.
func ranOnlyBefore(pod *corev1.Pod, t time.Time) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
		return s.State.Running == nil || !s.State.Running.StartedAt.Time.Before(t)
	})
}

// whyWait returns "" if the DaemonSet is ready on the Node, or is not meant for it.
func whyWait(
	set types.NamespacedName, template func(types.NamespacedName) (*corev1.PodSpec, error), n *corev1.Node, pods []*corev1.Pod,
) string {
	pod := podOf(set, pods)
	spec, err := template(set)
	switch {
	case pod != nil && workload.IsReady(pod):
		return ""
	case err != nil:
		return err.Error()
	case pod != nil: // a taint that came after the pod does not remove it
		return "its pod " + pod.Name + " is not ready"
	case !Selects(spec, n):
		return ""
	case !Tolerates(spec, n):
		return "it does not tolerate the start-up taint"
	}
	return "it has no pod on this node"
}
