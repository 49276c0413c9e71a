package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/host/systemd"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// noticeReader turns metadata items into notices.
type noticeReader struct {
	*imds.Client
	spotTime, rebalanceTime steadyTime
}

// steadyTime names a notice by the time that it first showed, while that time only creeps.
// EC2 calls its times approximate, and AWS's own mock works them out anew for each request.
type steadyTime struct{ first, last time.Time }

func (s *steadyTime) settle(t time.Time) time.Time {
	if t.Sub(s.last).Abs() > time.Minute {
		s.first = t
	}
	s.last = t
	return s.first
}

func only(n departure.Notice) departure.Reading {
	return departure.Reading{Notices: []departure.Notice{n}}
}

func (r *noticeReader) spot(ctx context.Context) (departure.Reading, error) {
	notice, err := r.Spot(ctx)
	if notice == nil {
		return departure.Reading{}, err
	}
	at := r.spotTime.settle(notice.Time)
	return only(departure.Notice{Source: departure.Spot, ID: fmt.Sprintf("%s-%d", notice.Action, at.Unix()), Kind: notice.Action, At: at}), nil
}

func (r *noticeReader) rebalance(ctx context.Context) (departure.Reading, error) {
	at, err := r.Rebalance(ctx)
	if err != nil || at.IsZero() {
		return departure.Reading{}, err
	}
	at = r.rebalanceTime.settle(at)
	return only(departure.Notice{Source: departure.Rebalance, ID: fmt.Sprint(at.Unix()), At: at}), nil
}

func (r *noticeReader) maintenance(ctx context.Context) (departure.Reading, error) {
	events, err := r.Maintenance(ctx)
	reading := departure.Reading{Partial: err != nil}
	for _, e := range events {
		reading.Notices = append(reading.Notices, departure.Notice{
			Source: departure.Maintenance, ID: e.ID, Kind: e.Code, Detail: e.Description, At: e.NotBefore,
		})
	}
	return reading, err
}

func (r *noticeReader) asg(ctx context.Context) (departure.Reading, error) {
	state, err := r.TargetState(ctx)
	switch {
	case err != nil, state == "InService":
		return departure.Reading{}, err
	case state == departure.Terminated, state == departure.Standby, strings.HasPrefix(state, departure.WarmedPrefix):
		return only(departure.Notice{Source: departure.ASG, ID: state, Kind: state}), nil
	default:
		// No state yet, Detached, or one that is new: it asks for nothing, and takes nothing back.
		return departure.Reading{Partial: true}, nil
	}
}

// watchShutdown holds logind's delay lock for as long as there is a bus.
func (a *agent) watchShutdown(ctx context.Context, logind *systemd.Logind) {
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		err := logind.Watch(ctx, func(s systemd.Shutdown) {
			pause = time.Second / 2
			a.checks.set(departure.CheckLogind, nil)
			a.drain.Observe(departure.Shutdown, shutdownReading(s))
		})
		if ctx.Err() != nil {
			return
		}
		if a.checks.set(departure.CheckLogind, err); !wake.Sleep(ctx, pause) {
			return
		}
	}
}

func shutdownReading(s systemd.Shutdown) departure.Reading {
	if !s.Underway {
		return departure.Reading{}
	}
	n := departure.Notice{Source: departure.Shutdown, ID: "logind", Within: departure.Duration(s.Limit)}
	if s.KubeletHandles {
		n.Kind = departure.KubeletHandles
	}
	return only(n)
}

// describeBoot reads the kernel's boot ID and time, which a container shares with its host.
func (a *agent) describeBoot() {
	root := cmp.Or(a.ProcRoot, procfs.DefaultMountPoint)
	id, idErr := os.ReadFile(filepath.Join(root, "sys/kernel/random/boot_id"))
	booted, timeErr := bootTime(root)
	if err := errors.Join(idErr, timeErr); err != nil {
		a.Log.Warn("cannot read when the machine booted, so a reboot may undo nothing", "error", err)
	}
	a.drain.Describe(func(m *departure.Machine) { m.BootID, m.Booted = strings.TrimSpace(string(id)), booted })
}

func bootTime(root string) (time.Time, error) {
	proc, err := procfs.NewFS(root)
	if err != nil {
		return time.Time{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return time.Time{}, err
	}
	return time.Unix(int64(stat.BootTime), 0), nil
}
