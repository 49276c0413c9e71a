package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// This file has the fleet's slots and its pause, reboots, and the rules of a roll.

func (w *world) paused() bool { return w.age() >= w.PauseFrom && w.age() < w.PauseUntil }

func (w *world) roll() {
	n := &notice{Notice: departure.Notice{Source: departure.Requested, Kind: pick(w, "reboot", "replace")}, raised: time.Now(),
		voluntary: true, fromSight: true}
	n.Options = departure.Options{RollLimit: 1, AllowDowntime: w.chance(0.2)}
	if n.Kind == "reboot" {
		n.BootID = fmt.Sprint(w.bootID)
	}
	if w.raise(n) {
		w.withdrawAfter(n, w.upTo(20*time.Minute))
	}
}

// sentinel is a file that a reboot removes, or one that survives it for some time.
func (w *world) sentinel() {
	n := &notice{Notice: departure.Notice{Source: departure.Sentinel, At: time.Now()}, raised: time.Now(), voluntary: true,
		endsWithBoot: w.chance(0.5)}
	if w.raise(n) {
		w.withdrawAfter(n, 30*time.Minute)
	}
}

func (a *agent) Acquire(ctx context.Context, claim fleet.Claim) error {
	w := a.w
	return a.call(ctx, leases, func() error {
		if len(w.notices) == 1 && w.notices[0].RollLimit > 0 {
			n := w.notices[0]
			w.require(claim.Roll == n.ID && claim.RollLimit == n.RollLimit,
				"roll: a slot is claimed for %d nodes of %q", claim.RollLimit, claim.Roll)
		}
		err := w.hang(ctx, w.SlotFreeAfter-w.age())
		if err == nil && claim.Pausable && w.paused() {
			w.reach("held by a pause")
			err = w.hang(ctx, w.PauseUntil-w.age())
		}
		if err == nil && claim.Roll != "" && w.RollFailedElsewhere {
			w.reach("roll halted elsewhere")
			err = fleet.Halted{Node: "another"}
		}
		if err == nil {
			w.holdsSlot = true
		}
		return err
	})
}

func (a *agent) Release(ctx context.Context) error {
	w := a.w
	return a.call(ctx, leases, func() error {
		if w.handedOver {
			return fleet.ErrHandedOver
		}
		if w.holdsSlot && len(w.notices) == 1 {
			w.require(w.nodeReady() || w.reboots == 0, "reboot: the slot is freed before the Node is Ready")
			w.require(!w.rollFailed || w.rollHalted, "roll: the slot is freed before the roll is halted")
		}
		w.holdsSlot, w.slotReleased = false, time.Now()
		return nil
	})
}

func (a *agent) Resume(ctx context.Context) error { return a.call(ctx, leases, nothing) }

func (a *agent) HandOver(ctx context.Context, _ fleet.Successor) error {
	return a.call(ctx, leases, func() error {
		if a.w.handedOver = a.w.holdsSlot; !a.w.holdsSlot {
			return fleet.ErrNoSlot
		}
		return nil
	})
}

func (a *agent) UndoHandOver(ctx context.Context) error {
	return a.call(ctx, leases, func() error { a.w.handedOver = false; return nil })
}

func (a *agent) Paused(ctx context.Context) (bool, error) {
	return readFrom(ctx, a, leases, func(w *world) bool {
		if w.paused() {
			w.reach("stopped by a pause")
		}
		return w.paused()
	})
}

func (a *agent) Halt(ctx context.Context, roll string, _ fleet.Group, _ departure.Failure) error {
	return a.call(ctx, leases, func() error {
		if roll != "" {
			a.w.reach("roll halted")
			a.w.rollHalted = true
		}
		return nil
	})
}

func (a *agent) CheckReboot(ctx context.Context, _ *corev1.Node) error {
	return a.call(ctx, leases, func() error {
		if a.w.handedOver && a.w.reboots > 0 && !a.w.nodeReady() {
			return recovery.NotBack("the Node is not Ready")
		}
		return nil
	})
}

func (a *agent) Note(ctx context.Context, _ []*corev1.Pod) ([]departure.Workload, error) {
	return readFrom(ctx, a, apiServer, func(*world) []departure.Workload { return []departure.Workload{{Name: "web", Ready: 1}} })
}

func (a *agent) Moved(ctx context.Context, carried departure.Carried, _ departure.Action) error {
	return a.call(ctx, apiServer, func() error {
		if len(carried.Workloads) > 0 && a.w.age() < a.w.WorkloadsBackAfter {
			short := recovery.Short{NotBack: "web lacks a pod", Wanted: 10}
			if a.w.successorEvery > 0 {
				short.Successors = []types.UID{types.UID(fmt.Sprint(int(a.w.age() / a.w.successorEvery)))}
			}
			return short
		}
		return nil
	})
}

func (*agent) Inhibitors(context.Context) (string, error) { return "", nil }

func (a *agent) CanReboot(ctx context.Context) error { return a.call(ctx, dbus, nothing) }

func (a *agent) Reboot(ctx context.Context) error {
	w := a.w
	return a.call(ctx, dbus, func() error {
		if w.GroupRefuses {
			return retry.Permanent(errors.New("logind refuses"))
		}
		if w.goingDown {
			return nil
		}
		w.say("logind agrees to reboot")
		w.reach("rebooted")
		asked := slices.DeleteFunc(slices.Clone(w.notices),
			func(n *notice) bool { return n.Source != departure.Sentinel && n.Kind != "reboot" })
		w.reboots++
		w.require(w.reboots <= len(asked), "reboot: number %d, for %d notices", w.reboots, len(asked))
		w.checkLingered("the host is rebooted")
		w.checkSlotHandedOver()
		w.checkMayGoDown("the host is rebooted")
		w.goingDown = true
		w.after(5*time.Second, w.reboot)
		return nil
	})
}

// checkMayGoDown runs when the agent has the machine replaced or rebooted.
func (w *world) checkMayGoDown(claim string) {
	if !w.onlyOpenEnded() {
		return
	}
	for _, p := range w.pods {
		// The calls between the last check and this one take no time, unless they are tried again.
		unknown := p.arrived.After(w.start) &&
			(time.Since(p.arrived) < 5*time.Second || !w.calm() || w.Faults[leases]+w.Faults[awsAPI]+w.Faults[dbus] > 0)
		w.require(p.kind >= daemon || p.replacement || unknown, "%s with %s still there", claim, p.Name)
	}
	w.require(!w.paused(), "pause: %s", claim)
	if n := w.notices[0]; len(w.notices) == 1 && n.Source == departure.Requested && !n.AllowDowntime {
		w.reach("workloads checked")
		w.require(w.age() >= w.WorkloadsBackAfter, "roll: %s before its workloads are back", claim)
	}
}

func (w *world) nodeReady() bool { return w.node == nil || len(w.node.Status.Conditions) > 0 }

func setNodeReady(n *corev1.Node) {
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
}
