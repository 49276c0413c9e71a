package departure

import (
	"testing"
	"time"
)

// hookScene has a termination that has waited 10 minutes for its slot.
func hookScene(t *testing.T) *scene {
	s := newScene(t)
	s.ASGHook, s.Hook = "hook", Hook{Limit: Duration(500 * minute), Timeout: Duration(5 * minute)}
	s.show(target(Stops))
	s.pass(10 * minute)
	s.want(Drain, time.Hour)
	s.wantLeaving(false)
	return s
}

func (s *scene) expireHookIn(d time.Duration) {
	s.Helper()
	s.Record.Hook.Expiry = HookExpiry{At: s.Now.Add(d), Since: s.Now}
	s.decide()
}

func TestAHookThatExpiresBringsTheDeadlineForward(t *testing.T) {
	s := hookScene(t)
	s.expireHookIn(4 * minute)
	s.want(Drain, 14*minute)
	if s.wantLeaving(true); !s.Record.Since.Equal(s.Now) {
		t.Errorf("the pods share the time since %v", s.Record.Since)
	}

	// A new agent, before the cloud has answered it, and with a clock that was set back.
	s.Hook = Hook{}
	s.pass(-5 * minute)
	s.want(Drain, 14*minute)

	s.Record.Hook.Expiry = HookExpiry{}
	s.decide()
	s.want(Drain, time.Hour)
	s.wantLeaving(true)
}

func TestAHookThatExpiresPutsNoDeadlineBack(t *testing.T) {
	s := hookScene(t)
	s.expireHookIn(2 * time.Hour)
	s.want(Drain, time.Hour)
	s.wantLeaving(false)
}

func TestAnExpiryDoesNotCarryOverToTheNextTargetState(t *testing.T) {
	s := hookScene(t)
	s.expireHookIn(0)
	s.pass(10 * minute)
	s.show(target(Terminates))
	s.want(Retire, 80*minute)
}

func TestANodeThatItsGroupDeregistersWaitsForNoSlot(t *testing.T) {
	s := hookScene(t)
	s.Hook.Deregisters = true
	s.decide()
	s.want(Drain, time.Hour)
	s.wantLeaving(true)
}

func TestAManagedNodeGroupKeepsItsMachineForAWhile(t *testing.T) {
	s := newScene(t)
	s.ManagedGroup = true
	s.show(target(Terminates))
	s.pass(minute)
	if r := s.Record; !r.StaysUntil.Equal(t0.Add(5*minute)) || !r.Deadline.IsZero() {
		t.Errorf("the plan is %+v", r.Plan)
	}
	s.show(spot(Terminates, 2*minute))
	if r := s.Record; !r.StaysUntil.IsZero() {
		t.Errorf("with a spot notice, the plan is %+v", r.Plan)
	}
}
