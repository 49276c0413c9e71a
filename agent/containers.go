package agent

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/throttling"
)

func (a *agent) setUpContainers() error {
	nodeInfo := throttling.NodeInfo(a.Containers.ProcRoot, func() (departure.Instance, *corev1.Node) {
		return a.cloud.Machine.Describe().Instance(), a.node.Node()
	})
	if err := a.registry.Register(nodeInfo); err != nil {
		return err
	}
	if a.Containers.CgroupRoot == "" {
		throttling.Routes(a.mux, nil)
		return nil
	}
	monitor := throttling.New(throttling.Config{
		Settings: a.Containers,
		Pods:     a.node.Pods,
		Warn: func(pod *corev1.Pod, reason, message string) {
			a.Log.Warn(reason, "namespace", pod.Namespace, "pod", pod.Name, "detail", message)
			a.events.Event(pod, corev1.EventTypeWarning, reason, message)
		},
		Check: func(err error) { a.checks.set(departure.CheckCgroups, err) },
		Log:   a.Log,
	})
	throttling.Routes(a.mux, monitor)
	a.checks.expect(departure.CheckCgroups)
	a.loop(monitor.Run)
	return a.registry.Register(monitor.Collector())
}
