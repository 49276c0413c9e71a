package systemd

import (
	"context"
	"fmt"

	"github.com/godbus/dbus/v5"

	"github.com/nodesteward/nodesteward/internal/retry"
)

// CanReboot returns why logind would refuse a reboot, or nil.
func (*Host) CanReboot(ctx context.Context) error {
	var answer string
	err := withLogind(ctx, func(logind dbus.BusObject) error {
		return explain(ctx, "ask logind for a reboot", logind.Call(logindManager+".CanReboot", 0).Store(&answer))
	})
	if err == nil && answer != "yes" {
		return retry.Permanent(fmt.Errorf("logind answers %q to CanReboot; run as uid 0, and see systemd-inhibit --list", answer))
	}
	return err
}

// Reboot asks logind, as systemctl reboot does, so that the kubelet's graceful shutdown stops the pods that stay.
func (*Host) Reboot(ctx context.Context) error {
	return withLogind(ctx, func(logind dbus.BusObject) error {
		const interactive = false
		err := logind.Call(logindManager+".Reboot", 0, interactive).Err
		if errorName(err) == logindName+".OperationInProgress" {
			return nil
		}
		return explain(ctx, "ask logind for a reboot", err)
	})
}

func withLogind(ctx context.Context, use func(dbus.BusObject) error) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	conn, err := dial(ctx)
	if err != nil {
		return err
	}
	return use(conn.Object(logindName, logindPath))
}
