package systemd

import (
	"context"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	logindName    = "org.freedesktop.login1"
	logindPath    = "/org/freedesktop/login1"
	logindManager = logindName + ".Manager"

	// logindTimeout bounds the connecting, and each later round of questions.
	logindTimeout = 15 * time.Second
)

// Shutdown is what logind says about the host going down.
type Shutdown struct {
	Underway bool
	// Limit is how long logind waits for delay locks: InhibitDelayMaxSec.
	Limit time.Duration
	// KubeletHandles is set if the kubelet's own graceful shutdown is on.
	KubeletHandles bool
}

// Reading returns the shutdown as a notice, if it is under way.
func (s Shutdown) Reading() departure.Reading {
	if !s.Underway {
		return departure.Reading{}
	}
	n := departure.Notice{Source: departure.Shutdown, ID: "logind", Within: departure.Duration(s.Limit)}
	if s.KubeletHandles {
		n.Kind = departure.KubeletHandles
	}
	return departure.Only(n)
}

// Logind delays the host's shutdown. It uses the bus directly, because go-systemd's login1
// takes neither a context nor an address.
type Logind struct {
	mu   sync.Mutex
	lock *os.File
}

// NewLogind returns a Logind that holds no lock yet.
func NewLogind() *Logind { return &Logind{} }

// Watch holds a delay lock, and calls changed at the start and on each change. It takes the lock again
// after a cancelled shutdown. It lets go and returns when ctx ends or the bus is lost.
func (l *Logind) Watch(ctx context.Context, changed func(Shutdown)) error {
	defer l.Release()
	connected, hangUp := context.WithCancel(ctx)
	defer hangUp()
	timeout := time.AfterFunc(logindTimeout, hangUp)
	defer timeout.Stop()

	conn, err := dial(connected)
	if err != nil {
		return err
	}
	signals := make(chan *dbus.Signal, 8)
	conn.Signal(signals)
	if err := conn.AddMatchSignal(dbus.WithMatchSender(logindName), dbus.WithMatchInterface(logindManager),
		dbus.WithMatchMember("PrepareForShutdown")); err != nil {
		return explain(ctx, "listen to logind", err)
	}

	var last *Shutdown
	for {
		// Any local user can send this connection a signal, so a signal is only a reason to ask logind.
		now, err := l.refresh(conn.Object(logindName, logindPath))
		if err != nil {
			return explain(ctx, "ask logind to delay a shutdown", err)
		}
		timeout.Stop()
		if last == nil || *last != now {
			last = &now
			changed(now)
		}
		if !nextAnnouncement(signals) {
			return explain(ctx, "listen to logind", errBusLost)
		}
		timeout.Reset(logindTimeout)
	}
}

// nextAnnouncement waits for PrepareForShutdown. It is false once the connection has closed.
func nextAnnouncement(signals <-chan *dbus.Signal) bool {
	for signal := range signals {
		if signal.Name == logindManager+".PrepareForShutdown" {
			return true
		}
	}
	return false
}

// Release lets a shutdown go on.
func (l *Logind) Release() { l.hold(nil) }

func (l *Logind) hold(lock *os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lock != nil {
		_ = l.lock.Close()
	}
	l.lock = lock
}

// inhibitor is one entry of ListInhibitors, a(ssssuu).
type inhibitor struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

func shutdownInhibitors(logind dbus.BusObject) (all []inhibitor, _ error) {
	err := logind.Call(logindManager+".ListInhibitors", 0).Store(&all)
	return slices.DeleteFunc(all, func(i inhibitor) bool { return !strings.Contains(i.What, "shutdown") }), err
}

// refresh reads logind's state, and takes a new lock unless it is too late for one.
// The kubelet raises the limit when it starts, so nothing is kept from an earlier reading.
func (l *Logind) refresh(logind dbus.BusObject) (Shutdown, error) {
	var s Shutdown
	if err := logind.StoreProperty(logindManager+".PreparingForShutdown", &s.Underway); err != nil {
		return s, err
	}
	var limit uint64
	if err := logind.StoreProperty(logindManager+".InhibitDelayMaxUSec", &limit); err != nil {
		return s, err
	}
	// "infinity" is the largest uint64.
	s.Limit = time.Duration(min(limit, math.MaxInt64/1000)) * time.Microsecond

	inhibitors, err := shutdownInhibitors(logind)
	if err != nil {
		return s, err
	}
	s.KubeletHandles = slices.ContainsFunc(inhibitors, func(i inhibitor) bool { return i.Who == "kubelet" && i.Mode == "delay" })
	if s.Underway {
		return s, nil
	}
	var fd dbus.UnixFD
	switch err := logind.Call(logindManager+".Inhibit", 0, "shutdown", "nodesteward", "Drain this node", "delay").Store(&fd); {
	case errorName(err) == logindName+".OperationInProgress":
		s.Underway = true // since the first question
	case err != nil:
		return s, err
	default:
		l.hold(os.NewFile(uintptr(fd), "inhibitor"))
	}
	return s, nil
}
