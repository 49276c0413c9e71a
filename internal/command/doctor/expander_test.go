package doctor

import corev1 "k8s.io/api/core/v1"

func expanderVariants() []variant {
	const warning = "autoscaler-expander warning ReplicaSet system/ca"
	args := func(more ...string) func(*cluster) {
		return func(c *cluster) {
			container := &c.autoscaler.Spec.Containers[0]
			container.Args = append(container.Args, more...)
		}
	}
	calls := args("--expander=grpc,least-waste", "--grpc-expander-url", "nodesteward-expander.nodesteward.svc:443")
	unused := variant{"an expander", func(c *cluster) {
		p := runningPod("system", "expander-1", "ReplicaSet", "expander", "nodesteward")
		p.Labels["app.kubernetes.io/name"], p.Labels["app.kubernetes.io/component"] = "nodesteward", "expander"
		c.more = append(c.more, p)
	}, warning}
	balanced := unused.but("the autoscaler calls it", calls, warning)
	return []variant{
		unused,
		unused.but("only balancing is off", args("--balance-similar-node-groups=false"), warning),
		unused.but("called by a name of its own", args("--expander=grpc", "--grpc-expander-url=expander.system.svc:443",
			"--balance-similar-node-groups=false"), ""),
		balanced,
		balanced.but("does not balance", args("--balance-similar-node-groups=false"), ""),
		balanced.but("balances within a zone", args("--balancing-label="+corev1.LabelTopologyZone), warning),
		balanced.but("balances within a pool", args("--balancing-label="+corev1.LabelTopologyZone, "--balancing-label="+corev1.LabelInstanceTypeStable), ""),
		{"a call to an expander that is gone", calls, warning},
		{"a call to another expander", args("--expander=grpc", "--grpc-expander-url=prices.example.com:443"), ""},
	}
}
