package doctor

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/startup"
)

func startupVariants() []variant {
	waitsFor := func(args ...string) func(*cluster) {
		return func(c *cluster) { c.agent.Spec.Containers[0].Args = args }
	}
	tolerates := func(key string) func(*cluster) {
		return func(c *cluster) {
			spec := &c.daemonSet.Spec.Template.Spec
			spec.Tolerations = []corev1.Toleration{{Key: lifespan.DefaultTaintKey, Operator: corev1.TolerationOpExists}, {Key: key, Operator: corev1.TolerationOpExists}}
		}
	}
	gated := spareNode("c")
	gated.Spec.Taints = []corev1.Taint{startup.Taint}
	fresh := gated.DeepCopy()
	fresh.CreationTimestamp = metav1.Now()

	awaited := variant{"an awaited DaemonSet", waitsFor("--wait-for-daemonset=system/logs"), ""}
	intolerantAgents := variant{"agents that tolerate only the lifespan taint", func(c *cluster) {
		set := &appsv1.DaemonSet{ObjectMeta: named("system", "agent")}
		set.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: lifespan.DefaultTaintKey, Operator: corev1.TolerationOpExists}}
		c.more = append(c.more, set)
	}, ""}
	return []variant{
		awaited,
		awaited.but("it does not tolerate the taint", tolerates("other"), "startup-daemonset serious DaemonSet system/logs"),
		awaited.but("it tolerates it by its key", tolerates(startup.TaintKey), ""),
		{"an absent DaemonSet in a list", waitsFor("--wait-for-daemonset", "system/dns,system/logs"), "startup-daemonset serious DaemonSet system/dns"},
		{"an absent DaemonSet in a variable", func(c *cluster) {
			c.agent.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NODESTEWARD_WAIT_FOR_DAEMONSET", Value: "shop/logs"}}
		}, "startup-daemonset serious DaemonSet shop/logs"},
		{"a gated node with no agent", func(c *cluster) { c.more = append(c.more, gated) }, "startup-no-agent serious Node c"},
		{"a gated node that has just joined", func(c *cluster) { c.more = append(c.more, fresh) }, "startup-no-agent warning Node c"},
		intolerantAgents,
		intolerantAgents.but("nodes register with the start-up taint", func(c *cluster) {
			c.node.Annotations[startup.LiftedAnnotation] = "2026-01-02T03:04:05Z"
		}, "startup-no-agent serious DaemonSet system/agent"),
		{"an overdue gate", func(c *cluster) { c.report.Checks = []departure.Check{{Name: startup.Check}} }, "agent-faults serious Node a"},
	}
}
