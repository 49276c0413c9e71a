package departure

import (
	"fmt"
	"reflect"
	"testing"
	"time"
)

// A Tuesday.
var t0 = time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC)

// scene feeds the policy as the agent does, storing and reading the state between decisions.
type scene struct {
	*testing.T
	Policy
	Facts
	State
}

func newScene(t *testing.T) *scene {
	t.Helper()
	return &scene{
		T: t,
		Policy: Policy{
			OnSpot: Retire, OnRebalance: Mark, OnMaintenance: Drain, OnASG: Retire, OnShutdown: Drain,
			MaintenanceLead: time.Hour, RebalanceTTL: time.Hour, RebalanceMinAge: 10 * time.Minute, DrainTimeout: time.Hour,
		},
		Facts: Facts{
			Now: t0, Readings: map[Source]Reading{}, NodeUID: "node-1",
			Machine: Machine{BootID: "boot-1", Booted: t0.Add(-time.Hour), Born: t0.Add(-time.Hour)},
		},
	}
}

func (s *scene) decide() {
	s.Helper()
	before := s.State.Clone()
	next, again := s.Decide(s.State, s.Facts)
	if !reflect.DeepEqual(before, s.State) || !again.After(s.Now) {
		s.Fatalf("Decide changed its argument, or asks to be called again at %s", again)
	}
	if settled, _ := s.Decide(next, s.Facts); !reflect.DeepEqual(settled, next) {
		s.Fatalf("the decision does not settle:\n%+v\n%+v", next.Record, settled.Record)
	}
	s.State = next
	if next.Record != nil {
		text, _ := Encode(next.Record)
		s.Record, _ = Decode[Record](map[string]string{"": text}, "")
		for i, n := range next.Record.Notices {
			s.Record.Notices[i].Terms = n.Terms
		}
	}
}

func (s *scene) show(notices ...Notice) {
	s.Helper()
	for _, n := range notices {
		n.ID, n.Seen = n.Kind+"-id", s.Now
		s.Readings[n.Source] = Reading{Notices: []Notice{n}}
	}
	s.decide()
}

func (s *scene) withdraw(source Source) { s.Helper(); s.Readings[source] = Reading{}; s.decide() }
func (s *scene) pass(d time.Duration)   { s.Helper(); s.Now = s.Now.Add(d); s.decide() }

func (s *scene) reboot() { s.Helper(); s.BootID, s.Booted = "boot-2", s.Now; s.decide() }

// want checks the action, and the deadline as a time after t0. Zero stands for none.
func (s *scene) want(action Action, deadline time.Duration) {
	s.Helper()
	var plan Plan
	if s.Record != nil {
		plan = s.Record.Plan
	}
	if plan.Action != action || plan.Deadline.IsZero() != (deadline == 0) || deadline != 0 && plan.Deadline.Sub(t0) != deadline {
		s.Fatalf("at %s the plan is %+v; want %s with a deadline of %s", s.Now.Sub(t0), plan, action, deadline)
	}
}

func (s *scene) wantLeaving(want bool) {
	s.Helper()
	if s.Record.IsLeaving() != want {
		s.Fatalf("leaving is %t: %+v", !want, s.Record)
	}
}

const minute = time.Minute

func notice(source Source, impact Impact) Notice {
	return Notice{Source: source, Kind: fmt.Sprint("kind-", impact), Terms: Terms{Impact: impact}}
}

func spot(impact Impact, in time.Duration) Notice {
	n := notice(Spot, impact)
	if n.At = t0.Add(in); impact != Suspends {
		n.Warning = 2 * minute
	}
	return n
}

func event(impact Impact, in time.Duration) Notice {
	n := notice(Maintenance, impact)
	n.At = t0.Add(in)
	return n
}

func found(n Notice) Notice       { n.Found = true; return n }
func target(impact Impact) Notice { return notice(ASG, impact) }

func request(action Action, within time.Duration) Notice {
	return Notice{Source: Requested, Kind: action.String(), Within: Duration(within)}
}

func shutdown(kind string, limit time.Duration) Notice {
	return Notice{Source: Shutdown, Kind: kind, Within: Duration(limit)}
}

var (
	rebalance = Notice{Source: Rebalance, At: t0}
	expiry    = Notice{Source: Expiry, At: t0}
)

