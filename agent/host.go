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

// watchShutdown holds logind's delay lock for as long as there is a bus.
func (a *agent) watchShutdown(ctx context.Context, logind *systemd.Logind) {
	backoff := retry.Backoff{First: time.Second, Max: time.Minute}
	for pause := backoff.Pauses(); ctx.Err() == nil; wake.Sleep(ctx, pause()) {
		err := logind.Watch(ctx, func(s systemd.Shutdown) {
			pause = backoff.Pauses()
			a.checks.set(departure.CheckLogind, nil)
			a.drain.Observe(departure.Shutdown, s.Reading())
		})
		if ctx.Err() == nil {
			a.checks.set(departure.CheckLogind, err)
		}
	}
}

func (a *agent) describeBoot() {
	id, booted, err := host.Boot(a.ProcRoot)
	if err != nil {
		a.Log.Warn("cannot read when the machine booted, so a reboot may undo nothing", "error", err)
	}
	a.drain.Describe(func(m *departure.Machine) { m.BootID, m.Booted, m.ShutdownLimit = id, booted, a.cloud.ShutdownLimit })
}
