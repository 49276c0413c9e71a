// Package dbusfake runs a private dbus-daemon, with stand-ins for the managers of systemd and logind on it.
package dbusfake

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

const busConfig = `<busconfig>
  <listen>%s</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>`

// Bus is one machine's system bus. At first it has kubelet.service, active, and logind's default limit of 5 s.
type Bus struct {
	// Address is the value for DBUS_SYSTEM_BUS_ADDRESS.
	Address string

	dir    string
	daemon *lab.Process
	// started is CLOCK_MONOTONIC at systemd's start, which is well apart from both the kernel's and the test's.
	started time.Duration

	mu     sync.Mutex
	conn   *dbus.Conn
	calls  []Call
	denied map[string]bool
	units  map[string]*unit
	timers map[string]Timer
	jobs   uint32
	logind logindState

	inContainer bool
}

// Call is a call that changes something: StartUnit, StopUnit, StartTransientUnit, Inhibit or Reboot.
type Call struct {
	Method string
	// Unit is the unit, or what an Inhibit holds back.
	Unit string
	At   time.Time
}

// Start starts the daemon and the managers.
func Start(ctx context.Context) (*Bus, error) {
	// Not a test's own directory: a socket's path has at most 107 bytes.
	dir, err := os.MkdirTemp("", "bus")
	if err != nil {
		return nil, err
	}
	b := &Bus{
		Address: "unix:path=" + filepath.Join(dir, "socket"), dir: dir, started: monotonic() / 2,
		denied: map[string]bool{}, units: map[string]*unit{}, timers: map[string]Timer{},
		logind: logindState{limit: 5 * time.Second},
	}
	b.AddUnit("kubelet.service", Unit{Active: true})
	if err := b.launch(ctx); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// ForTest starts a Bus that ends with the test.
func ForTest(t testing.TB) *Bus {
	t.Helper()
	b, err := Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

func (b *Bus) launch(ctx context.Context) error {
	program, err := parts.Find(ctx, "dbus-daemon")
	if err != nil {
		return err
	}
	config := filepath.Join(b.dir, "bus.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, busConfig, b.Address), 0o600); err != nil {
		return err
	}
	cmd := exec.Command(program, "--config-file="+config, "--nofork", "--nosyslog")
	if b.daemon, err = lab.StartProcess(cmd, filepath.Join(b.dir, "log")); err != nil {
		return err
	}
	var conn *dbus.Conn
	if err := b.daemon.WaitUntil(ctx, "the bus to answer", func() (err error) {
		conn, err = dbus.Connect(b.Address, dbus.WithIncomingInterceptor(leaveInhibitUnanswered))
		return err
	}); err != nil {
		return err
	}
	b.mu.Lock()
	b.conn = conn
	b.mu.Unlock()
	if err := errors.Join(b.exportSystemd(conn), b.exportLogind(conn)); err != nil {
		return err
	}
	_, systemdErr := conn.RequestName(systemdName, dbus.NameFlagDoNotQueue)
	_, logindErr := conn.RequestName(logindName, dbus.NameFlagDoNotQueue)
	return errors.Join(systemdErr, logindErr)
}

// Restart kills the daemon and starts another at the same address. Units, timers and locks stay.
func (b *Bus) Restart(ctx context.Context) error {
	b.daemon.Kill()
	return b.launch(ctx)
}

// Freeze makes the daemon hang: it takes connections and answers nothing.
func (b *Bus) Freeze() { b.daemon.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (b *Bus) Thaw() { b.daemon.Signal(syscall.SIGCONT) }

// Close ends the daemon and removes its socket.
func (b *Bus) Close() {
	if b.daemon != nil {
		b.daemon.Kill()
	}
	_ = os.RemoveAll(b.dir)
}

// Deny answers the methods with AccessDenied from now on, in place of those denied before.
func (b *Bus) Deny(methods ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.denied)
	for _, method := range methods {
		b.denied[method] = true
	}
}

// Calls returns the calls of the given methods, or all calls. Denied ones count.
func (b *Bus) Calls(methods ...string) []Call {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.calls), func(c Call) bool { return len(methods) > 0 && !slices.Contains(methods, c.Method) })
}

// admit logs a call, and refuses it if it is denied. The caller holds the lock.
func (b *Bus) admit(method, unit string) *dbus.Error {
	b.calls = append(b.calls, Call{method, unit, time.Now()})
	if b.denied[method] {
		return failure("org.freedesktop.DBus.Error.AccessDenied", "Access denied")
	}
	return nil
}

func (b *Bus) connection() *dbus.Conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.conn
}

func failure(name, message string) *dbus.Error { return dbus.NewError(name, []any{message}) }
