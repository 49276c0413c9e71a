package eviction

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// parallelReads is how many namespaces a preview reads at once.
const parallelReads = 16

// LocalServices holds the selectors of one namespace's Services with externalTrafficPolicy: Local.
type LocalServices []labels.Selector

// ServiceReader reads them.
type ServiceReader interface {
	LocalServices(ctx context.Context, namespace string) (LocalServices, error)
}

// Traffic knows which pods of one namespace take balancer traffic on their own node.
type Traffic struct {
	services LocalServices
	// Err is why the Services could not be read. Every pod then counts as taking traffic.
	Err error
}

// ReadTraffic reads one namespace's Services.
func ReadTraffic(ctx context.Context, api ServiceReader, namespace string) Traffic {
	services, err := api.LocalServices(ctx, namespace)
	return Traffic{services, err}
}

// Reaches reports whether requests that a balancer sends to the node would fail without this pod.
func (t Traffic) Reaches(pod *corev1.Pod) bool {
	selects := func(s labels.Selector) bool { return s.Matches(labels.Set(pod.Labels)) }
	return t.Err != nil || pod.Spec.HostNetwork || slices.ContainsFunc(t.services, selects) ||
		slices.ContainsFunc(pod.Spec.Containers, hasHostPort) || slices.ContainsFunc(pod.Spec.InitContainers, hasHostPort)
}

func hasHostPort(c corev1.Container) bool {
	return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 })
}

// readAllTraffic reads the Services of the pods' namespaces, a few at a time.
func readAllTraffic(ctx context.Context, api ServiceReader, pods []*corev1.Pod) map[string]*Traffic {
	all := map[string]*Traffic{}
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, pod := range pods {
		if all[pod.Namespace] != nil {
			continue
		}
		traffic := new(Traffic)
		all[pod.Namespace] = traffic
		group.Go(func() error {
			*traffic = ReadTraffic(ctx, api, pod.Namespace)
			return nil
		})
	}
	_ = group.Wait() // each has its own error
	return all
}