func TestFirstDecision(t *testing.T) {
	hook := func(s *scene) { s.ASGHook = "hook" }
	rotate := func(s *scene) { s.OnExpiry, s.OnRebalance = Replace, Replace }
	controlPlane := func(s *scene) { s.ControlPlane = true; rotate(s) }
	karpenter := func(s *scene) { s.Karpenter, s.OnExpiry = true, Replace }
	for _, test := range []struct {
		name     string
		setUp    func(*scene)
		notices  []Notice
		action   Action
		deadline time.Duration
		leaving  bool
	}{
		{"nothing", nil, nil, Ignore, 0, false},
		{"spot terminate", nil, []Notice{spot(Terminates, 100*time.Second)}, Retire, 100 * time.Second, true},
		{"spot stop", nil, []Notice{spot(Stops, 2*minute)}, Drain, 2 * minute, true},
		{"spot hibernate", nil, []Notice{spot(Suspends, 2*minute)}, Cordon, 0, false},
		{"a new spot notice in the past is fresh", nil, []Notice{spot(Terminates, -time.Hour)}, Retire, 2 * minute, true},
		{"a spot notice gives no more than 2 minutes", nil, []Notice{found(spot(Terminates, time.Hour))}, Retire, 2 * minute, true},
		{"one found lately past is in force", nil, []Notice{found(spot(Terminates, -4*minute))}, Retire, -4 * minute, true},
		{"one found long past is stale", nil, []Notice{found(spot(Terminates, -6*minute))}, Ignore, 0, false},
		{"rebalance", nil, []Notice{rebalance}, Mark, 0, false},
		{"replace waits its turn", rotate, []Notice{rebalance}, Replace, 0, false},
		{"a young node is only marked", func(s *scene) { rotate(s); s.Born = t0.Add(-minute) }, []Notice{rebalance}, Mark, 0, false},
		{"maintenance in weeks", nil, []Notice{event(Stops, 14*24*time.Hour)}, Ignore, 0, false},
		{"maintenance within the lead waits for a slot", nil, []Notice{event(Stops, 50*minute)}, Drain, 50 * minute, false},
		{"a near deadline needs no slot", nil, []Notice{event(Stops, 14*minute)}, Drain, 14 * minute, true},
		{"no hook, no deadline, no slot", nil, []Notice{target(Terminates)}, Drain, 0, true},
		{"--asg-deadline", func(s *scene) { s.ASGDeadline = 5 * minute }, []Notice{target(Terminates)}, Retire, 5 * minute, true},
		{"own hook", hook, []Notice{target(Terminates)}, Retire, time.Hour, false},
		{"within the hook's limit", func(s *scene) { hook(s); s.Hook.Limit = Duration(50 * minute) }, []Notice{target(Terminates)}, Retire, 50 * minute, false},
		{"a missing hook holds nothing", func(s *scene) { hook(s); s.Hook.Missing = true }, []Notice{target(Terminates)}, Drain, 0, true},
		{"a hook that cannot be held takes no slot", func(s *scene) { hook(s); s.Hook.Failing = true }, []Notice{target(Terminates)}, Retire, time.Hour, true},
		{"warm pool", hook, []Notice{target(Stops)}, Drain, time.Hour, false},
		{"standby", hook, []Notice{target(SetsAside)}, Drain, 0, true},
		{"shutdown", nil, []Notice{shutdown("", minute)}, Drain, minute, true},
		{"a long shutdown waits for no slot", nil, []Notice{shutdown("", 30*minute)}, Drain, 30 * minute, true},
		{"the cloud cuts a shutdown short", func(s *scene) { s.ShutdownLimit = 3 * minute }, []Notice{shutdown("", 5*minute)}, Drain, 3 * minute, true},
		{"short shutdown", nil, []Notice{shutdown("", 5*time.Second)}, Cordon, 0, false},
		{"the kubelet's shutdown", nil, []Notice{shutdown(KubeletHandles, 3*minute)}, Cordon, 0, false},
		{"expiry", nil, []Notice{expiry}, Ignore, 0, false},
		{"retire on request", nil, []Notice{request(Retire, 10*minute)}, Retire, 10 * minute, true},
		{"the earliest deadline counts", hook, []Notice{target(Terminates), spot(Stops, 2*minute)}, Retire, 2 * minute, true},
		{"a cordon's deadline hardens no drain", nil, []Notice{request(Drain, 0), shutdown("", 5*time.Second)}, Drain, 0, false},
		{"a machine that returns is not retired by choice", nil, []Notice{request(Retire, time.Hour), event(Stops, 30*minute)}, Drain, 30 * minute, false},
		{"a node drained on request is not rotated", rotate, []Notice{request(Drain, 0), expiry}, Drain, 0, false},
		{"control plane: nothing voluntary", controlPlane, []Notice{expiry, rebalance, request(Drain, 0)}, Ignore, 0, false},
		{"control plane: no retiring", controlPlane, []Notice{spot(Terminates, 2*minute)}, Drain, 2 * minute, true},
		{"control plane allowed", func(s *scene) { controlPlane(s); s.AllowControlPlane = true }, []Notice{expiry}, Replace, 0, false},
		{"Karpenter: no retiring", karpenter, []Notice{spot(Terminates, 2*minute)}, Drain, 2 * minute, true},
		{"Karpenter: no rebalance by default", karpenter, []Notice{rebalance}, Ignore, 0, false},
		{"Karpenter: no replacing", karpenter, []Notice{expiry}, Mark, 0, false},
		{"an unreadable record stops a rotation", func(s *scene) { rotate(s); s.Unreadable = true }, []Notice{expiry}, Ignore, 0, false},
		{"but no hard deadline", func(s *scene) { s.Unreadable = true }, []Notice{spot(Terminates, 2*minute)}, Retire, 2 * minute, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t)
			if test.setUp != nil {
				test.setUp(s)
			}
			s.show(test.notices...)
			s.want(test.action, test.deadline)
			s.wantLeaving(test.leaving)
		})
	}
}

