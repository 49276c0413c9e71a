// Package systemd stops and starts the host's units, and hears of its shutdown, over the system bus.
package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/godbus/dbus/v5"

	"github.com/nodesteward/nodesteward/internal/retry"
)

// The library's default is under /var/run, a link that the agent's image does not have.
const defaultAddress = "unix:path=/run/dbus/system_bus_socket"

var errBusLost = errors.New("the connection to D-Bus was lost")

// dial connects to the system bus. The end of ctx closes the connection, and so ends any call on it.
func dial(ctx context.Context) (*dbus.Conn, error) {
	address := cmp.Or(os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"), defaultAddress)
	// With a number for the user, the library needs no /etc/passwd.
	conn, err := dbus.Connect(address, dbus.WithContext(ctx), dbus.WithAuth(dbus.AuthExternal(strconv.Itoa(os.Geteuid()))))
	if err != nil {
		return nil, fmt.Errorf("connect to D-Bus at %s: %w; mount the host's /run/dbus and run as uid 0", address, cmp.Or(ctx.Err(), err))
	}
	return conn, nil
}

func errorName(err error) string {
	if reply, ok := errors.AsType[dbus.Error](err); ok {
		return reply.Name
	}
	return ""
}

// explain says what a failed call was for, and marks refusals as permanent. It passes nil through.
func explain(ctx context.Context, doing string, err error) error {
	if err == nil {
		return nil
	}
	switch errorName(err) {
	case "org.freedesktop.DBus.Error.AccessDenied", "org.freedesktop.DBus.Error.InteractiveAuthorizationRequired":
		return retry.Permanent(
			fmt.Errorf("%s: %w; run as uid 0, and under SELinux with a type that may manage units (super_t on Bottlerocket)", doing, err))
	case noSuchUnit, "org.freedesktop.systemd1.UnitMasked", "org.freedesktop.systemd1.OnlyByDependency",
		"org.freedesktop.DBus.Error.InvalidArgs", "org.freedesktop.DBus.Error.PropertyReadOnly":
		return retry.Permanent(fmt.Errorf("%s: %w", doing, err))
	}
	return fmt.Errorf("%s: %w", doing, cmp.Or(ctx.Err(), err))
}
