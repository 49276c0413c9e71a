package departure

import (
	"reflect"
	"strconv"
	"testing"
	"time"
)

func sentinel(written time.Time) Notice {
	return Notice{Source: Sentinel, Kind: written.String(), At: written}
}

// orderReboot does what the steps do, up to the call to logind.
func (s *scene) orderReboot() {
	s.Helper()
	s.want(Reboot, 0)
	s.Record.Progress.Leave(s.Now)
	s.Record.Progress.Rebooting, s.Record.Progress.Outcome = s.BootID, Drained
	s.decide()
}

func TestARebootLastsUntilTheNodeIsReadyOnANewBoot(t *testing.T) {
	for _, n := range []Notice{sentinel(t0), {Source: Requested, Kind: "reboot"}} {
		s := newScene(t)
		s.show(n)
		s.orderReboot()
		s.withdraw(n.Source)
		s.show(Notice{Source: Shutdown, Within: Duration(minute)})
		s.want(Reboot, 0)

		s.pass(minute)
		delete(s.Readings, Shutdown) // the new boot has a new agent
		s.reboot()
		if s.wantLeaving(true); !s.Record.Rebooted {
			t.Errorf("%s: the plan is %+v", n, s.Record.Plan)
		}
		s.Ready = true
		if s.decide(); s.Record != nil || s.Past.Last.Outcome != Drained {
			t.Errorf("%s: the record is %+v, and the history %+v", n, s.Record, s.Past)
		}
	}
}

func TestAShutdownOfTheNewBootIsNotTheRebootThatWasAskedFor(t *testing.T) {
	s := newScene(t)
	s.show(sentinel(t0))
	s.orderReboot()
	s.withdraw(Sentinel)
	s.pass(minute)
	s.reboot()
	s.show(Notice{Source: Shutdown, Within: Duration(minute)})
	s.Ready = true
	s.want(Drain, 2*minute)
}

func TestARequestThatABootHasFulfilledStaysFulfilled(t *testing.T) {
	s := newScene(t)
	s.Ready = true
	s.show(Notice{Source: Requested, Kind: "reboot", BootID: "boot-0"}) // no agent ran on that boot
	s.want(Ignore, 0)
	s.Ready = false
	s.pass(time.Hour)
	s.want(Ignore, 0)
}

func TestASentinelFileCausesNoLoop(t *testing.T) {
	s := newScene(t)
	s.Ready = true
	s.show(sentinel(s.Booted.Add(-minute)))
	s.want(Ignore, 0)
	s.show(sentinel(s.Booted.Add(minute))) // an update on the first boot
	s.orderReboot()
	s.pass(minute)
	s.reboot()
	s.want(Ignore, 0)

	s.pass(minute)
	s.show(sentinel(s.Now)) // a start-up script
	s.pass(time.Hour)
	s.want(Ignore, 0)
	s.show(sentinel(s.Now)) // the next update
	s.want(Reboot, 0)
}

func TestARebootGivesWayToOtherNotices(t *testing.T) {
	s := newScene(t)
	s.OnExpiry, s.OnSpot = Replace, Drain
	s.show(sentinel(t0), Notice{Source: Expiry, At: t0})
	s.want(Replace, 0)
	s.show(Notice{Source: Requested, Kind: "reboot"})
	s.want(Reboot, 0)
	s.show(spot(Terminates, minute))
	s.want(Drain, minute)
}

func TestASentinelKeepsToTheWindow(t *testing.T) {
	s := newScene(t)
	if err := s.Window.Set("Sat"); err != nil {
		t.Fatal(err)
	}
	if s.show(sentinel(t0)); s.Record.Progress.Waiting != ForWindow {
		t.Errorf("the record is %+v", s.Record)
	}
}

func TestKarpentersNodesAreRebootedButNotReplaced(t *testing.T) {
	s := newScene(t)
	s.Karpenter = true
	if s.show(Notice{Source: Requested, Kind: "replace"}); s.Past.Last.Outcome != Refused {
		t.Errorf("the history is %+v", s.Past)
	}
	s.show(Notice{Source: Requested, Kind: "reboot"})
	s.want(Reboot, 0)
}

func TestAFailedRequestIsNeverForgottenWhileItIsOnTheNode(t *testing.T) {
	var h Past
	h.spend(Notice{Source: Requested, ID: "roll"})
	for i := range 2 * maxSpent {
		h.spend(Notice{Source: Rebalance, ID: strconv.Itoa(i)})
	}
	if !h.HasEnded("roll") || len(h.Spent) != maxSpent {
		t.Errorf("it remembers %v", h.Spent)
	}
}

func TestADrainedNodeWaitsItsTurnToBeReplaced(t *testing.T) {
	s := newScene(t)
	s.show(Notice{Source: Requested, Kind: "drain"})
	s.Record.Progress.Leave(s.Now)
	s.Record.Progress.Workloads = []Workload{{Kind: "StatefulSet", Name: "db", Ready: 3}}
	evicted := s.Record.Progress.Carried()
	s.show(Notice{Source: Requested, Kind: "replace"})
	s.pass(minute)
	s.want(Replace, 0)
	if got := s.Record.Progress.Carried(); !reflect.DeepEqual(got, evicted) {
		t.Errorf("it will wait for %+v, and not for what the first drain has evicted", got)
	}
	if s.wantLeaving(false); !s.Record.Cordon {
		t.Error("it takes pods again while it waits")
	}
}
