package fleet

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (a *api) agent(t *testing.T, node, limit string) *Slots {
	t.Helper()
	config := Config{Leases: leaseClient{api: a}, Nodes: nodeClient{api: a}, Node: node, Recovery: workloads{a}}
	must(t, config.Limit.Set(limit))
	s := New(config)
	t.Cleanup(func() {
		s.Close()
		time.Sleep(time.Minute) // for requests in flight
	})
	return s
}

// startWaiters starts waiters, and counts those that hold a slot.
func (a *api) startWaiters(t *testing.T, size int, limit string) (holding *atomic.Int32, first *Slots) {
	t.Helper()
	holding = new(atomic.Int32)
	for i := size; i > 0; i-- {
		s := a.agent(t, "waiter-"+strconv.Itoa(i), limit)
		go func() {
			if s.Acquire(t.Context(), Claim{}) == nil {
				holding.Add(1)
			}
		}()
		first = s
	}
	return holding, first
}

func expectAfter(t *testing.T, d time.Duration, holding *atomic.Int32, want int32, when string) {
	t.Helper()
	time.Sleep(d)
	if got := holding.Load(); got != want {
		t.Fatalf("%s: %d waiters hold a slot, want %d", when, got, want)
	}
}

func TestLimit(t *testing.T) {
	for _, c := range []struct {
		text        string
		nodes, want int
	}{{"3", 1, 3}, {"10%", 0, 1}, {"10%", 29, 2}, {"100%", 7, 7}} {
		var l Limit
		must(t, l.Set(c.text))
		if l.Of(c.nodes) != c.want || l.String() != c.text {
			t.Errorf("%+v: %s gives %d", c, l, l.Of(c.nodes))
		}
	}
	if l := (Limit{}); l.String() != "10%" || l.Of(50) != 5 {
		t.Errorf("the zero value is %s", l)
	}
	for _, text := range []string{"", "0", "0%", "-1", "101%", "1.5", "%", "ten", "99999999999999999999"} {
		if err := new(Limit).Set(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestEveryoneGetsATurnWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(40)
		var agents sync.WaitGroup
		for i := range 40 {
			s := a.agent(t, strconv.Itoa(i), "10%")
			agents.Go(func() {
				err := s.Acquire(t.Context(), Claim{})
				time.Sleep(5 * time.Minute)
				if err = errors.Join(err, s.Release(t.Context())); err != nil {
					t.Error(err)
				}
			})
		}
		start := time.Now()
		agents.Wait()
		time.Sleep(time.Second) // a renewal that was sent as its slot was released is still on its way
		synctest.Wait()
		if took := time.Since(start); a.mostSlots != 4 || len(a.leases) != 0 || took < 50*time.Minute {
			t.Errorf("at most %d slots, %d left, in %s", a.mostSlots, len(a.leases), took)
		}
		before := a.requests
		time.Sleep(time.Hour)
		if a.requests != before {
			t.Errorf("%d requests while idle", a.requests-before)
		}
	})
}

func TestAShrunkenLimitCountsEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(20)
		high := newLease(slotName(9), roleSlot)
		claim(high, "early")
		a.store(high)
		must(t, a.agent(t, "early", "10").Resume(t.Context()))
		holding, _ := a.startWaiters(t, 20, "3")
		expectAfter(t, 10*time.Minute, holding, 2, "with slot 9 held")
	})
}

func TestASlotSurvivesARestartButNotADeath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(3)
		s := a.agent(t, "holder", "1")
		must(t, s.Resume(t.Context()))
		if len(a.leases) > 0 {
			t.Fatal("Resume took a slot")
		}
		must(t, s.Acquire(t.Context(), Claim{}))
		holding, _ := a.startWaiters(t, 2, "1")
		acquire := func(s *Slots, ctx context.Context) error { return s.Acquire(ctx, Claim{}) }
		for _, resume := range []func(*Slots, context.Context) error{(*Slots).Resume, acquire} {
			s.Close()
			time.Sleep(time.Minute)
			s = a.agent(t, "holder", "1")
			must(t, resume(s, t.Context()))
			expectAfter(t, time.Hour, holding, 0, "after a restart")
		}
		s.Close()
		expectAfter(t, leaseDuration-renewEvery-time.Second, holding, 0, "before it expires")
		expectAfter(t, 2*renewEvery, holding, 1, "after it expires")
		must(t, s.Release(t.Context()))
		expectAfter(t, time.Hour, holding, 1, "after the old holder's Release")
	})
}

func TestExpiryTrustsNoOtherClock(t *testing.T) {
	for _, skew := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			a := newAPI(3)
			slot := newLease(slotName(0), roleSlot)
			claim(slot, "dead")
			slot.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(skew)))
			a.store(slot)
			holding, _ := a.startWaiters(t, 1, "1")
			expectAfter(t, leaseDuration-time.Second, holding, 0, "early")
			expectAfter(t, 10*time.Second, holding, 1, "late")
		})
	}
}

