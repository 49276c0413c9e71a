package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// podSteps empty the node of pods and their volumes.
type podSteps struct {
	*run
	evictor *eviction.Evictor
	node    ownNode
	api     podAPI
}

func (c *Controller) newEvictor(r *run) *eviction.Evictor {
	if c.apiDelay == nil || !c.apiDelayOf.Equal(r.leaving) {
		c.apiDelay, c.apiDelayOf = new(atomic.Int64), r.leaving
	}
	return eviction.NewEvictor(eviction.Config{
		Rules: r.rules, API: c.Pods, Cache: c.Node, Surger: c.surges,
		Started: r.leaving, Delay: c.apiDelay, Now: r.now, Log: c.Log,
		BalancersGone: func() time.Time { return r.markedAt().Add(c.BalancerWait) },
		UpdateProgress: func(change func(*departure.Progress)) {
			r.update(func(record *departure.Record) { change(&record.Progress) })
		},
		OnSignalled: c.Reporter.PodSignalled,
		Warn:        func(reason, message string) { c.Reporter.Event(corev1.EventTypeWarning, reason, message) },
	})
}

// evict ends once the agent has deleted the Node. A later pod is on a new Node of the same name, which the
// watch of the Node may have yet to show.
func (s podSteps) evict(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.background.Go(func() {
		wake.OnChange(ctx, s.store.changed.Next, func() {
			if s.done(departure.StepDelete) {
				cancel()
			}
		})
	})
	s.evictor.Run(ctx)
}

func (s podSteps) waitUntilGone(ctx context.Context) error {
	if pods, _ := s.node.Pods(); slices.ContainsFunc(pods, s.rules.WaitsForJob) {
		s.update(func(record *departure.Record) {
			record.Progress.HadJobs = true
			s.startTimeout(&record.Progress)
		})
	}
	return s.whileProgressing(ctx, s.evictor.WaitUntilEmpty)
}

// waitForVolumes matters because a volume that stays attached holds its next pod for 6 minutes.
func (s podSteps) waitForVolumes(ctx context.Context) error {
	return s.whileProgressing(ctx, s.volumesDetached)
}

// whileProgressing waits until the cutoff. An automatic drain or a roll stops sooner if it gets nowhere for stallTimeout.
func (s podSteps) whileProgressing(ctx context.Context, wait func(context.Context) error) error {
	ctx, cancel := s.untilCutoff(ctx)
	defer cancel()
	unattended := s.Automatic() || s.InRoll() && s.MayGiveUp()
	stalled := func() bool {
		p := s.record().Progress
		return unattended && s.until(departure.Later(departure.Later(p.Trying, p.Advanced), s.evictor.Status().BusyUntil)) <= -stallTimeout
	}
	s.background.Go(func() {
		for unattended && wake.Sleep(ctx, localPoll) {
			if stalled() {
				cancel()
			}
		}
	})
	err := wait(ctx)
	if err != nil && stalled() {
		return fmt.Errorf("no progress for %.0f minutes: %w", stallTimeout.Minutes(), err)
	}
	return err
}

func (s podSteps) volumesDetached(ctx context.Context) error {
	if !s.mayHaveVolumes() {
		return nil
	}
	var attached []string
	err := s.retry(ctx, "list VolumeAttachments", func(ctx context.Context) error {
		staying, err := s.node.RefreshPods(ctx)
		if err == nil {
			attached, err = s.api.Attachments(ctx, slices.DeleteFunc(slices.Clone(staying), workload.Exited))
		}
		return err
	})
	if err != nil {
		return err
	}
	return retryAndLog(ctx, s.log, volumePoll, "read a VolumeAttachment", func(ctx context.Context) error {
		for ; len(attached) > 0; attached = attached[1:] {
			if still, err := s.api.Attached(ctx, attached[0]); err != nil || still {
				return cmp.Or[error](err, notYet("VolumeAttachment "+attached[0]+" is still there"))
			}
		}
		return nil
	})
}

// mayHaveVolumes asks the Node too, because the record may have missed a pod that came and went around a crash.
func (s podSteps) mayHaveVolumes() bool {
	n := s.node.Node()
	return s.record().Progress.HadVolumes || n == nil || len(n.Status.VolumesAttached) > 0
}

// unfinished says why the earlier steps did not empty the node, or returns nil.
func (s podSteps) unfinished() error {
	return cmp.Or(s.result(departure.StepEvict), s.result(departure.StepVolumes))
}

// report comes before the kubelet stops, because after that the agent's API token may stop working.
func (s podSteps) report(context.Context) error {
	if err := s.unfinished(); err != nil {
		s.conclude(departure.Incomplete, err.Error())
	} else if returning := s.evictor.Status().Returning; len(returning) > 0 {
		s.conclude(departure.Drained, "left running because they keep coming back: "+eviction.FirstFew(returning))
	} else {
		s.conclude(departure.Drained, "")
	}
	return nil
}

// confirmEmpty checks again for pods and volumes. A pod that arrives meanwhile starts the check anew.
func (s podSteps) confirmEmpty(ctx context.Context) error {
	for {
		arrivals := s.evictor.Status().Arrivals
		if err := s.evictor.WaitUntilEmpty(ctx); err != nil {
			return err
		}
		if returning := s.evictor.Status().Returning; len(returning) > 0 {
			return errors.New("pods keep coming back: " + eviction.FirstFew(returning))
		}
		if s.mayHaveVolumes() {
			if err := s.volumesDetached(ctx); err != nil {
				return err
			}
			// That may have taken long, and a stalled watch would have hidden a pod.
			if err := s.evictor.WaitUntilEmpty(ctx); err != nil {
				return err
			}
		}
		if s.evictor.Status().Arrivals == arrivals {
			return nil
		}
	}
}
