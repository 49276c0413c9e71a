package drain

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// surgeSteps put the node's one owner of surges at the service of a run.
type surgeSteps struct {
	*run
	owner *surge.Owner
}

func (c *Controller) newSurgeOwner() *surge.Owner {
	forCordon := eviction.Rules{Plan: departure.Plan{Voluntary: true}, Promised: c.Promises.Promised}
	return surge.New(surge.Config{
		API: c.Workloads, Node: c.Node, Turns: c.Turns, Enabled: c.Surge, OnCordon: c.SurgeOnCordon, Timeout: c.SurgeTimeout,
		Protected: func(pod *corev1.Pod) bool { return forCordon.Protection(pod, c.clock.now()).String() != "" },
		Record:    func() *departure.Record { return c.store.read().Record },
		Evict:     c.evictReplaced, OnEnded: c.Reporter.SurgeEnded, Now: c.clock.now,
	})
}

func (c *Controller) evictReplaced(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	err := c.Pods.Evict(ctx, pod, 0)
	if err == nil {
		c.Reporter.Event(corev1.EventTypeNormal, "SurgeFinished",
			workload.Name(pod)+" is evicted after all, because its replacement is already ready")
	}
	return err
}

func (s surgeSteps) serve(ctx context.Context) {
	s.owner.Serve(ctx, &surge.Drain{
		Plan: s.Plan, Started: s.leaving,
		BeforePatch: wake.Once(func() {
			s.update(func(record *departure.Record) { record.ToUndo.Surge = true })
			// An API server that cannot write the Node must not cost the pods their surge.
			limited, cancel := context.WithTimeout(ctx, shortWait)
			defer cancel()
			_ = s.store.flush(limited)
		}),
		OnAvailable: func(ref workload.Ref, available int) {
			s.update(func(record *departure.Record) { recovery.Raise(record.Progress.Workloads, ref, available) })
		},
	})
}

func (s surgeSteps) undo(ctx context.Context) {
	if s.record().ToUndo.Surge {
		s.retryUndo(ctx, "give the surged pods back", s.owner.Undo, func(u *departure.ToUndo) { u.Surge = false })
	}
}
