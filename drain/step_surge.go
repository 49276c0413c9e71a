package drain

import (
	"cmp"
	"context"
	"time"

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
	return surge.New(surge.Config{
		API: c.Workloads, Node: c.Node, Turns: c.Turns, Enabled: c.Surge, Self: c.Self, Timeout: c.SurgeTimeout,
		Record:      func() *departure.Record { return c.store.read().Record },
		MachineEnds: c.machineEnds, Evict: c.evictSpare, OnEnded: c.Reporter.SurgeEnded, Now: c.clock.now,
	})
}

// machineEnds goes by every notice, even one that the agent has been told to leave to another tool.
func (c *Controller) machineEnds() (ends time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, reading := range c.facts.Readings {
		for _, n := range reading.Notices {
			if n.Impact >= departure.Stops {
				ends = departure.Earliest(ends, cmp.Or(n.At, n.Seen.Add(n.Warning)))
			}
		}
	}
	return ends
}

// evictSpare gives the pod the grace period that the other tool asked for, if any.
func (c *Controller) evictSpare(ctx context.Context, spare surge.Spare) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	var asked time.Duration
	if spare.Stamp != nil {
		asked = eviction.Seconds(spare.Stamp.GraceSeconds)
	}
	remove := c.Pods.Evict
	if spare.Delete {
		remove = c.Pods.Delete
	}
	if err := remove(ctx, spare.Pod, asked); err != nil {
		return err
	}
	if spare.Stamp == nil {
		c.Reporter.Event(corev1.EventTypeNormal, "SurgeFinished",
			workload.Name(spare.Pod)+" is evicted after all, because its replacement is already ready")
		return nil
	}
	needs, _ := eviction.Classify(spare.Pod, c.Self)
	c.Reporter.PodSignalled(eviction.Signal{
		Pod: spare.Pod, Workload: spare.Workload, At: c.clock.now(), GraceAsked: needs.Grace, GraceGiven: cmp.Or(asked, needs.Grace),
	})
	return nil
}

func (s surgeSteps) serve(ctx context.Context) {
	// An API server that cannot write the Node must not hold the pods up.
	store := func(change func(*departure.Record)) {
		s.update(change)
		limited, cancel := context.WithTimeout(ctx, shortWait)
		defer cancel()
		_ = s.store.flush(limited)
	}
	s.owner.Serve(ctx, &surge.Drain{
		Plan: s.Plan, Started: s.leaving,
		BeforePatch: wake.Once(func() { store(func(record *departure.Record) { record.ToUndo.Surge = true }) }),
		NoteAvailable: func(ref workload.Ref, available int) {
			store(func(record *departure.Record) { recovery.Raise(record.Progress.Workloads, ref, available) })
		},
	})
}

func (s surgeSteps) undo(ctx context.Context) {
	if s.record().ToUndo.Surge {
		s.retryUndo(ctx, "give the surged pods back", s.owner.Undo, func(u *departure.ToUndo) { u.Surge = false })
	}
}
