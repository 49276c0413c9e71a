package dbusfake

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const (
	systemdName    = "org.freedesktop.systemd1"
	systemdPath    = "/org/freedesktop/systemd1"
	systemdManager = systemdName + ".Manager"
	properties     = "org.freedesktop.DBus.Properties"
)

// Unit is a service.
type Unit struct {
	Active bool
	// OnStart and OnStop run inside the job, if the unit's state is to change, and may block.
	// An error makes the job's result "failed".
	OnStart, OnStop func() error
	// StoppedAs is its ActiveState after a stop, by default "inactive".
	StoppedAs string
}

type unit struct {
	Unit
	state string
}

// AddUnit adds or replaces a service.
func (b *Bus) AddUnit(name string, u Unit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.units[name] = &unit{u, "inactive"}
	if u.Active {
		b.units[name].state = "active"
	}
}

// Active reports whether a service is running.
func (b *Bus) Active(name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.units[name] != nil && b.units[name].state == "active"
}

func (b *Bus) change(name string, start bool) error {
	b.mu.Lock()
	u := b.units[name]
	if u == nil {
		b.mu.Unlock()
		return fmt.Errorf("there is no unit %s", name)
	}
	changes := start != (u.state == "active")
	b.mu.Unlock()

	run, next := u.OnStop, cmp.Or(u.StoppedAs, "inactive")
	if start {
		run, next = u.OnStart, "active"
	}
	if run != nil && changes {
		if err := run(); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	u.state = next
	return nil
}

// systemd has the methods of the real manager that a client may call, with their signatures.
type systemd struct{ bus *Bus }

func (b *Bus) exportSystemd(conn *dbus.Conn) error {
	return errors.Join(
		conn.Export(systemd{b}, systemdPath, systemdManager),
		conn.Export(managerProperties{b}, systemdPath, properties),
		conn.ExportSubtree(unitProperties{b}, systemdPath+"/unit", properties),
	)
}

func (s systemd) StartUnit(name, _ string) (dbus.ObjectPath, *dbus.Error) {
	return s.queue("StartUnit", name, true)
}

func (s systemd) StopUnit(name, _ string) (dbus.ObjectPath, *dbus.Error) {
	return s.queue("StopUnit", name, false)
}

func (s systemd) queue(method, name string, start bool) (dbus.ObjectPath, *dbus.Error) {
	b := s.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if denied := b.admit(method, name); denied != nil {
		return "", denied
	}
	if _, isTimer := b.timers[name]; isTimer && !start {
		delete(b.timers, name)
		return b.job(name, func() error { return nil }), nil
	}
	if b.units[name] == nil {
		return "", failure(systemdName+".NoSuchUnit", "Unit "+name+" not found.")
	}
	return b.job(name, func() error { return b.change(name, start) }), nil
}

// job runs work in the background and signals its result. The caller holds the lock.
func (b *Bus) job(name string, work func() error) dbus.ObjectPath {
	b.jobs++
	id := b.jobs
	job := dbus.ObjectPath(fmt.Sprintf("%s/job/%d", systemdPath, id))
	go func() {
		result := "done"
		if work() != nil {
			result = "failed"
		}
		_ = b.connection().Emit(systemdPath, systemdManager+".JobRemoved", id, job, name, result)
	}()
	return job
}

// transientSignatures is what systemd's src/core/dbus-{unit,timer,service}.c accept. A timer's Unit is not among it.
func transientSignatures(unit string) map[string]string {
	signatures := map[string]string{"Description": "s", "Wants": "as", "CollectMode": "s"}
	if strings.HasSuffix(unit, ".timer") {
		maps.Copy(signatures, map[string]string{"TimersMonotonic": "a(st)", "AccuracyUSec": "t", "RemainAfterElapse": "b"})
	} else {
		maps.Copy(signatures, map[string]string{"Type": "s", "ExecStart": "a(sasb)"})
	}
	return signatures
}

func (s systemd) StartTransientUnit(name, _ string, own []sd.Property, aux []sd.PropertyCollection) (dbus.ObjectPath, *dbus.Error) {
	b := s.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if denied := b.admit("StartTransientUnit", name); denied != nil {
		return "", denied
	}
	if _, exists := b.timers[name]; exists {
		return "", failure(systemdName+".UnitExists", "Unit "+name+" already exists.")
	}
	timer := Timer{Name: name, Armed: time.Now()}
	for _, u := range append(aux, sd.PropertyCollection{Name: name, Properties: own}) {
		for _, p := range u.Properties {
			if transientSignatures(u.Name)[p.Name] != p.Value.Signature().String() {
				return "", failure("org.freedesktop.DBus.Error.PropertyReadOnly", "Cannot set property "+p.Name+", or unknown property.")
			}
			if err := b.configure(&timer, u.Name, p); err != nil {
				return "", failure("org.freedesktop.DBus.Error.InvalidArgs", err.Error())
			}
		}
	}
	b.timers[name] = timer
	return b.job(name, func() error { return nil }), nil
}

func (s systemd) ListUnitsByPatterns(_, patterns []string) ([]sd.UnitStatus, *dbus.Error) {
	var found []sd.UnitStatus
	for _, timer := range s.bus.Timers() {
		if slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, timer.Name); return ok }) {
			found = append(found, sd.UnitStatus{Name: timer.Name, LoadState: "loaded", ActiveState: "active", Path: unitPath(timer.Name), JobPath: "/"})
		}
	}
	return found, nil
}

func unitPath(name string) dbus.ObjectPath {
	return dbus.ObjectPath(systemdPath + "/unit/" + sd.PathBusEscape(name))
}

type managerProperties struct{ bus *Bus }

func (p managerProperties) Get(_, property string) (dbus.Variant, *dbus.Error) {
	if property != "UserspaceTimestampMonotonic" {
		return dbus.Variant{}, failure("org.freedesktop.DBus.Error.UnknownProperty", property)
	}
	return dbus.MakeVariant(uint64(p.bus.started.Microseconds())), nil
}

type unitProperties struct{ bus *Bus }

// Get answers for any name, as systemd does: an unknown unit is "not-found" and "inactive".
func (p unitProperties) Get(call dbus.Message, _, property string) (dbus.Variant, *dbus.Error) {
	p.bus.mu.Lock()
	defer p.bus.mu.Unlock()
	values := map[string]string{"LoadState": "not-found", "ActiveState": "inactive"}
	for name, u := range p.bus.units {
		if call.Headers[dbus.FieldPath].Value() == unitPath(name) {
			values["LoadState"], values["ActiveState"] = "loaded", u.state
		}
	}
	if values[property] == "" {
		return dbus.Variant{}, failure("org.freedesktop.DBus.Error.UnknownProperty", property)
	}
	return dbus.MakeVariant(values[property]), nil
}
