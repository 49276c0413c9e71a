package vnode

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"time"
)

// PressPowerButton asks for a power-off the way EC2 does, through ACPI.
func (m *Machine) PressPowerButton(ctx context.Context) error {
	_, err := m.monitor(ctx, "system_powerdown")
	return err
}

// IsOff reports whether the machine has powered itself off.
func (m *Machine) IsOff(ctx context.Context) (bool, error) {
	status, err := m.monitor(ctx, "query-status")
	return status == "shutdown", err
}

// PowerOn boots a machine that is off from the same disk.
func (m *Machine) PowerOn(ctx context.Context) error {
	for _, command := range []string{"system_reset", "cont"} {
		if _, err := m.monitor(ctx, command); err != nil {
			return err
		}
	}
	return m.awaitRuntime(ctx)
}

// monitor sends one command in QEMU's machine protocol, and returns the status in its reply, if any.
func (m *Machine) monitor(ctx context.Context, command string) (status string, err error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", m.path("qmp"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintf(conn, `{"execute":"qmp_capabilities"}{"execute":%q,"id":"wanted"}`, command); err != nil {
		return "", err
	}
	// The greeting and events come on the same stream.
	for replies := json.NewDecoder(conn); ; {
		var reply struct {
			ID     string
			Return struct{ Status string }
			Error  *struct{ Desc string }
		}
		switch err := replies.Decode(&reply); {
		case err != nil:
			return "", fmt.Errorf("qemu %s: %w", command, err)
		case reply.Error != nil:
			return "", fmt.Errorf("qemu %s: %s", command, reply.Error.Desc)
		case reply.ID == "wanted":
			return reply.Return.Status, nil
		}
	}
}
