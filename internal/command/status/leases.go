package status

import (
	"context"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// listedOnce answers every list of Leases from one request. For each, the API server may have to go through the whole history.
type listedOnce struct {
	kube.Leases
	all func() ([]coordinationv1.Lease, error)
}

func listOnce(ctx context.Context, leases kube.Leases) listedOnce {
	return listedOnce{leases, sync.OnceValues(func() (all []coordinationv1.Lease, _ error) {
		notHistory := metav1.ListOptions{LabelSelector: "!" + history.Label}
		err := kube.Each(ctx, leases.List, notHistory, func(lease *coordinationv1.Lease) { all = append(all, *lease) })
		return all, err
	})}
}

func (l listedOnce) List(_ context.Context, options metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	selector, err := labels.Parse(options.LabelSelector)
	if err != nil {
		return nil, err
	}
	all, err := l.all()
	list := &coordinationv1.LeaseList{}
	for i := range all {
		if selector.Matches(labels.Set(all[i].Labels)) {
			list.Items = append(list.Items, all[i])
		}
	}
	return list, err
}
