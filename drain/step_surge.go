package drain

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// surgeSteps undo what the evictor's surger has done.
type surgeSteps struct {
	*run
	undoer surgeUndoer
}

func (c *Controller) newSurger(r *run) *surge.Surger {
	return surge.New(surge.Config{
		API: c.Workloads, Plan: r.Plan, Enabled: c.Surge, Started: r.leaving, Timeout: c.SurgeTimeout,
		Node: c.Node.Node, OnlyHere: c.Moved.OnlyHere, OnEnded: c.Reporter.SurgeEnded, Now: r.now,
		BeforePatch: func(ctx context.Context) error {
			return r.commit(ctx, func(record *departure.Record) { record.ToUndo.Surge = true })
		},
	})
}

func (s surgeSteps) undo(ctx context.Context) {
	if s.record().ToUndo.Surge {
		s.retryUndo(ctx, "give the surged pods back", s.undoer.undoAll, func(u *departure.ToUndo) { u.Surge = false })
	}
}

// surgeUndoer ends the surge of every marked pod on the node.
type surgeUndoer struct {
	node      ownNode
	pods      podAPI
	workloads surge.API
	reporter  reporter
}

func (c *Controller) newSurgeUndoer() surgeUndoer {
	return surgeUndoer{c.Node, c.Pods, c.Workloads, c.Reporter}
}

func (u surgeUndoer) undoAll(ctx context.Context) error {
	pods, err := u.node.RefreshPods(ctx)
	if err != nil {
		return err
	}
	var failures []error
	for _, pod := range surge.Marked(pods) {
		removed, err := surge.Undo(ctx, u.workloads, pod, func(ctx context.Context, pod *corev1.Pod) error { return u.pods.Evict(ctx, pod, 0) })
		if removed {
			u.reporter.Event(corev1.EventTypeNormal, "SurgeFinished", eviction.Name(pod)+" is evicted after all, because its replacement is already ready")
		} else if err == nil && surge.IsDetached(pod) {
			u.reporter.SurgeEnded(pod, surge.Undone, 0, "")
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}
