package agent

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/host"
	"github.com/nodesteward/nodesteward/internal/host/systemd"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const sentinelPoll = 5 * time.Second

// watchShutdown holds logind's delay lock for as long as there is a bus.
func (a *agent) watchShutdown(ctx context.Context, logind *systemd.Logind) {
	backoff := retry.Backoff{First: time.Second, Max: time.Minute}
	for pause := backoff.Pauses(); ctx.Err() == nil; wake.Sleep(ctx, pause()) {
		err := logind.Watch(ctx, func(s systemd.Shutdown) {
			pause = backoff.Pauses()
			a.checks.set(departure.CheckLogind, nil)
			a.drain.Describe(func(m *departure.Machine) { m.KubeletStopsPods = s.KubeletHandles })
			a.drain.Observe(departure.Shutdown, s.Reading())
		})
		if ctx.Err() == nil {
			a.checks.set(departure.CheckLogind, err)
		}
	}
}

// watchSentinel with no file to watch withdraws the notice that an earlier agent stored.
func (a *agent) watchSentinel(ctx context.Context) {
	if a.RebootSentinel == "" {
		a.drain.Observe(departure.Sentinel, departure.Reading{})
		return
	}
	for ; ctx.Err() == nil; wake.Sleep(ctx, sentinelPoll) {
		reading, err := host.ReadSentinel(a.RebootSentinel)
		a.checks.set(departure.CheckSentinel, err)
		if err == nil {
			a.drain.Observe(departure.Sentinel, reading)
		}
	}
}

func (a *agent) readMachine() departure.Machine {
	id, booted, err := host.Boot(a.ProcRoot)
	if err != nil {
		a.Log.Warn("cannot read when the machine booted, so a reboot may undo nothing", "error", err)
	}
	return departure.Machine{
		BootID: id, Booted: booted, ShutdownLimit: a.cloud.ShutdownLimit,
		NoGroup: a.cloud.Group == nil || a.cloud.Machine.Metadata == nil,
		NoBus:   a.KubeletUnit+a.BeforeStopUnit+a.RebootSentinel == "" && a.Policy.OnShutdown == Ignore && a.Policy.OnUnhealthy != Reboot,
	}
}
