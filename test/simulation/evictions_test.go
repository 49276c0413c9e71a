package simulation

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// evictions stands in for eviction.Client and the API server's side of it, in a cluster.
type evictions struct{ *nodeAgent }

func (e evictions) Evict(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	return e.evict(ctx, pod, "", grace == 0)
}

func (e evictions) EvictUnchanged(ctx context.Context, pod *corev1.Pod, _ time.Duration) error {
	return e.evict(ctx, pod, pod.ResourceVersion, false)
}

func (e evictions) evict(ctx context.Context, target *corev1.Pod, version string, undoes bool) error {
	c := e.c
	return e.request(ctx, apiServer, "evict", func() error {
		p, err := c.db.pods.find(target.Name, target.UID, version)
		if err != nil || !isActive(p) {
			return err
		}
		if !c.budgetLets(p) {
			c.reach("held by a budget")
			return apierrors.NewTooManyRequests("the budget allows no disruption", 0)
		}
		c.say("pod %s is evicted from %s", p.Name, e.m.name)
		c.checkEviction(e.m, e.plan(), p, undoes)
		c.db.pods.edit(p.Name, func(p *corev1.Pod) { setCondition(p, corev1.DisruptionTarget, true) })
		c.deletePod(p)
		if hook := e.m.onEmpty; hook != nil && c.isEmptied(e.m) {
			e.m.onEmpty = nil
			hook()
		}
		return nil
	})
}

// budgetLets follows the eviction API, under the default policy for unhealthy pods.
func (c *cluster) budgetLets(p *corev1.Pod) bool {
	a := c.processes[p.UID].app
	status := c.budgetStatus(a)
	undisrupted := status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0
	return a.Budget == 0 || p.Status.Phase == corev1.PodPending || !showsReady(p) && undisrupted || status.DisruptionsAllowed > 0
}

func (c *cluster) isEmptied(m *machine) bool {
	return count(c.podsOn(m), func(p *corev1.Pod) bool { return isActive(p) && c.processes[p.UID].app.Kind != workload.DaemonSet }) == 0
}

func (e evictions) Delete(_ context.Context, p *corev1.Pod, _ time.Duration) error {
	e.peek(func() { e.c.require(false, "rule 3: %s is deleted with no deadline", p.Name) })
	return errors.ErrUnsupported
}

func (evictions) MarkDisrupted(context.Context, *corev1.Pod) error { return errors.ErrUnsupported }
func (evictions) TryEvict(context.Context, *corev1.Pod) error      { return errors.ErrUnsupported }
func (evictions) TryDelete(context.Context, *corev1.Pod) error     { return errors.ErrUnsupported }
func (evictions) Attached(context.Context, string) (bool, error)   { return false, nil }

func (evictions) Attachments(context.Context, []*corev1.Pod) ([]string, error) { return nil, nil }

func (evictions) LocalServices(context.Context, string) (eviction.LocalServices, error) {
	return nil, nil
}

func (e evictions) LocalVolumes(ctx context.Context, _ ...*corev1.Node) ([]eviction.LocalVolume, error) {
	var found []eviction.LocalVolume
	if err := e.request(ctx, apiServer, "list", func() error { found = e.c.localVolumes(e.m); return nil }); err != nil {
		return nil, err
	}
	return found, nil
}

func (c *cluster) localVolumes(m *machine) (found []eviction.LocalVolume) {
	for _, v := range c.db.volumes.all() {
		if affinityOf(v).Values[0] == m.name {
			found = append(found, eviction.LocalVolume{Name: v.Name, Claim: v.Name, Node: m.name})
		}
	}
	return found
}
