package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// awaitTurn holds a drain, in its balancers, until nothing is known to block it and the fleet can spare the node.
func (r *run) awaitTurn(ctx context.Context) {
	if r.mayGiveUp() {
		r.undo(ctx) // what an earlier drain left
	}
	if r.Closed {
		return
	}
	patient, cancel := r.clock.by(ctx, r.lastTurn())
	defer cancel()
	for {
		if err := r.awaitUnblocked(ctx); err != nil {
			r.giveUp(err)
			return
		}
		if quick := r.awaitSlot(patient); quick || !r.mayGiveUp() || len(r.blockers(ctx, nil)) == 0 {
			break
		}
		r.briefly(ctx, "release the fleet slot", r.releaseSlot)
	}
	r.update(func(record *departure.Record) { record.Progress.Leave(r.clock.now()) })
}

// lastTurn is when waiting for a slot would start to cost a pod with a long grace period its budget.
// Zero means never. The policy itself ends the wait once the deadline is near.
func (r *run) lastTurn() (last time.Time) {
	if r.Deadline.IsZero() {
		return last
	}
	pods, _ := r.Node.Pods()
	var leaving []eviction.Needs
	for _, pod := range pods {
		if needs, leaves := eviction.Classify(pod, r.Self); leaves {
			leaving = append(leaving, needs)
		}
	}
	timetable := eviction.NewTimetable(r.Since, r.Deadline, leaving)
	for _, needs := range leaving {
		last = departure.Earliest(last, timetable.Slot(needs).ForceAt.Add(-departure.SlotlessWithin/3))
	}
	return last
}

// awaitSlot reports whether the slot came at once, so that the checks made before still hold.
func (r *run) awaitSlot(ctx context.Context) (quick bool) {
	r.update(func(record *departure.Record) {
		record.ToUndo.Slot = true
		record.Progress.Await(departure.ForSlot)
	})
	slow := time.AfterFunc(fastRetries, func() {
		r.Reporter.Event(corev1.EventTypeNormal, "WaitingForSlot", "The drain waits for a fleet slot (--max-concurrent)")
	})
	// Acquire retries by itself until ctx ends, and the drain then goes on without a slot.
	for r.Slots.Acquire(ctx) != nil && wake.Sleep(ctx, fastRetries) {
	}
	return slow.Stop()
}

// awaitUnblocked keeps a voluntary drain from starting while it is known that it could not finish.
func (r *run) awaitUnblocked(ctx context.Context) error {
	if !r.mayGiveUp() {
		return nil
	}
	var blockers []departure.Blocker
	for pause := time.Second; ; pause = min(2*pause, slowRetries) {
		if err := r.checkGroup(ctx); err != nil {
			return err
		}
		// Only the pods that blocked are tried again, and then all of them once more.
		if blockers != nil {
			blockers = r.blockers(ctx, blockers)
		}
		if blockers == nil {
			if blockers = r.blockers(ctx, nil); blockers == nil {
				return ctx.Err()
			}
		}
		r.update(func(record *departure.Record) {
			p := &record.Progress
			if p.Waiting != departure.Blocked {
				r.Reporter.Event(corev1.EventTypeWarning, "DrainBlocked", "The drain does not start: "+some(blockers))
			}
			r.startTrying(record)
			p.Waiting = departure.Blocked
			p.Blockers = slices.Clone(blockers[:min(len(blockers), departure.MaxBlockers)])
		})
		if left := r.clock.until(r.cutoff()); left <= 0 || !wake.Sleep(ctx, min(pause, left)) {
			return errors.New("still blocked after --drain-timeout: " + some(blockers))
		}
	}
}

// checkGroup finds out before the drain that there is no group to ask for a replacement.
func (r *run) checkGroup(ctx context.Context) error {
	if r.Action != departure.Replace {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Policy.DrainTimeout)
	defer cancel()
	err := r.retry(ctx, "find the Auto Scaling group", func(ctx context.Context) error {
		_, err := r.Group.Name(ctx)
		return err
	})
	if err != nil {
		return fmt.Errorf("the instance cannot be replaced: %w", err)
	}
	return nil
}

// wholeNode stands for the pod in a blocker that is about none.
const wholeNode = "(node)"

// blockers returns what would hold a voluntary drain now. Given suspects, it looks at those pods only.
func (r *run) blockers(ctx context.Context, suspects []departure.Blocker) (blockers []departure.Blocker) {
	pods, known := r.Node.Pods()
	if n := r.Node.Node(); !known || n == nil {
		return []departure.Blocker{{Pod: wholeNode, Reason: "its pods cannot be read"}}
	} else if r.Promises.Pinned(n) {
		return []departure.Blocker{{Pod: wholeNode, Reason: "it is annotated " + departure.DoNotDisruptAnnotation}}
	}

	var mu sync.Mutex
	var checks errgroup.Group
	checks.SetLimit(lanes)
	for _, pod := range pods {
		suspected := suspects == nil || slices.ContainsFunc(suspects, func(b departure.Blocker) bool { return b.Pod == eviction.Name(pod) })
		if _, leaves := eviction.Classify(pod, r.Self); !leaves || !suspected || pod.DeletionTimestamp != nil {
			continue
		}
		checks.Go(func() error {
			if reason := r.obstacle(ctx, pod); reason != "" {
				mu.Lock()
				defer mu.Unlock()
				blockers = append(blockers, departure.Blocker{Pod: eviction.Name(pod), Reason: reason})
			}
			return nil
		})
	}
	_ = checks.Wait()
	slices.SortFunc(blockers, byPod)
	return blockers
}

func byPod(a, b departure.Blocker) int { return strings.Compare(a.Pod, b.Pod) }

func (r *run) obstacle(ctx context.Context, pod *corev1.Pod) string {
	if reason := r.protection(pod, r.clock.now()); reason != "" {
		return reason
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := r.Pods.TryEvict(ctx, pod); err != nil {
		if refusal := eviction.Explain(err); !refusal.Gone && !refusal.Futile {
			return refusal.Reason
		}
	}
	return ""
}

// protection says why a voluntary drain leaves a pod alone for now, or returns "".
func (r *run) protection(pod *corev1.Pod, now time.Time) string {
	if !r.Voluntary || eviction.Exited(pod) {
		return ""
	}
	if eviction.Undisruptable(pod, now) {
		return "it is annotated " + departure.DoNotDisruptAnnotation
	}
	if until := r.Promises.Promised(pod); !r.IgnorePromises && until.After(now) {
		return "it was promised the node until " + until.UTC().Format(time.RFC3339)
	}
	return ""
}
