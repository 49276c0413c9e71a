package dbusfake

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	logindName    = "org.freedesktop.login1"
	logindPath    = "/org/freedesktop/login1"
	logindManager = logindName + ".Manager"
)

type logindState struct {
	limit        time.Duration
	shuttingDown bool
	kubelet      bool
	blocker      string
	locks        []*inhibitor
	onReboot     func()
}

type inhibitor struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

// SetInhibitLimit sets InhibitDelayMaxSec.
func (b *Bus) SetInhibitLimit(limit time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logind.limit = limit
}

// SetKubeletInhibits lists the lock that a kubelet with graceful shutdown holds, or takes it off the list.
func (b *Bus) SetKubeletInhibits(on bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logind.kubelet = on
}

// SetBlocker lists a blocking lock of that program, or none for "". As before systemd 257, it does not hold root back.
func (b *Bus) SetBlocker(who string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logind.blocker = who
}

// SetShutdown announces a shutdown, or that it was cancelled.
func (b *Bus) SetShutdown(underway bool) error {
	b.mu.Lock()
	b.logind.shuttingDown = underway
	b.mu.Unlock()
	return b.connection().Emit(logindPath, logindManager+".PrepareForShutdown", underway)
}

// Locks counts the inhibitor locks that clients hold.
func (b *Bus) Locks() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.logind.locks)
}

type (
	logind           struct{ bus *Bus }
	logindProperties struct{ bus *Bus }
)

func (b *Bus) exportLogind(conn *dbus.Conn) error {
	return errors.Join(conn.Export(logind{b}, logindPath, logindManager), conn.Export(logindProperties{b}, logindPath, properties))
}

// leaveInhibitUnanswered lets Inhibit send its own reply. It must close its copy of the lock after that,
// or it would never see the client's go.
func leaveInhibitUnanswered(message *dbus.Message) {
	if message.Type == dbus.TypeMethodCall && message.Headers[dbus.FieldMember].Value() == "Inhibit" {
		message.Flags |= dbus.FlagNoReplyExpected
	}
}

func (l logind) Inhibit(call dbus.Message, what, who, why, mode string) *dbus.Error {
	b := l.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if denied := b.admit("Inhibit", what); denied != nil {
		return denied
	}
	if b.logind.shuttingDown {
		return failure(logindName+".OperationInProgress", "The operation inhibition has been requested for is already running")
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return dbus.MakeFailedError(err)
	}
	defer theirs.Close()
	lock := &inhibitor{What: what, Who: who, Why: why, Mode: mode}
	b.logind.locks = append(b.logind.locks, lock)
	go func() {
		defer ours.Close()
		_, _ = io.Copy(io.Discard, ours)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.logind.locks = slices.DeleteFunc(b.logind.locks, func(held *inhibitor) bool { return held == lock })
	}()
	fd := dbus.UnixFD(theirs.Fd())
	b.conn.Send(&dbus.Message{Type: dbus.TypeMethodReply, Body: []any{fd}, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldDestination: call.Headers[dbus.FieldSender],
		dbus.FieldReplySerial: dbus.MakeVariant(call.Serial()),
		dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(fd)),
	}}, nil)
	return nil
}

// OnReboot sets what happens when the machine goes down for a reboot. SetShutdown(false) brings logind back.
func (b *Bus) OnReboot(reboot func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logind.onReboot = reboot
}

// CanReboot answers "challenge" to a caller whom polkit would ask for a password.
func (l logind) CanReboot() (string, *dbus.Error) {
	l.bus.mu.Lock()
	defer l.bus.mu.Unlock()
	if l.bus.denied["CanReboot"] {
		return "challenge", nil
	}
	return "yes", nil
}

// Reboot answers at once, announces the shutdown, and goes down when the delay locks are released or their time is up.
func (l logind) Reboot(bool) *dbus.Error {
	b := l.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if denied := b.admit("Reboot", ""); denied != nil {
		return denied
	}
	if b.logind.shuttingDown {
		return failure(logindName+".OperationInProgress", "There's already a shutdown or sleep operation in progress")
	}
	b.logind.shuttingDown = true
	limit, reboot := b.logind.limit, b.logind.onReboot
	go func() {
		_ = b.SetShutdown(true) // a bus that has been closed has no client to tell
		_ = lab.Wait(context.Background(), limit, "the locks", func() error { return lab.Want(b.Locks() == 0, "they are held") })
		if reboot != nil {
			reboot()
		}
	}()
	return nil
}

func (l logind) ListInhibitors() ([]inhibitor, *dbus.Error) {
	l.bus.mu.Lock()
	defer l.bus.mu.Unlock()
	var all []inhibitor
	if l.bus.logind.kubelet {
		all = append(all, inhibitor{What: "shutdown", Who: "kubelet", Mode: "delay"})
	}
	if who := l.bus.logind.blocker; who != "" {
		all = append(all, inhibitor{What: "shutdown:sleep", Who: who, Why: "An upgrade is under way", Mode: "block", PID: 4711})
	}
	for _, lock := range l.bus.logind.locks {
		all = append(all, *lock)
	}
	return all, nil
}

func (p logindProperties) Get(_, property string) (dbus.Variant, *dbus.Error) {
	p.bus.mu.Lock()
	defer p.bus.mu.Unlock()
	switch property {
	case "InhibitDelayMaxUSec":
		return dbus.MakeVariant(uint64(p.bus.logind.limit.Microseconds())), nil
	case "PreparingForShutdown":
		return dbus.MakeVariant(p.bus.logind.shuttingDown), nil
	}
	return dbus.Variant{}, failure("org.freedesktop.DBus.Error.UnknownProperty", property)
}
