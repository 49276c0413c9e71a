package systemd_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/systemd"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

const kubelet = "kubelet.service"

func startBus(t *testing.T) *dbusfake.Bus {
	t.Helper()
	bus := dbusfake.ForTest(t)
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.Address)
	return bus
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, permanent bool, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, retry.ErrPermanent) != permanent {
		t.Fatalf("got %v, want an error with permanent = %v", err, permanent)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func TestProbeNamesTheRemedy(t *testing.T) {
	bus := startBus(t)
	must(t, systemd.New(kubelet, "").Probe(t.Context()))
	wantError(t, systemd.New("kublet.service", "flush.service").Probe(t.Context()), true,
		"kublet.service is not-found", "k3s-agent.service", "rke2-agent.service", "flush.service", "--before-stop-unit")
	if calls := bus.Calls(); len(calls) > 0 {
		t.Errorf("a probe changed something: %v", calls)
	}

	missing := "unix:path=" + filepath.Join(t.TempDir(), "none")
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", missing)
	wantError(t, systemd.New(kubelet, "").Probe(t.Context()), false, missing, "/run/dbus")
	must(t, systemd.New("", "").Probe(t.Context()))
}

func TestStopIsConfirmed(t *testing.T) {
	bus := startBus(t)
	host := systemd.New(kubelet, "")
	for _, state := range []string{"inactive", "failed"} {
		bus.AddUnit(kubelet, dbusfake.Unit{Active: true, StoppedAs: state})
		must(t, host.StopKubelet(t.Context()))
		if bus.Active(kubelet) {
			t.Error("the kubelet still runs")
		}
	}

	bus.AddUnit(kubelet, dbusfake.Unit{Active: true, StoppedAs: "activating"})
	wantError(t, host.StopKubelet(t.Context()), false, "activating")
	bus.AddUnit(kubelet, dbusfake.Unit{Active: true, OnStop: func() error { return errors.New("no") }})
	wantError(t, host.StopKubelet(t.Context()), false, `"failed"`)
	wantError(t, systemd.New("other.service", "").StopKubelet(t.Context()), true, "not-found")
	wantError(t, systemd.New("", "").StopKubelet(t.Context()), true)
	bus.Deny("StopUnit")
	wantError(t, host.StopKubelet(t.Context()), true, "super_t")
}

func TestTimerStartsTheKubeletWithoutTheAgent(t *testing.T) {
	bus := startBus(t)
	must(t, systemd.New(kubelet, "").ArmRestart(t.Context(), time.Hour))
	host := systemd.New(kubelet, "")
	must(t, host.ArmRestart(t.Context(), 7*time.Minute))
	if timers := bus.Timers(); len(timers) != 1 || timers[0].After > 7*time.Minute {
		t.Fatalf("timers are %+v, want the second alone", timers)
	}
	if calls := bus.Calls(); calls[1].Method != "StartTransientUnit" || calls[2].Method != "StopUnit" {
		t.Errorf("the old timer went before the new one came: %v", calls)
	}
	must(t, host.StopKubelet(t.Context()))
	must(t, bus.FireTimers())
	if !bus.Active(kubelet) {
		t.Error("the timer did not start the kubelet")
	}
}

func TestTimerKeepsItsTimeOverAReload(t *testing.T) {
	for _, machine := range []string{"host", "container"} {
		t.Run(machine, func(t *testing.T) {
			bus := startBus(t)
			if machine == "container" {
				bus.SetInContainer()
			}
			// The slack is for rounding, and for the stand-in's reading of two clocks.
			const after, slack = time.Hour, time.Second
			earliest := time.Now().Add(after - slack)
			must(t, systemd.New(kubelet, "").ArmRestart(t.Context(), after))
			latest := time.Now().Add(after + slack)

			timer := bus.Timers()[0]
			if due := timer.Armed.Add(timer.After); due.Before(earliest) || due.After(latest) {
				t.Errorf("it is due in %s, not in %s", timer.After, after)
			}
			bus.Reload()
			if moved := bus.Timers()[0].After - timer.After; moved != 0 {
				t.Errorf("a reload delayed it by %s", moved)
			}
		})
	}
}

func TestStartDisarmsOnlyOnSuccess(t *testing.T) {
	bus := startBus(t)
	host := systemd.New(kubelet, "")
	must(t, host.ArmRestart(t.Context(), time.Hour))
	must(t, host.StopKubelet(t.Context()))

	bus.Deny("StartUnit")
	wantError(t, host.StartKubelet(t.Context()), true)
	if len(bus.Timers()) != 1 {
		t.Fatal("the kubelet is stopped, and no timer is armed")
	}
	bus.Deny()
	must(t, bus.Restart(t.Context()))
	must(t, host.StartKubelet(t.Context()))
	if !bus.Active(kubelet) || len(bus.Timers()) != 0 {
		t.Errorf("active = %v, timers = %v", bus.Active(kubelet), bus.Timers())
	}
}

func TestHook(t *testing.T) {
	bus := startBus(t)
	host := systemd.New("", "flush.service")
	wantError(t, host.RunBeforeStop(t.Context()), true, "not found")

	bus.AddUnit("flush.service", dbusfake.Unit{OnStart: func() error { return errors.New("exit 1") }})
	wantError(t, host.RunBeforeStop(t.Context()), true, "journalctl -u flush.service")

	bus.AddUnit("flush.service", dbusfake.Unit{})
	must(t, host.RunBeforeStop(t.Context()))
	if !bus.Active("flush.service") {
		t.Error("RunBeforeStop returned before the job ended")
	}

	ctx, cancel := context.WithCancel(t.Context())
	bus.AddUnit("flush.service", dbusfake.Unit{OnStart: func() error { cancel(); <-t.Context().Done(); return nil }})
	if err := host.RunBeforeStop(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("an endless hook gives %v", err)
	}

	bus.AddUnit("flush.service", dbusfake.Unit{OnStart: func() error { bus.Close(); return nil }})
	wantError(t, host.RunBeforeStop(t.Context()), false)
}

func TestHungBusEndsWithTheContext(t *testing.T) {
	startBus(t).Freeze()
	host := systemd.New(kubelet, "flush.service")
	for name, call := range map[string]func(context.Context) error{
		"Probe": host.Probe, "RunBeforeStop": host.RunBeforeStop, "StopKubelet": host.StopKubelet, "StartKubelet": host.StartKubelet,
		"ArmRestart": func(ctx context.Context) error { return host.ArmRestart(ctx, time.Minute) },
		"Watch":      func(ctx context.Context) error { return systemd.NewLogind().Watch(ctx, func(systemd.Shutdown) {}) },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s gives %v", name, err)
		}
		cancel()
	}
}
