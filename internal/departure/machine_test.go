package departure

import (
	"testing"
	"time"
)

func TestARecordWithItsMachineOpensWhole(t *testing.T) {
	opensWhole[Record](t, "testdata/v1/record-instance.json")
}

func TestANewMachineInheritsNoDeparture(t *testing.T) {
	s := newScene(t)
	s.InstanceID = "old"
	s.show(spot(Terminates, minute), request(Drain, 0))
	s.want(Retire, minute)

	// The new agent finds the request on the Node before it has read the metadata.
	delete(s.Readings, Spot)
	s.InstanceID = ""
	s.reboot()
	s.want(Retire, minute)
	s.InstanceID = "new"
	s.decide()
	s.want(Ignore, 0)

	s.show(spot(Terminates, minute))
	s.want(Retire, minute)
}

func TestNoticesOfOtherClouds(t *testing.T) {
	t.Run("a pause drains nothing", func(t *testing.T) {
		s := newScene(t)
		s.show(event(Suspends, minute))
		s.want(Ignore, 0)
	})
	t.Run("maintenance with no time counts from first sight, and ends with the boot", func(t *testing.T) {
		s := newScene(t)
		n := notice(Maintenance, Stops)
		n.Warning = time.Hour
		s.show(n)
		s.pass(minute)
		s.want(Drain, time.Hour)
		s.reboot()
		s.want(Ignore, 0)
	})
	t.Run("a termination with a time can be called off", func(t *testing.T) {
		s := newScene(t)
		n := target(Terminates)
		n.At = t0.Add(5 * minute)
		s.show(n)
		s.want(Retire, 5*minute)
		s.wantLeaving(true)
		s.withdraw(ASG)
		s.want(Ignore, 0)
	})
	t.Run("a spot notice may be longer than usual", func(t *testing.T) {
		for named, want := range map[time.Duration]time.Duration{4 * minute: 4 * minute, time.Hour: 2 * minute} {
			s, n := newScene(t), spot(Terminates, named)
			n.LongestWarning = 5 * minute
			s.show(n)
			s.want(Retire, want)
		}
	})
	t.Run("the kubelet's graceful shutdown takes over only if it begins at once", func(t *testing.T) {
		s, n := newScene(t), spot(Stops, minute)
		s.KubeletStopsPods = true
		s.show(n)
		s.want(Drain, minute)
		n.ShutsDown = true
		s.show(n)
		s.want(Cordon, 0)
	})
}
