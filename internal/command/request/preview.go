package request

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// Preview is Rules.Preview with its reads made side by side, and each only once.
// noSurge is why no pod would surge, or nil.
func Preview(ctx context.Context, rules eviction.Rules, workloads surge.API, services eviction.ServiceReader, pods []*corev1.Pod, noSurge error, now time.Time) eviction.Preview {
	api := &cachedAPI{API: workloads, services: services}
	surges := surge.Preview(ctx, api, rules.Plan, true, now)
	if noSurge != nil {
		surges = func(*corev1.Pod, time.Time) (bool, string) { return false, noSurge.Error() }
	}
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, pod := range pods {
		group.Go(func() error {
			rules.Preview(ctx, api, []*corev1.Pod{pod}, now, surges) // only to fill the cache: a pod's times depend on the others
			return nil
		})
	}
	_ = group.Wait()
	return rules.Preview(ctx, api, pods, now, surges)
}

// cachedAPI keeps each answer, errors too.
type cachedAPI struct {
	surge.API
	services eviction.ServiceReader

	replicaSets   cache[*appsv1.ReplicaSet]
	deployments   cache[*appsv1.Deployment]
	claims        cache[*corev1.PersistentVolumeClaim]
	localServices cache[eviction.LocalServices]
}

func (c *cachedAPI) ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error) {
	return c.replicaSets.get(namespace+"/"+name, func() (*appsv1.ReplicaSet, error) { return c.API.ReplicaSet(ctx, namespace, name) })
}

func (c *cachedAPI) Deployment(ctx context.Context, namespace, name string) (*appsv1.Deployment, error) {
	return c.deployments.get(namespace+"/"+name, func() (*appsv1.Deployment, error) { return c.API.Deployment(ctx, namespace, name) })
}

func (c *cachedAPI) Claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return c.claims.get(namespace+"/"+name, func() (*corev1.PersistentVolumeClaim, error) { return c.API.Claim(ctx, namespace, name) })
}

func (c *cachedAPI) LocalServices(ctx context.Context, namespace string) (eviction.LocalServices, error) {
	return c.localServices.get(namespace, func() (eviction.LocalServices, error) { return c.services.LocalServices(ctx, namespace) })
}

type cache[T any] struct{ reads sync.Map }

func (c *cache[T]) get(key string, read func() (T, error)) (T, error) {
	once, _ := c.reads.LoadOrStore(key, sync.OnceValues(read))
	return once.(func() (T, error))()
}
