package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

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

// Inhibitors says who blocks a shutdown, or returns "".
func (*Host) Inhibitors(ctx context.Context) (who string, err error) {
	err = withLogind(ctx, func(logind dbus.BusObject) (err error) {
		who, err = blockers(ctx, logind)
		return err
	})
	return who, err
}

func blockers(ctx context.Context, logind dbus.BusObject) (string, error) {
	all, err := shutdownInhibitors(logind)
	if err != nil {
		return "", explain(ctx, "list logind's inhibitors", err)
	}
	var who []string
	for _, i := range all {
		if strings.HasPrefix(i.Mode, "block") {
			who = append(who, fmt.Sprintf("%.60s (PID %d) inhibits a shutdown: %.120s", i.Who, i.PID, i.Why))
		}
	}
	return strings.Join(who, "; "), nil
}

// Reboot asks logind, as systemctl reboot does, so that the kubelet's graceful shutdown stops the pods that stay.
func (*Host) Reboot(ctx context.Context) error {
	return withLogind(ctx, func(logind dbus.BusObject) error {
		// Before systemd 257, logind lets root reboot past an inhibitor.
		if who, err := blockers(ctx, logind); err != nil || who != "" {
			return cmp.Or(err, errors.New(who))
		}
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
