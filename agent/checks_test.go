package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAProbeSeesAPermissionGoAndComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &agent{checks: newChecks(slog.New(slog.DiscardHandler))}
		var denied atomic.Bool
		var calls atomic.Int32
		a.probe("part", func(context.Context) error {
			if calls.Add(1); denied.Load() {
				return errors.New("denied")
			}
			return nil
		})
		go a.loops[0](t.Context())

		for _, phase := range []struct {
			denied   bool
			lasts    time.Duration
			maxCalls int32
		}{{false, 24 * time.Hour, 49}, {true, time.Hour, 16}, {false, 8 * time.Minute, 1}} {
			denied.Store(phase.denied)
			calls.Store(0)
			time.Sleep(phase.lasts)
			if a.checks.passes("part") == phase.denied || calls.Load() > phase.maxCalls {
				t.Errorf("%+v: the checks are %+v after %d calls", phase, a.checks.list(), calls.Load())
			}
		}
	})
}