func TestOneNewReadyNodeFreesOneSlot(t *testing.T) {
	for _, skew := range []time.Duration{0, -30 * time.Minute, 30 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			a := newAPI(120)
			a.skew = skew
			makeOldNodeReady := a.addNode(false)
			time.Sleep(time.Minute)
			for _, name := range []string{"a", "b"} {
				s := a.agent(t, name, "2")
				must(t, errors.Join(s.Acquire(t.Context(), Claim{}), s.HandOver(t.Context(), Successor{}), s.HandOver(t.Context(), Successor{})))
				if err := s.Release(t.Context()); !errors.Is(err, ErrHandedOver) {
					t.Errorf("Release gives %v", err)
				}
			}
			holding, waiter := a.startWaiters(t, 10, "2")
			makeOldNodeReady()
			a.addNode(true) // in the second of the hand-overs, so too soon to be a replacement
			time.Sleep(time.Second)
			makeReady := a.addNode(false)
			expectAfter(t, time.Hour, holding, 0, "with no new node Ready")
			if wait := waiter.ReplacementWait() + skew; wait < time.Hour || wait > time.Hour+time.Minute {
				t.Errorf("ReplacementWait is %s", wait)
			}
			makeReady()
			expectAfter(t, time.Hour, holding, 1, "with one")
			a.addNode(true)
			expectAfter(t, time.Minute, holding, 2, "with two")
			if wait := waiter.ReplacementWait(); wait != 0 {
				t.Errorf("ReplacementWait is still %s", wait)
			}
		})
	}
}

func TestTakeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(3)
		s := a.agent(t, "holder", "1")
		must(t, errors.Join(s.Acquire(t.Context(), Claim{}), s.HandOver(t.Context(), Successor{}), s.UndoHandOver(t.Context())))
		holding, _ := a.startWaiters(t, 1, "1")
		time.Sleep(time.Second)
		a.addNode(true)
		expectAfter(t, time.Hour, holding, 0, "taken back")
		must(t, a.agent(t, "holder", "1").Release(t.Context()))
		expectAfter(t, 5*time.Second, holding, 1, "released by a new agent")
	})
}

func TestAnOutageIsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(3)
		a.down = true
		s := a.agent(t, "a", "1")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := s.Acquire(ctx, Claim{}); !errors.Is(err, context.DeadlineExceeded) || s.Release(t.Context()) == nil {
			t.Errorf("Acquire gives %v, or Release succeeds", err)
		}
		holding, _ := a.startWaiters(t, 1, "1")
		expectAfter(t, time.Minute, holding, 0, "during the outage")
		a.with(func() { a.down = false })
		expectAfter(t, 5*time.Second, holding, 1, "after it")
	})
}

func TestFiveThousandWaitersAreCheap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes, period = 5000, 10 * time.Minute
		a := newAPI(nodes)
		s := a.agent(t, "holder", "1")
		must(t, errors.Join(s.Acquire(t.Context(), Claim{}), s.HandOver(t.Context(), Successor{})))
		holding, _ := a.startWaiters(t, nodes, "1")
		time.Sleep(period)
		a.with(func() { a.requests, a.nodesRead = 0, 0 })
		expectAfter(t, period, holding, 0, "with no new node")
		a.with(func() {
			rate, scans := float64(a.requests)/period.Seconds(), float64(a.nodesRead)/nodes
			if t.Logf("%.1f requests a second, each Node read %.1f times", rate, scans); rate > 35 || scans > 6 {
				t.Fail()
			}
		})
	})
}

// Agents of other versions read and write the same Leases.
func TestStoredFormats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(1)
		s := a.agent(t, "a", "1")
		must(t, errors.Join(s.Acquire(t.Context(), Claim{}), s.HandOver(t.Context(), Successor{})))
		slot := a.leases["slot-0"]
		if got := slot.Annotations["nodesteward.dev/handed-over"]; got != `{"version":1,"at":"2000-01-01T01:00:00Z"}` || slot.Labels["nodesteward.dev/fleet"] != "slot" {
			t.Errorf("the slot is %+v", slot)
		}
		slot.ManagedFields, slot.UID = nil, types.UID("slot-uid")
		time.Sleep(time.Second)
		a.addNode(true)
		must(t, a.agent(t, "b", "1").Acquire(t.Context(), Claim{}))
		if got := a.leases["slot-scout"].Annotations["nodesteward.dev/replacements"]; got != `{"version":1,"slots":{"node-1":"slot-uid"}}` {
			t.Errorf("the finder Lease has %s", got)
		}
	})
}

func TestAHandOverBelongsToTheMachineNotItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(1)
		s := a.agent(t, "a", "1")
		must(t, errors.Join(s.Acquire(t.Context(), Claim{}), s.HandOver(t.Context(), Successor{})))
		for i, want := range []int{1, 0} {
			a.nodes[i].Name = "a"
			s = a.agent(t, "a", "1")
			must(t, s.Acquire(t.Context(), Claim{}))
			if err := s.Release(t.Context()); len(a.leases) != want {
				t.Errorf("%d slots are left, want %d (%v)", len(a.leases), want, err)
			}
			time.Sleep(time.Hour)
			a.addNode(true)
		}
	})
}
