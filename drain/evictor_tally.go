package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
)

// tally is what the evictor saw on its last pass.
type tally struct {
	// known is false before the first pass.
	known    bool
	arrivals int
	// left names the pods that the drain waits for.
	left     []string
	blockers []departure.Blocker
	// returning names the pods that keep coming back. They and the restarted daemons are excused.
	returning []string
	excused   []types.UID
}

func (t tally) String() string {
	switch {
	case !t.known:
		return "the node's pods could not be read"
	case len(t.blockers) > 0:
		return fmt.Sprintf("pods left: %d (%s)", len(t.left), some(t.blockers))
	default:
		return fmt.Sprintf("pods left: %d (%s)", len(t.left), some(t.left))
	}
}

func (e *evictor) tally() tally {
	if latest := e.latest.Load(); latest != nil {
		return *latest
	}
	return tally{}
}

// publish shows the pass to the steps, the record and, once for each blocked pod, in an Event.
func (e *evictor) publish(spared []types.UID) {
	t := tally{known: true, arrivals: e.arrivals, excused: spared}
	var volumes bool
	for uid, pod := range e.residents {
		name := eviction.Name(pod.Pod)
		volumes = volumes || pod.Volumes
		if pod.returning() && !pod.terminating() {
			t.returning, t.excused = append(t.returning, name), append(t.excused, uid)
		} else {
			t.left = append(t.left, name)
		}
		if pod.blocker == "" {
			continue
		}
		blocker := departure.Blocker{Pod: name, Reason: pod.blocker}
		t.blockers = append(t.blockers, blocker)
		if !pod.named {
			pod.named = true
			e.Reporter.Event(corev1.EventTypeWarning, "PodBlocked", blocker.String())
		}
	}
	slices.Sort(t.left)
	slices.Sort(t.returning)
	slices.SortFunc(t.blockers, byPod)

	e.update(func(record *departure.Record) {
		p := &record.Progress
		p.PodsLeft, p.HadVolumes = len(t.left), p.HadVolumes || volumes
		p.Blockers = slices.Clone(t.blockers[:min(len(t.blockers), departure.MaxBlockers)])
	})
	e.latest.Store(&t)
	e.tallied.Fire()
}

// awaitEmpty returns once the watch shows no pod left, and the API server itself agrees.
func (e *evictor) awaitEmpty(ctx context.Context) error {
	for pause := firstPause; ; pause = min(2*pause, fastRetries) {
		tallied := e.tallied.Next()
		var cause error = notYet(e.tally().String())
		var again <-chan time.Time
		if t := e.tally(); t.known && len(t.left) == 0 {
			if cause = e.confirm(ctx, t); cause == nil {
				return nil
			}
			again = time.After(pause)
		}
		select {
		case <-ctx.Done():
			return cause
		case <-tallied:
		case <-again:
		}
	}
}

func (e *evictor) confirm(ctx context.Context, t tally) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pods, err := e.Pods.Pods(ctx)
	if err != nil {
		return fmt.Errorf("cannot confirm that the pods are gone: %w", err)
	}
	for _, pod := range pods {
		// Until the watch shows its deletion, a daemon that an earlier run stopped looks like its successor.
		excused := slices.Contains(t.excused, pod.UID) && pod.DeletionTimestamp == nil
		if _, leaves := eviction.Classify(pod, e.Self); leaves && !excused {
			return notYet("pod " + eviction.Name(pod) + " is still there")
		}
	}
	return nil
}
