package doctor

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// defaultContainerAnnotation is set by service meshes whose sidecar comes first.
const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// probes says behind which of a pod's ports nothing checks that it serves. The zero value is a pod with no such port.
type probes struct {
	// mainLacks is set if the main container has no probe. It serves the ports that no container declares.
	mainLacks bool
	// unlikeMain has the ports of the containers for which the opposite holds.
	unlikeMain []corev1.ContainerPort
}

func probesOf(p *corev1.Pod) (found probes) {
	all := p.Spec.Containers
	if len(p.Spec.ReadinessGates) > 0 || len(all) == 0 {
		return found
	}
	lacks := func(c *corev1.Container) bool { return c.ReadinessProbe == nil && c.StartupProbe == nil }
	main := slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == p.Annotations[defaultContainerAnnotation] })
	found.mainLacks = lacks(&all[max(main, 0)])
	for i := range all {
		if lacks(&all[i]) != found.mainLacks {
			found.unlikeMain = append(found.unlikeMain, all[i].Ports...)
		}
	}
	return found
}

func (p probes) lackFor(target intstr.IntOrString) bool {
	return p.mainLacks != slices.ContainsFunc(p.unlikeMain, func(port corev1.ContainerPort) bool {
		return target == intstr.FromInt32(port.ContainerPort) || target == intstr.FromString(port.Name)
	})
}

// unprobedServices takes any probed port as enough, since the others are often for metrics.
func unprobedServices(s *snapshot) (found []Finding) {
	unprobed := map[*pod]bool{}
	for _, service := range s.services {
		if len(service.Spec.Selector) == 0 {
			continue
		}
		ports := service.Spec.Ports
		if len(ports) == 0 {
			ports = []corev1.ServicePort{{}} // a headless Service needs none, and its clients may dial any
		}
		for _, p := range s.selected(service.Namespace, labels.SelectorFromValidatedSet(service.Spec.Selector)) {
			for _, port := range ports {
				soFar, seen := unprobed[p]
				unprobed[p] = (soFar || !seen) && p.probes.lackFor(port.TargetPort)
			}
		}
	}
	for workload, pods := range s.onlySurgeProtects() {
		if unprobed[pods[0]] && s.templates[workload].minReady == 0 {
			found = append(found, Finding{
				Severity: Warning, Object: workload, pods: pods,
				Problem: "runs on one node and has no readiness probe, " +
					"so a surge evicts it as soon as its replacement runs, serving or not",
				Remedy: "Give it a readinessProbe, or set minReadySeconds to the time that it needs.",
			})
		}
	}
	return found
}