func TestSpotNoticeStaysUntilTheMachineOutlivesIt(t *testing.T) {
	s := newScene(t)
	s.show(spot(Terminates, 2*minute))
	s.withdraw(Spot)
	s.pass(7*minute - time.Second)
	s.want(Retire, 2*minute)
	s.pass(time.Second)
	s.want(Ignore, 0)
	s.show(spot(Terminates, 2*minute))
	s.want(Ignore, 0)
}

func TestNewBootEndsWhatExpectedIt(t *testing.T) {
	for _, n := range []Notice{spot(Stops, 2*minute), spot(Suspends, 0), shutdown("", minute)} {
		s := newScene(t)
		s.show(n)
		clear(s.Readings)
		s.reboot()
		s.want(Ignore, 0)
	}
}

func TestOnlyAWholeAnswerWithdrawsANotice(t *testing.T) {
	s := newScene(t)
	s.show(event(Stops, 10*minute))
	clear(s.Readings)
	s.pass(minute)
	s.Readings[Maintenance] = Reading{Partial: true}
	s.pass(minute)
	s.want(Drain, 10*minute)
	s.withdraw(Maintenance)
	s.want(Ignore, 0)
	if s.Past.Last.Outcome != Cancelled {
		t.Errorf("the history has %+v", s.Past.Last)
	}
}

func TestMaintenanceFollowsItsSchedule(t *testing.T) {
	s := newScene(t)
	s.show(event(Stops, 48*time.Hour))
	s.pass(47 * time.Hour)
	s.want(Drain, 48*time.Hour)
	s.show(event(Stops, 72*time.Hour))
	s.want(Ignore, 0)
	s.pass(24*time.Hour + 50*minute)
	s.reboot() // too early to be the maintenance
	s.pass(20 * minute)
	s.want(Drain, 72*time.Hour)
	s.reboot()
	s.want(Ignore, 0)
}

func TestRebalanceLapsesAndIsNotAppliedTwice(t *testing.T) {
	s := newScene(t)
	s.show(rebalance)
	s.pass(time.Hour)
	s.want(Ignore, 0)
	s.show(rebalance)
	s.want(Ignore, 0)
}

func TestTerminationIsNeverUndoneButTheKubeletComesBack(t *testing.T) {
	s := newScene(t)
	s.ASGDeadline = minute
	s.show(target(Terminates))
	s.withdraw(ASG)
	s.want(Retire, minute)
	s.pass(6 * minute)
	s.want(Drain, minute)
}

func TestGivingUpBacksOffExponentially(t *testing.T) {
	s := newScene(t)
	s.OnExpiry = Replace
	s.show(expiry)
	for _, pause := range []time.Duration{10 * minute, 20 * minute, 40 * minute} {
		s.Record.Progress.Outcome = GaveUp
		s.decide()
		s.pass(pause - time.Second)
		s.want(Ignore, 0)
		s.pass(time.Second)
		s.want(Replace, 0)
	}
}

func TestRequestIsUsedOnce(t *testing.T) {
	s := newScene(t)
	s.show(request(Drain, 0))
	s.Record.Progress.Outcome, s.Record.Progress.Reason = GaveUp, "a budget"
	s.decide()
	s.pass(48 * time.Hour)
	s.want(Ignore, 0)
	if last := s.Past.Last; last.Request != "drain-id" || last.Outcome != GaveUp || last.Reason != "a budget" {
		t.Errorf("the history has %+v", last)
	}
}

