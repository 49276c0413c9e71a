package dbusfake

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"golang.org/x/sys/unix"
)

// Timer is a transient timer. It runs out only through FireTimers.
type Timer struct {
	Name  string
	Armed time.Time
	// After is how long after Armed it is due.
	After time.Duration
	// Starts names the units that its service wants.
	Starts []string

	setting timerSetting
}

type timerSetting struct {
	Base         string
	Microseconds uint64
}

// Timers returns the timers that are armed.
func (b *Bus) Timers() []Timer {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.timers))
}

// FireTimers lets every timer run out now, and returns when their units have started.
func (b *Bus) FireTimers() error {
	b.mu.Lock()
	timers := b.timers
	b.timers = map[string]Timer{}
	b.mu.Unlock()
	var errs []error
	for _, timer := range timers {
		for _, name := range timer.Starts {
			errs = append(errs, b.change(name, true))
		}
	}
	return errors.Join(errs...)
}

// Reload is systemctl daemon-reload, which restarts the countdown of OnActiveSec.
func (b *Bus) Reload() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, timer := range b.timers {
		if timer.setting.Base == "OnActiveSec" {
			timer.After = time.Since(timer.Armed) + timer.value()
			b.timers[name] = timer
		}
	}
}

// SetInContainer makes systemd count OnBootSec from its own start, as it does under LXD or kind.
func (b *Bus) SetInContainer() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inContainer = true
}

// configure applies one property of the timer or of its service. The caller holds the lock.
func (b *Bus) configure(t *Timer, unit string, p sd.Property) error {
	switch {
	case p.Name == "Wants" && unit == strings.TrimSuffix(t.Name, ".timer")+".service":
		return p.Value.Store(&t.Starts)
	case p.Name != "TimersMonotonic":
		return nil
	}
	var settings []timerSetting
	if err := p.Value.Store(&settings); err != nil || len(settings) != 1 {
		return fmt.Errorf("the stand-in knows timers with one setting, not %v", p.Value)
	}
	t.setting = settings[0]
	// These are the bases of timer_enter_waiting, in systemd's src/core/timer.c.
	switch base := t.setting.Base; {
	case base == "OnActiveSec":
		t.After = t.value()
	case base == "OnBootSec" && !b.inContainer:
		t.After = t.value() - monotonic()
	case base == "OnBootSec", base == "OnStartupSec":
		t.After = b.started + t.value() - monotonic()
	default:
		return fmt.Errorf("the stand-in does not know the timer base %s", base)
	}
	return nil
}

func (t Timer) value() time.Duration { return time.Duration(t.setting.Microseconds) * time.Microsecond }

func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Linux always has this clock
	return time.Duration(now.Nano())
}
