package systemd

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

const restartTimerPrefix = "nodesteward-revive-"

// monotonicTimer is one entry of the property TimersMonotonic, a(st).
type monotonicTimer struct {
	Base         string
	Microseconds uint64
}

// ArmRestart has systemd start the kubelet after the given time, whatever becomes of the agent.
// It replaces an earlier timer, with no moment in which none is armed. A reboot clears it.
func (h *Host) ArmRestart(ctx context.Context, after time.Duration) error {
	if h.kubelet == "" {
		return nil
	}
	name := restartTimerPrefix + strings.ToLower(rand.Text()[:8])
	description := sd.PropDescription("Start " + h.kubelet + " again if this machine outlives its departure")
	timer := []sd.Property{
		description,
		property("AccuracyUSec", microseconds(time.Second)),
		property("RemainAfterElapse", false),
	}
	// A transient timer cannot set Unit=. It starts the service of its own name, which pulls the kubelet in
	// through Wants=, even on a host without /bin/true.
	service := sd.PropertyCollection{Name: name + ".service", Properties: []sd.Property{
		description,
		sd.PropWants(h.kubelet),
		sd.PropType("oneshot"),
		sd.PropExecStart([]string{"/bin/true"}, false),
		property("CollectMode", "inactive-or-failed"),
	}}
	return withManager(ctx, func(m manager) error {
		uptime, err := m.uptime(ctx)
		if err != nil {
			return err
		}
		// A daemon-reload would restart OnActiveSec, and OnBootSec has another base where systemd runs in a container.
		timer = append(timer,
			property("TimersMonotonic", []monotonicTimer{{"OnStartupSec", microseconds(uptime + max(after, time.Second))}}))
		err = m.runJob(ctx, "arm", name+".timer", func(ctx context.Context, unit, mode string, result chan<- string) (int, error) {
			return m.StartTransientUnitAux(ctx, unit, mode, timer, []sd.PropertyCollection{service}, result)
		})
		if err != nil {
			return err
		}
		return m.disarm(ctx, name+".timer")
	})
}

// uptime is how long systemd has run. A pod has no time namespace, so its CLOCK_MONOTONIC is systemd's.
func (m manager) uptime(ctx context.Context) (time.Duration, error) {
	var started int64
	text, err := m.GetManagerProperty("UserspaceTimestampMonotonic")
	if err == nil {
		_, err = fmt.Sscanf(text, "@t %d", &started) // the library gives it only as GVariant text
	}
	if err != nil {
		return 0, explain(ctx, "read when systemd started", err)
	}
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return 0, fmt.Errorf("read the monotonic clock: %w", err)
	}
	return time.Duration(now.Nano()) - time.Duration(started)*time.Microsecond, nil
}

// disarm stops every timer of ArmRestart but the one named.
func (m manager) disarm(ctx context.Context, except string) error {
	timers, err := m.ListUnitsByPatternsContext(ctx, nil, []string{restartTimerPrefix + "*.timer"})
	if err != nil {
		return explain(ctx, "list the restart timers", err)
	}
	for _, timer := range timers {
		if timer.Name == except {
			continue
		}
		if err := m.runJob(ctx, "stop", timer.Name, m.StopUnitContext); err != nil && errorName(err) != noSuchUnit {
			return err
		}
	}
	return nil
}

func property[T any](name string, value T) sd.Property {
	return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

func microseconds(d time.Duration) uint64 { return uint64(max(d.Microseconds(), 0)) }
