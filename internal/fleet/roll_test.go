package fleet

import (
	"errors"
	"reflect"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// startClaims starts waiters that all look in the same instant, and counts those that get a slot and those that are halted.
func (a *api) startClaims(t *testing.T, size int, claim Claim) (holding, halted *atomic.Int32) {
	t.Helper()
	holding, halted = new(atomic.Int32), new(atomic.Int32)
	for i := range size {
		s := a.agent(t, claim.Roll+strconv.Itoa(i), "50")
		go func() {
			if err := s.Acquire(t.Context(), claim); err == nil {
				holding.Add(1)
			} else if errors.As(err, new(Halted)) {
				halted.Add(1)
			}
		}()
	}
	return holding, halted
}

func TestARollKeepsItsOwnLimitUntilItIsHalted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(60)
		holding, halted := a.startClaims(t, 30, Claim{Roll: "a", RollLimit: 2})
		other, _ := a.startClaims(t, 5, Claim{Roll: "b", RollLimit: 3})
		expectAfter(t, 5*time.Minute, holding, 2, "in the first roll")
		must(t, a.agent(t, "failed", "50").Halt(t.Context(), "a", Group{}, departure.Failure{}))
		expectAfter(t, time.Minute, halted, 28, "or is halted")
		expectAfter(t, 0, other, 3, "in the second roll")
	})
}

func TestAPauseHoldsOnlyPausableDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(10)
		must(t, SetPause(t.Context(), leaseClient{api: a}, Pause{Until: time.Now().Add(time.Hour)}))
		voluntary, _ := a.startClaims(t, 2, Claim{Pausable: true})
		terminating, _ := a.startWaiters(t, 2, "50")
		expectAfter(t, 59*time.Minute, voluntary, 0, "during the pause")
		expectAfter(t, 0, terminating, 2, "that must leave")
		expectAfter(t, 2*time.Minute, voluntary, 2, "after the pause")
	})
}

// handOver leaves the only slot to the successor of a node, which is the API's first.
func (a *api) handOver(t *testing.T, claim Claim, to Successor) {
	t.Helper()
	a.nodes[0].Name = "away"
	s := a.agent(t, "away", "1")
	must(t, errors.Join(s.Acquire(t.Context(), claim), s.HandOver(t.Context(), to)))
	time.Sleep(time.Minute)
}

func TestARebootingNodeKeepsItsSlotUntilItIsGoneAndReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(3)
		a.handOver(t, Claim{}, Successor{Reboot: true})
		holding, _ := a.startWaiters(t, 2, "1")
		a.addNode(true)
		expectAfter(t, time.Hour, holding, 0, "beside a new node")
		a.with(func() { a.nodes = a.nodes[1:] })
		expectAfter(t, time.Minute, holding, 1, "once the Node is gone")
	})
}

func TestARollIsHaltedForANodeThatCannotSaySo(t *testing.T) {
	claim := Claim{Roll: "a", RollLimit: 1}
	for name, fail := range map[string]func(*testing.T, *api){
		"lost in a reboot": func(t *testing.T, a *api) {
			a.handOver(t, claim, Successor{Reboot: true})
			a.with(func() { a.nodes = a.nodes[1:] })
			a.addNode(true)
		},
		"not replaced": func(t *testing.T, a *api) {
			a.handOver(t, claim, Successor{Timeout: departure.Duration(3 * time.Minute)})
		},
		"with a dead agent": func(t *testing.T, a *api) {
			a.nodes[0].Name = "dead"
			s := a.agent(t, "dead", "1")
			must(t, s.Acquire(t.Context(), claim))
			s.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newAPI(3)
				fail(t, a)
				_, halted := a.startClaims(t, 3, claim)
				expectAfter(t, 5*time.Minute, halted, 3, "or is halted")
				later, _ := a.startWaiters(t, 1, "1")
				expectAfter(t, time.Minute, later, 1, "after the roll")
			})
		})
	}
}

// A spot interruption or an autoscaler takes the machine, and with it the agent that renewed the slot.
func TestARollGoesOnWhenALeavingNodeIsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, claim := newAPI(3), Claim{Roll: "a", RollLimit: 1}
		a.nodes[0].Name = "reclaimed"
		s := a.agent(t, "reclaimed", "1")
		must(t, s.Acquire(t.Context(), claim))
		holding, halted := a.startClaims(t, 3, claim)
		s.Close()
		a.with(func() { a.nodes = a.nodes[1:] })
		expectAfter(t, 5*time.Minute, holding, 1, "once the slot has expired")
		expectAfter(t, 0, halted, 0, "or is halted")
	})
}

func TestAnOutageOfTheAPIServerExpiresNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, claim := newAPI(3), Claim{Roll: "a", RollLimit: 1}
		a.nodes[0].Name = "leaving"
		s := a.agent(t, "leaving", "50")
		must(t, s.Acquire(t.Context(), claim))
		holding, halted := a.startClaims(t, 3, claim)
		time.Sleep(time.Minute + 5*time.Second)
		a.with(func() { a.down = true })
		time.Sleep(3 * time.Minute)
		a.with(func() { a.down = false })
		expectAfter(t, time.Hour, holding, 0, "after the outage")
		expectAfter(t, 0, halted, 0, "or is halted")
		s.Close()
		expectAfter(t, 2*time.Minute, halted, 3, "or is halted once the holder has died")
	})
}

func TestALongPauseHaltsNoRoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, claim := newAPI(3), Claim{Pausable: true, Roll: "a", RollLimit: 1}
		a.handOver(t, claim, Successor{Timeout: departure.Duration(30 * time.Minute)})
		holding, halted := a.startClaims(t, 5, claim)
		time.Sleep(time.Minute)
		must(t, SetPause(t.Context(), leaseClient{api: a}, Pause{Until: time.Now().Add(2 * time.Hour)}))
		time.Sleep(time.Minute)
		a.addNode(true)
		expectAfter(t, 3*time.Hour, holding, 1, "after the pause")
		expectAfter(t, 0, halted, 0, "or is halted")
	})
}

// These samples are format version 1, and are never edited.
func TestStoredPauseAndSuccessorOpen(t *testing.T) {
	at := time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
	pause := pauseOf(annotated("nodesteward.dev/pause", `{"version":1,"reason":"incident","since":"2026-01-05T09:00:00Z","until":"2026-01-05T11:00:00Z"}`), at)
	if pause == nil || *pause != (Pause{Reason: "incident", Since: at, Until: at.Add(2 * time.Hour)}) {
		t.Errorf("the pause is %+v", pause)
	}
	if pauseOf(annotated("nodesteward.dev/pause", "until lunch"), at) == nil {
		t.Error("an unreadable pause is not in force")
	}
	slot := annotated("nodesteward.dev/handed-over", `{"version":1,"at":"2026-01-05T09:00:00Z","groupLabel":"pool","group":"web","reboot":true}`)
	if got := successorOf(slot); !reflect.DeepEqual(got, Successor{Group: Group{"pool", "web"}, Reboot: true}) || !handedOverAt(slot).Equal(at) {
		t.Errorf("the successor is %+v", got)
	}
	slot = annotated("nodesteward.dev/handed-over", `{"version":1,"at":"2026-01-05T09:00:00Z","timeout":"30m0s"}`)
	if got := successorOf(slot); !reflect.DeepEqual(got, Successor{Timeout: departure.Duration(30 * time.Minute)}) {
		t.Errorf("the successor is %+v", got)
	}
}
