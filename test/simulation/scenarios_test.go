package simulation

import (
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// scenario runs one scripted world, with no faults but the script's, under all the rules.
func scenario(t *testing.T, script func(*world)) *world {
	t.Helper()
	return simulate(t, 1, func(w *world) {
		policy := w.Policy
		policy.DrainTimeout, policy.ASGHook, policy.OnRebalance = time.Hour, "", departure.Drain
		w.setting = setting{Policy: policy}
		w.register()
		script(w)
	})
}

func TestRestartDuringASlotWaitKeepsALongGrace(t *testing.T) {
	var batch *pod
	scenario(t, func(w *world) {
		w.SlotFreeAfter, w.PodListLag, w.Policy.MaintenanceLead = 24*time.Hour, 50*time.Millisecond, time.Hour
		batch = w.addPod(traits{owner: "batch", grace: 25 * time.Minute, needs: time.Minute})
		n := &notice{Notice: departure.Notice{Source: departure.Maintenance, At: time.Now().Add(time.Hour)}, raised: time.Now(), allowed: time.Hour}
		w.raise(n)
		w.withdrawAfter(n, time.Hour)
		w.after(5*time.Minute, func() {
			w.killAgent()
			w.startAgent()
		})
	})
	if batch.granted != batch.grace {
		t.Errorf("the pod got %s of its %s", batch.granted, batch.grace)
	}
}

func TestBlockedAutomaticDrainFreesItsSlot(t *testing.T) {
	w := scenario(t, func(w *world) {
		w.addPod(traits{owner: "db", grace: time.Second, budgetOpens: 24 * time.Hour})
		w.addPod(traits{owner: "slow", grace: 15 * time.Minute, needs: 12 * time.Minute})
		w.after(time.Second, w.rebalance)
		w.after(21*time.Minute, func() { w.require(w.holdsSlot, "the slow pod did not count as progress") })
		w.after(23*time.Minute, func() { w.require(!w.holdsSlot && !draining(w.node), "the drain has not been undone") })
	})
	if !w.reached["stalled"] {
		t.Error("the drain did not give up for want of progress")
	}
}

func TestALastReadyPodIsKeptByAnAgentThatWasDownPastTheTimeOut(t *testing.T) {
	var last *pod
	scenario(t, func(w *world) {
		w.Surge = true
		d := &deployment{name: "web", replicas: 1, startsIn: never}
		w.deployments = append(w.deployments, d)
		last = w.addPod(traits{owner: "web", grace: time.Second, deployment: d})
		w.after(time.Second, w.rebalance)
		w.after(10*time.Second, w.killAgent)
		w.after(5*time.Minute, w.startAgent)
	})
	if !last.signalled.IsZero() {
		t.Error("the pod was evicted")
	}
}
