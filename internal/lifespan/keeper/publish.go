package keeper

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
)

// checkLifespan fails while the Node's marks cannot be written.
const checkLifespan = "lifespan"

// publisher returns the step that keeps the Node's marks current, and logs their changes.
func (k *Keeper) publisher() func(context.Context, View) error {
	var last View
	return func(ctx context.Context, view View) error {
		err := k.publish(ctx, func(*lifespan.Marks) {})
		if ctx.Err() == nil {
			k.host.Check(checkLifespan, err)
		}
		if err != nil {
			return err
		}
		state := view.State
		if state.Mode != last.State.Mode || view.Remaining != last.Remaining || !view.ProtectedUntil().Equal(last.ProtectedUntil()) {
			k.host.Log.Info("lifespan", "mode", state.Mode, "days_left", view.Remaining, "ends", state.Ends, "promises", len(view.Promises))
		}
		if len(state.HeldBackBy) > 0 && !slices.Equal(state.HeldBackBy, last.State.HeldBackBy) {
			k.host.Warn("LifespanNotEnforced", fmt.Sprintf("staying at prefer, since enforce would lock out DaemonSet %s: "+
				"its template needs the toleration {key: %s, operator: Exists}",
				strings.Join(state.HeldBackBy, ", "), state.Policy.TaintKey))
		}
		last = view
		return nil
	}
}

// publish updates the Node if it differs. It computes the View from the copy that it patches, so a retry after a conflict is safe.
func (k *Keeper) publish(ctx context.Context, change func(*lifespan.Marks)) error {
	var own lifespan.Marks
	err := k.host.Node.Update(ctx, func(n *corev1.Node) error {
		pods, _ := k.host.Node.Pods()
		view := k.view(n, pods)
		change(&view.State.Own)
		err := node.MarkLife(n, node.Life{
			State: view.State, Remaining: view.Remaining, ProtectedUntil: view.ProtectedUntil(),
			Protect: k.config.Protect && len(view.Promises) > 0 || isRebooting(view.Facts.Departure),
		})
		written, _ := lifespan.Read(n) // MarkLife has just stored it
		own = written.Own
		return err
	})
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.stored.Own = own
	}
	return err
}

// isRebooting reports whether the node is out for a reboot. It is empty then, so an autoscaler would remove it as unneeded.
func isRebooting(r *departure.Record) bool { return r.IsLeaving() && r.Action == departure.Reboot }

// outcomeCounter returns the step that counts promises as they end. Run gives it no pause,
// so that it sees a pod's last condition before the pod is deleted.
func (k *Keeper) outcomeCounter() func(context.Context, View) error {
	var tracker lifespan.PromiseTracker
	// Events are rate-limited for each Node, so many broken promises must not crowd out the drain's Events.
	events := rate.NewLimiter(rate.Every(time.Minute), 10)
	return func(_ context.Context, view View) error {
		var cause string
		if record := view.Facts.Departure; record.IsLeaving() {
			cause = string(record.Cause)
		}
		pods, _ := k.host.Node.Pods()
		for _, outcome := range tracker.Ended(view.State, pods, cause, time.Now()) {
			k.metrics.series(outcome).Inc()
			if outcome.Kept {
				continue
			}
			promise := outcome.Promise
			message := fmt.Sprintf("pod %s/%s was promised this node until %s (cause: %s)",
				promise.Namespace, promise.Pod, promise.Until.Format(time.RFC3339), outcome.Cause)
			if events.Allow() {
				k.host.Warn("PromiseBroken", message)
			} else {
				k.host.Log.Warn("PromiseBroken", "detail", message)
			}
		}
		return nil
	}
}