func TestWindowHoldsAStartButCutsNoDrainShort(t *testing.T) {
	s := newScene(t)
	s.OnExpiry = Replace
	if err := s.Window.Set("Tue 11-12"); err != nil {
		t.Fatal(err)
	}
	s.show(expiry)
	if !s.Record.WindowClosed || s.Record.Progress.Waiting != ForWindow {
		t.Fatalf("before the window: %+v", s.Record)
	}
	s.pass(time.Hour)
	s.Record.Progress.Leave(s.Now)
	s.pass(2 * time.Hour)
	if s.Record.WindowClosed || !s.Record.IsLeaving() {
		t.Fatalf("after the window: %+v", s.Record)
	}
}

func TestRotationDoesNotInheritAnUrgentDrain(t *testing.T) {
	s := newScene(t)
	s.OnExpiry = Replace
	s.show(expiry, spot(Stops, 2*minute))
	s.wantLeaving(true)
	s.reboot()
	s.want(Replace, 0)
	s.wantLeaving(false)
}

func TestRecordStaysUntilAllIsUndone(t *testing.T) {
	s := newScene(t)
	s.show(target(SetsAside))
	s.Record.ToUndo.Targets = []Target{{ID: "i-1"}}
	s.withdraw(ASG)
	if s.Record == nil || s.Record.Action != Ignore {
		t.Fatalf("with a target owed: %+v", s.Record)
	}
	s.Record.ToUndo.Targets = nil
	if s.decide(); s.Record != nil {
		t.Fatalf("with nothing owed: %+v", s.Record)
	}
}

func TestShutdownDoesNotUndoARetirementThatIsDone(t *testing.T) {
	s := newScene(t)
	s.show(request(Retire, 10*minute))
	s.Record.ToUndo.Kubelet = true
	s.show(shutdown("", minute))
	s.want(Retire, minute)
}

func TestEveryBootsShutdownCounts(t *testing.T) {
	s := newScene(t)
	s.show(shutdown("", minute))
	clear(s.Readings)
	s.reboot()
	s.show(shutdown("", minute))
	s.want(Drain, minute)
}

func TestPassedDeadlineGivesWayToANewOne(t *testing.T) {
	s := newScene(t)
	s.show(request(Drain, 10*minute))
	s.pass(3 * time.Hour)
	s.show(spot(Terminates, 3*time.Hour+2*minute))
	s.want(Retire, 3*time.Hour+2*minute)
}

func TestEachTargetStateHasItsTurnAtTheHook(t *testing.T) {
	s := newScene(t)
	s.ASGHook, s.DrainTimeout = "hook", minute
	s.show(Notice{Source: ASG, Kind: "another state", Terms: Terms{Impact: Stops}})
	s.Record.Progress.Finished, s.Record.Progress.Steps = t0, map[Step]StepResult{StepHook: {State: Done}}
	s.show(target(Stops))
	if p := s.Record.Progress; !p.Finished.IsZero() || p.Changes&NewTargetState == 0 {
		t.Errorf("the progress is %+v", p)
	}
}

func TestNewAgentInventsNoDeadlineBeforeTheCloudAnswers(t *testing.T) {
	s := newScene(t)
	s.ASGHook, s.Hook.Missing = "hook", true
	s.show(target(Terminates))
	s.Hook = Hook{}
	s.pass(2 * time.Hour)
	s.want(Drain, 0)
}

func TestWaitingDrainKeepsAnotherNoticesCordon(t *testing.T) {
	s := newScene(t)
	s.OnExpiry = Replace
	s.show(expiry, spot(Suspends, 0))
	if s.wantLeaving(false); !s.Record.Cordon {
		t.Errorf("the plan is %+v", s.Record.Plan)
	}
}

func TestANewerReleasesSourceLastsUntilItsDeadline(t *testing.T) {
	s := newScene(t)
	s.Record = &Record{
		Plan: Plan{Action: Retire, Cause: "tomorrow", Deadline: t0.Add(10 * minute), Since: t0}, NodeUID: s.NodeUID,
		Notices: []Notice{{Source: "tomorrow", ID: "1", Seen: t0}}, Progress: Progress{Leaving: t0},
	}
	s.pass(15*minute - time.Second)
	s.want(Retire, 10*minute)
	s.wantLeaving(true)
	s.pass(time.Second)
	s.want(Ignore, 0)
}

func TestRequestsDeadlineIsSpentOnceItsDrainHasFinished(t *testing.T) {
	s := newScene(t)
	s.show(request(Drain, minute))
	s.pass(2 * minute)
	s.want(Drain, minute)
	s.Record.Progress.Finished = s.Now
	s.pass(time.Second)
	s.want(Drain, 0)
	s.show(target(SetsAside)) // which opens the drain again
	s.want(Drain, 0)
	s.show(request(Drain, time.Hour))
	s.want(Drain, time.Hour)
}
