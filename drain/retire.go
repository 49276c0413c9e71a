package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	// leastStep is what a late step gets even when the deadline has come.
	leastStep = 5 * time.Second
	// longestStop is systemd's default time for stopping a unit, and a little more.
	longestStop = 100 * time.Second
	// volumePoll is fast because a detach takes seconds and the next steps wait for it.
	volumePoll = time.Second
)

// awaitVolumes waits for the evicted pods' volumes. Left attached, they would hold their next pod for 6 minutes.
func (r *run) awaitVolumes(ctx context.Context) error {
	// The record may have missed a pod that came and went around a crash. The Node's status has not.
	if n := r.Node.Node(); !r.record().Progress.HadVolumes && n != nil && len(n.Status.VolumesAttached) == 0 {
		return nil
	}
	var attached []string
	err := r.retry(ctx, "list VolumeAttachments", func(ctx context.Context) (err error) {
		var staying []*corev1.Pod
		if staying, err = r.Pods.Pods(ctx); err == nil {
			attached, err = r.Pods.Attachments(ctx, staying)
		}
		return err
	})
	if err != nil {
		return err
	}
	return r.Controller.retry(ctx, volumePoll, "read a VolumeAttachment", func(ctx context.Context) error {
		for ; len(attached) > 0; attached = attached[1:] {
			if still, err := r.Pods.Attached(ctx, attached[0]); err != nil {
				return err
			} else if still {
				return notYet("VolumeAttachment " + attached[0] + " is still there")
			}
		}
		return nil
	})
}

func (r *run) runHostHook(ctx context.Context) error {
	limit := r.HostHookTimeout
	if !r.Deadline.IsZero() {
		limit = min(limit, max(r.clock.until(r.cutoff())-leastStep, time.Second))
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := r.Host.RunHook(bounded)
	if err != nil && bounded.Err() != nil {
		return fmt.Errorf("not finished after %s: %w", limit.Round(time.Second), err)
	}
	return err
}

// retire stops the kubelet and deletes the Node, or neither. It reports whether the Node is gone.
func (r *run) retire(ctx context.Context, evictor *evictor, unfinished error) bool {
	// A kubelet that an earlier run saw stopped may have been started since.
	r.update(func(record *departure.Record) {
		if record.Progress.Steps[departure.StepDelete].State != departure.Done {
			delete(record.Progress.Steps, departure.StepKubelet)
		}
	})
	running := r.step(ctx, departure.StepKubelet, func(ctx context.Context) error {
		if !r.StopKubelet {
			return skip("--kubelet-unit is empty")
		}
		if unfinished == nil {
			if unfinished = r.confirmEmpty(ctx, evictor); unfinished != nil {
				r.report(unfinished, nil)
			}
		}
		if unfinished != nil {
			return skip("the node is not empty: " + unfinished.Error())
		}
		return r.stopKubelet(ctx)
	})
	return r.step(ctx, departure.StepDelete, func(ctx context.Context) error {
		if running != nil {
			return skip("the kubelet was not seen stopped, and would register the Node again")
		}
		return r.deleteNode(ctx)
	}) == nil
}

// confirmEmpty asks again, because pods may have arrived while the node lingered.
// Once the kubelet is stopped, nothing would signal them or unmount their volumes.
func (r *run) confirmEmpty(ctx context.Context, evictor *evictor) error {
	ctx, cancel := r.within(ctx, leastStep, r.Policy.DrainTimeout)
	defer cancel()
	if r.holdsHook() {
		// Nothing renews the pod's tokens after this.
		r.briefly(ctx, "fetch AWS credentials", func(ctx context.Context) error {
			return r.Group.Prefetch(ctx, r.clock.now().Add(departure.SlotlessWithin))
		})
	}
	if err := r.commit(ctx, func(record *departure.Record) { record.ToUndo.Kubelet = true }); err != nil {
		return err
	}
	// A pod that arrives while the volumes are awaited starts the check again.
	for {
		arrivals := evictor.tally().arrivals
		if err := evictor.awaitEmpty(ctx); err != nil {
			return err
		}
		if returning := evictor.tally().returning; len(returning) > 0 {
			return errors.New("pods keep coming back: " + some(returning))
		}
		if err := r.awaitVolumes(ctx); err != nil || evictor.tally().arrivals == arrivals {
			return err
		}
	}
}

func (r *run) stopKubelet(ctx context.Context) error {
	ctx, cancel := r.within(ctx, leastStep, longestStop)
	defer cancel()
	// The timer comes first: if the agent dies with the kubelet stopped, nothing else would start either.
	if err := r.Host.ArmRestart(ctx, r.clock.until(r.ReviveAt)); err != nil {
		return fmt.Errorf("arm the timer that would start the kubelet again: %w", err)
	}
	return r.Host.StopKubelet(ctx)
}

func (r *run) deleteNode(ctx context.Context) error {
	ctx, cancel := r.within(ctx, leastStep, time.Minute)
	defer cancel()
	// Until then it is not known what this Node owes, and its farewell would replace the earlier one.
	select {
	case <-r.inherited:
	case <-ctx.Done():
		return fmt.Errorf("the record of an earlier Node is still unread: %w", ctx.Err())
	}
	if len(r.record().ToUndo.Targets) == 0 {
		r.briefly(ctx, "keep the record in a Lease", r.sayFarewell)
	} else if err := r.retry(ctx, "keep the record in a Lease", r.sayFarewell); err != nil {
		return fmt.Errorf("the Node holds the only note of the balancers that it left: %w", err)
	}
	return r.retry(ctx, "delete the Node", func(ctx context.Context) error { return r.Node.Delete(ctx, types.UID(r.nodeUID)) })
}

// sayFarewell copies the record to where it outlasts the Node.
func (r *run) sayFarewell(ctx context.Context) error {
	record := r.record()
	if err := r.dropped(); err != nil {
		return err
	}
	return r.Farewell.Save(ctx, record)
}
