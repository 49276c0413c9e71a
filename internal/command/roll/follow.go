package roll

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/request"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	redrawEvery = 250 * time.Millisecond
	leasesEvery = time.Second
	relistAfter = 2 * time.Second
)

// Follow calls show with the roll's progress until every node has ended. A node whose agent has gone silent fails, and loses its request.
func (r *Roll) Follow(ctx context.Context, answerTimeout time.Duration, show func(Progress)) (Progress, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	t := newTracker(r, time.Now())
	nodes := &kube.Cache[corev1.Node, *corev1.Node]{Source: kube.From(r.api.Nodes()), Keep: node.Slim}
	go nodes.Run(ctx)
	reviewing := make(chan struct{}, 1)
	for leasesRead := (time.Time{}); ; {
		current, err := nodes.Read()
		if err == nil {
			t.observe(current, time.Now())
			err = r.failOverdue(ctx, t, nodes, answerTimeout)
		}
		// The Nodes alone never say that a roll has ended, since its last failure may be one that only the Leases show.
		if err == nil && (time.Since(leasesRead) >= leasesEvery || t.progress().ended()) {
			leasesRead = time.Now()
			err = r.readLeases(ctx, t, reviewing)
		}
		progress := t.progress()
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			return progress, fmt.Errorf("the roll goes on, but cannot be followed: %w", err)
		}
		if err == nil && t.leasesKnown {
			show(progress)
			if progress.ended() {
				return progress, r.storeResult(ctx, progress)
			}
		}
		if !wake.Sleep(ctx, redrawEvery) {
			return progress, ctx.Err()
		}
	}
}

// readLeases reads the slots before the record, because an agent writes a failure there before it frees its slot.
// The command checks a node's recovery too, since a new node with a bad image may have no agent.
func (r *Roll) readLeases(ctx context.Context, t *tracker, reviewing chan struct{}) error {
	limited, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	slots, err := r.slots().RollSlots(limited, r.Request.ID)
	if err != nil {
		return err
	}
	record, err := r.records().Get(limited, r.Request.ID)
	if err != nil {
		return err
	}
	t.observeLeases(slots, record, time.Now())
	if !slices.ContainsFunc(slices.Collect(maps.Values(slots)), func(slot fleet.RollSlot) bool { return slot.HandedOver }) {
		return nil
	}
	select {
	case reviewing <- struct{}{}:
		go func() {
			// Without the permissions, it is left to the agents.
			if r.slots().ReviewRoll(ctx, r.Request.ID) == nil {
				<-reviewing
			}
		}()
	default:
	}
	return nil
}

// failOverdue lists the Nodes before it fails one. After a laptop's sleep or an outage, the watch is behind and does not say so.
func (r *Roll) failOverdue(
	ctx context.Context, t *tracker, nodes *kube.Cache[corev1.Node, *corev1.Node], answerTimeout time.Duration,
) error {
	now := time.Now()
	if !t.anyOverdue(now, answerTimeout) {
		return nil
	}
	current, err := nodes.Refresh(ctx)
	if err != nil {
		wake.Sleep(ctx, relistAfter)
		return err
	}
	t.observe(current, now)
	for _, m := range t.members {
		overdue := t.overdue(m, now, answerTimeout)
		if overdue == nil {
			continue
		}
		if _, err := request.Withdraw(ctx, node.New(r.api, m.Name), r.Request.ID); kube.IgnoreNotFound(err) != nil {
			return fmt.Errorf("%s has failed, and its request is still there: %w", m.Name, err)
		}
		m.Node = Node{Name: m.Name, State: Failed, Detail: overdue.Error()}
	}
	return nil
}

// storeResult lets a retry report it, after later rolls have replaced the requests that it was read from.
func (r *Roll) storeResult(ctx context.Context, p Progress) error {
	err := r.records().Update(ctx, r.Request.ID, func(record *fleet.Roll) {
		record.Result = &fleet.RollResult{Done: p.Done, Failed: p.Failed, Skipped: p.Skipped}
		for _, n := range p.in(Failed) {
			record.AddFailed(n.Name, n.Detail)
		}
	})
	if err != nil {
		return fmt.Errorf("the roll has ended with %s, but its result could not be stored: %w", p.totals(), err)
	}
	return nil
}
