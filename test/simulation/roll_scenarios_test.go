package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// ask puts a request on the Node for half an hour.
func (w *world) ask(action departure.Action, options departure.Options) {
	n := &notice{Notice: departure.Notice{Source: departure.Requested, Kind: action.String(), Options: options}, raised: time.Now(),
		voluntary: true, fromSight: true}
	if action == departure.Reboot {
		n.BootID = fmt.Sprint(w.bootID)
	}
	w.raise(n)
	w.withdrawAfter(n, 30*time.Minute)
}

func TestARequestKeepsNoLastPodUnderADeadline(t *testing.T) {
	var last *pod
	w := scenario(t, func(w *world) {
		w.Surge, w.Policy.OnMaintenance = true, departure.Replace
		last = w.addService(never, traits{grace: 2 * time.Minute, needs: time.Second})
		w.after(time.Second, func() {
			w.ask(departure.Drain, departure.Options{})
			w.raise(&notice{Notice: departure.Notice{Source: departure.Maintenance, At: time.Now().Add(3 * time.Minute)},
				raised: time.Now(), allowed: 3 * time.Minute})
		})
	})
	if last.granted != last.grace || w.reached["incomplete"] {
		t.Errorf("the pod got %s of its %s, and the drain reached %v", last.granted, last.grace, w.reached)
	}
}

func TestAPodThatArrivesOnADrainedNodeHoldsItsReboot(t *testing.T) {
	for _, pinned := range []bool{false, true} {
		w := scenario(t, func(w *world) {
			w.Linger = 2 * time.Minute
			w.after(time.Second, func() { w.ask(departure.Reboot, departure.Options{RollLimit: 1}) })
			w.after(100*time.Second, func() {
				w.addPod(traits{owner: "tolerant", grace: 5 * time.Minute, needs: 4 * time.Minute, pinned: pinned})
			})
		})
		if w.reached["rebooted"] == pinned || w.rollHalted != pinned {
			t.Errorf("protected: %t; the drain reached %v", pinned, w.reached)
		}
	}
}

func TestARequestDuringARebootLeavesNoSlotBehind(t *testing.T) {
	w := scenario(t, func(w *world) {
		w.ReadyAfterBoot = time.Minute
		w.after(time.Second, w.sentinel)
		w.after(30*time.Second, func() { w.ask(departure.Drain, departure.Options{}) })
	})
	if w.reboots != 1 || w.holdsSlot {
		t.Errorf("after %d reboots, the slot is held: %t", w.reboots, w.holdsSlot)
	}
}

func TestADeadlineIgnoresThePause(t *testing.T) {
	scenario(t, func(w *world) {
		w.PauseUntil, w.Policy.OnMaintenance, w.Policy.MaintenanceLead = never, departure.Replace, time.Hour
		// It is far enough away to need a slot.
		n := &notice{Notice: departure.Notice{Source: departure.Maintenance, At: time.Now().Add(time.Hour)}, raised: time.Now(),
			allowed: time.Hour}
		w.raise(n)
		w.after(time.Minute, func() { w.require(w.reached["replaced"], "the pause holds the maintenance") })
	})
}

func TestAPauseStopsACallThatIsTriedAgain(t *testing.T) {
	w := scenario(t, func(w *world) {
		w.Linger, w.PauseFrom, w.PauseUntil = 2*time.Minute, 3*time.Minute, 6*time.Minute
		w.after(time.Second, func() { w.ask(departure.Replace, departure.Options{}) })
		w.after(time.Minute, func() { w.Faults = map[part]float64{awsAPI: 1} })
		w.after(w.PauseFrom, func() { w.Faults = nil })
	})
	if !w.reached["replaced"] {
		t.Error("the node was not replaced after the pause")
	}
}

func TestALongOrUnreadablePauseOnlyDelaysAReboot(t *testing.T) {
	for _, hold := range []func(*world){
		func(w *world) { w.PauseFrom, w.PauseUntil = time.Minute, 20*time.Minute },
		func(w *world) { w.Faults = map[part]float64{leases: 1} },
	} {
		w := scenario(t, func(w *world) {
			w.Linger = 2 * time.Minute
			w.after(time.Second, func() { w.ask(departure.Reboot, departure.Options{RollLimit: 1}) })
			w.after(time.Minute, func() { hold(w) })
			w.after(20*time.Minute, func() { w.Faults = nil })
		})
		if w.reboots != 1 || w.rollHalted {
			t.Errorf("after %d reboots, the roll is halted: %t", w.reboots, w.rollHalted)
		}
	}
}

func TestAnAgentThatIsUpBeforeTheNodeShowsTheBootDoesNotRebootAgain(t *testing.T) {
	w := scenario(t, func(w *world) {
		// The host goes down before the step's result is stored.
		w.Slow, w.BootShownAfter = map[string]time.Duration{"patch": 10 * time.Second}, time.Minute
		w.after(time.Second, func() { w.ask(departure.Reboot, departure.Options{}) })
	})
	if w.reboots != 1 {
		t.Errorf("the host was rebooted %d times", w.reboots)
	}
}
