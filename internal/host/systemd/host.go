package systemd

import (
	"context"
	"errors"
	"fmt"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/nodesteward/nodesteward/internal/retry"
)

const (
	noSuchUnit = "org.freedesktop.systemd1.NoSuchUnit"

	kubeletRemedy = "set --kubelet-unit to the unit that runs the kubelet (k3s-agent.service on k3s, " +
		"rke2-agent.service on RKE2), or to nothing to leave the kubelet running"
	beforeStopRemedy = "install it on the host, or correct --before-stop-unit"
)

// Host is the machine's systemd. It connects for each use, so a restart of the bus does no harm.
type Host struct {
	kubelet, beforeStop string
}

// New returns the host. Either unit may be empty, and the calls about it then do nothing, except StopKubelet.
func New(kubeletUnit, beforeStopUnit string) *Host {
	return &Host{kubelet: kubeletUnit, beforeStop: beforeStopUnit}
}

// Probe checks that systemd answers and knows the units.
func (h *Host) Probe(ctx context.Context) error {
	if h.kubelet == "" && h.beforeStop == "" {
		return nil
	}
	return withManager(ctx, func(m manager) error {
		return errors.Join(m.checkLoaded(ctx, h.kubelet, kubeletRemedy), m.checkLoaded(ctx, h.beforeStop, beforeStopRemedy))
	})
}

// RunBeforeStop starts its unit and waits for that job, which for a oneshot service lasts until it has run.
func (h *Host) RunBeforeStop(ctx context.Context) error {
	if h.beforeStop == "" {
		return nil
	}
	return withManager(ctx, func(m manager) error {
		err := m.runJob(ctx, "start", h.beforeStop, m.StartUnitContext)
		if errors.Is(err, errJobFailed) {
			return retry.Permanent(err)
		}
		return err
	})
}

// StopKubelet returns nil only once systemd shows the kubelet's unit as stopped.
func (h *Host) StopKubelet(ctx context.Context) error {
	if h.kubelet == "" {
		return retry.Permanent(errors.New("--kubelet-unit is empty"))
	}
	return withManager(ctx, func(m manager) error {
		// A unit that does not exist is "inactive" too.
		if err := m.checkLoaded(ctx, h.kubelet, kubeletRemedy); err != nil {
			return err
		}
		if err := m.runJob(ctx, "stop", h.kubelet, m.StopUnitContext); err != nil {
			return err
		}
		state, err := m.property(ctx, h.kubelet, "ActiveState")
		// "failed" is a service that exited with an error, or was killed, on its way down.
		if err == nil && state != "inactive" && state != "failed" {
			return fmt.Errorf("%s is %s after it was stopped", h.kubelet, state)
		}
		return err
	})
}

// StartKubelet starts the kubelet's unit, and only then disarms the timer of ArmRestart.
func (h *Host) StartKubelet(ctx context.Context) error {
	if h.kubelet == "" {
		return nil
	}
	return withManager(ctx, func(m manager) error {
		if err := m.runJob(ctx, "start", h.kubelet, m.StartUnitContext); err != nil {
			return err
		}
		return m.disarm(ctx, "")
	})
}

// manager is one connection to systemd.
type manager struct{ *sd.Conn }

func withManager(ctx context.Context, use func(manager) error) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	conn, err := sd.NewConnection(func() (*dbus.Conn, error) { return dial(ctx) })
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(manager{conn})
}

func (m manager) property(ctx context.Context, unit, name string) (string, error) {
	p, err := m.GetUnitPropertyContext(ctx, unit, name)
	if err != nil {
		return "", explain(ctx, "read "+name+" of "+unit, err)
	}
	value, _ := p.Value.Value().(string)
	return value, nil
}

func (m manager) checkLoaded(ctx context.Context, unit, remedy string) error {
	if unit == "" {
		return nil
	}
	state, err := m.property(ctx, unit, "LoadState")
	if err == nil && state != "loaded" {
		return retry.Permanent(fmt.Errorf("unit %s is %s: %s", unit, state, remedy))
	}
	return err
}

var errJobFailed = errors.New("the job's result is")

type queueJob func(ctx context.Context, unit, mode string, result chan<- string) (int, error)

// runJob queues a job and waits for its result.
func (m manager) runJob(ctx context.Context, verb, unit string, queue queueJob) error {
	doing := verb + " " + unit
	// systemd signals the end of a job to the client that queued it. An unread result would block the connection.
	result := make(chan string, 1)
	if _, err := queue(ctx, unit, "replace", result); err != nil {
		return explain(ctx, doing, err)
	}
	// Nothing is sent if the connection drops.
	check := time.NewTicker(250 * time.Millisecond)
	defer check.Stop()
	for m.Connected() && ctx.Err() == nil {
		select {
		case r := <-result:
			if r != "done" {
				return fmt.Errorf("%s: %w %q; see journalctl -u %s", doing, errJobFailed, r, unit)
			}
			return nil
		case <-check.C:
		case <-ctx.Done():
		}
	}
	return explain(ctx, doing, errBusLost)
}
