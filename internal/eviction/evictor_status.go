package eviction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Status is what an Evictor saw on its last pass.
type Status struct {
	// Arrivals grows with each pod that turns up on the node.
	Arrivals int
	// Returning names the pods that keep coming back.
	Returning []string
	// BusyUntil is when the last pod that is on its way out should be gone. Until then the drain is not stuck.
	BusyUntil time.Time

	// known is false before the first pass.
	known bool
	// left names the pods that the drain waits for.
	left     []string
	blockers []departure.Blocker
	// blocked names the workload of the first blocker.
	blocked string
	// kept holds the pods for which the drain must give up.
	kept []departure.Blocker
	// wayOut is for the first of those, or else for the first pod that is held.
	wayOut WayOut
	// staying holds the returning pods and the restarted daemons.
	staying []types.UID
}

// err says what keeps the node from being empty.
func (s *Status) err() error {
	switch {
	case !s.known:
		return errors.New("the node's pods could not be read")
	case len(s.left) == 0:
		return nil
	case len(s.blockers) > 0:
		return Held{fmt.Errorf("pods left: %d (%s)%s", len(s.left), FirstFew(s.blockers), s.blocked), s.wayOut}
	default:
		return fmt.Errorf("pods left: %d (%s)", len(s.left), FirstFew(s.left))
	}
}

// Status returns the result of the last pass.
func (e *Evictor) Status() *Status { return e.status.Load() }

// publish puts the result of a pass in the Status and in the stored progress.
func (e *Evictor) publish(restartedDaemons []types.UID) {
	s := Status{known: true, Arrivals: e.arrivals, staying: restartedDaemons}
	var volumes bool
	var waiting, released []departure.Blocker
	for uid, pod := range e.pods {
		name := workload.Name(pod.Pod)
		volumes, s.BusyUntil = volumes || pod.Volumes, departure.Later(s.BusyUntil, pod.stopsBy)
		if pod.returning() && !pod.terminating() {
			s.Returning, s.staying = append(s.Returning, name), append(s.staying, uid)
		} else {
			s.left = append(s.left, name)
		}
		switch note := (departure.Blocker{Pod: name, Reason: pod.surge.Note}); {
		case pod.surge.Kept:
			s.kept = append(s.kept, note)
		case pod.surge.Waits && !pod.terminating():
			waiting = append(waiting, note)
		case note.Reason != "":
			released = append(released, note)
		}
		if pod.blocker == "" {
			continue
		}
		blocker := departure.Blocker{Pod: name, Reason: pod.blocker}
		s.blockers = append(s.blockers, blocker)
		if !pod.blockerReported {
			pod.blockerReported = true
			e.Warn("PodBlocked", blocker.String())
		}
	}
	slices.Sort(s.left)
	slices.Sort(s.Returning)
	for _, list := range [][]departure.Blocker{s.blockers, s.kept, waiting, released} {
		departure.SortBlockers(list)
	}
	e.explain(&s)
	surges := slices.Concat(s.kept, waiting, released)

	e.UpdateProgress(func(p *departure.Progress) {
		p.PodsLeft, p.HadVolumes = len(s.left), p.HadVolumes || volumes
		p.SetBlockers(s.blockers)
		p.Surges = surges[:min(len(surges), departure.MaxBlockers)]
	})
	e.status.Store(&s)
	e.statusChanged.Fire()
}

// explain adds what a drain that gives up says about the first pod that it could not evict.
func (e *Evictor) explain(s *Status) {
	held := slices.Concat(s.kept, s.blockers)
	for _, pod := range e.pods {
		if len(held) == 0 || workload.Name(pod.Pod) != held[0].Pod {
			continue
		}
		if owner := workload.Guess(pod.Pod); !owner.IsZero() {
			s.blocked = ", the first of them from " + owner.String()
		}
		s.wayOut = cmp.Or(pod.surge.WayOut, e.Protection(pod.Pod, e.Now()).WayOut(), Deadline)
	}
}

// WaitUntilEmpty returns once the cache shows no pod left, and a list from the API server agrees.
// If ctx ends first, it says what is left.
func (e *Evictor) WaitUntilEmpty(ctx context.Context) error {
	for pause := (retry.Backoff{First: pauseStep / 2, Max: maxPauseInDeadline}).Pauses(); ; {
		changed, status := e.statusChanged.Next(), e.Status()
		var again <-chan time.Time
		if len(status.kept) > 0 {
			return Held{errors.New(status.kept[0].String()), status.wayOut}
		}
		err := status.err()
		if err == nil {
			err = e.confirmEmpty(ctx, status)
			if err == nil {
				return nil
			}
			again = time.After(pause())
		}
		select {
		case <-ctx.Done():
			return err
		case <-changed:
		case <-again:
		}
	}
}

func (e *Evictor) confirmEmpty(ctx context.Context, status *Status) error {
	pods, err := e.Cache.RefreshPods(ctx)
	if err != nil {
		return fmt.Errorf("cannot confirm that the pods are gone: %w", err)
	}
	leaving, _ := e.Leaving(pods)
	for _, pod := range leaving {
		// Until the watch shows its deletion, a daemon that an earlier run stopped looks like its successor.
		if !slices.Contains(status.staying, pod.UID) || pod.DeletionTimestamp != nil {
			return fmt.Errorf("pod %s is still there", workload.Name(pod))
		}
	}
	return nil
}

// FirstFew lists the first three items.
func FirstFew[T any](items []T) string {
	const most = 3
	var texts []string
	for _, item := range items[:min(len(items), most)] {
		texts = append(texts, fmt.Sprint(item))
	}
	if len(items) > most {
		texts = append(texts, "and more")
	}
	return strings.Join(texts, "; ")
}
