package systemd_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/systemd"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

type watcher struct {
	*systemd.Logind
	t       *testing.T
	changes chan systemd.Shutdown
	ended   chan error
}

func watch(ctx context.Context, t *testing.T) watcher {
	w := watcher{systemd.NewLogind(), t, make(chan systemd.Shutdown, 8), make(chan error, 1)}
	go func() { w.ended <- w.Watch(ctx, func(s systemd.Shutdown) { w.changes <- s }) }()
	return w
}

func (w watcher) expect(want systemd.Shutdown) {
	w.t.Helper()
	select {
	case got := <-w.changes:
		if got != want {
			w.t.Fatalf("got %+v, want %+v", got, want)
		}
	case err := <-w.ended:
		w.t.Fatalf("Watch ended: %v", err)
	}
}

func waitLocks(t *testing.T, bus *dbusfake.Bus, want int) {
	t.Helper()
	lab.Eventually(t, "the locks", func() error { return lab.Want(bus.Locks() == want, "%d are held, not %d", bus.Locks(), want) })
}

func TestLockIsHeldReleasedAndTakenAgain(t *testing.T) {
	bus := startBus(t)
	ctx, cancel := context.WithCancel(t.Context())
	w := watch(ctx, t)
	w.expect(systemd.Shutdown{Limit: 5 * time.Second})
	waitLocks(t, bus, 1)

	// A kubelet that starts after the agent raises the limit.
	bus.SetInhibitLimit(150 * time.Second)
	bus.SetKubeletInhibits(true)
	must(t, bus.SetShutdown(true))
	w.expect(systemd.Shutdown{Underway: true, Limit: 150 * time.Second, KubeletHandles: true})
	waitLocks(t, bus, 1)
	w.Release()
	waitLocks(t, bus, 0)

	must(t, bus.SetShutdown(false))
	w.expect(systemd.Shutdown{Limit: 150 * time.Second, KubeletHandles: true})
	waitLocks(t, bus, 1)

	cancel()
	if err := <-w.ended; !errors.Is(err, context.Canceled) {
		t.Errorf("Watch gives %v", err)
	}
	waitLocks(t, bus, 0)
}

func TestStartDuringAShutdown(t *testing.T) {
	must(t, startBus(t).SetShutdown(true))
	watch(t.Context(), t).expect(systemd.Shutdown{Underway: true, Limit: 5 * time.Second})
}

func TestWatchEndsWithTheBus(t *testing.T) {
	bus := startBus(t)
	w := watch(t.Context(), t)
	w.expect(systemd.Shutdown{Limit: 5 * time.Second})
	must(t, bus.Restart(t.Context()))
	wantError(t, <-w.ended, false, "lost")

	bus.Deny("Inhibit")
	wantError(t, <-watch(t.Context(), t).ended, true, "uid 0")
}
