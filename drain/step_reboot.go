package drain

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// rebootStep reboots the host. The policy ends the departure once the Node is Ready on a new boot.
type rebootStep struct {
	*run
	host   host
	bootID string
	slot   slotSteps
}

func (s rebootStep) reboot(ctx context.Context) error {
	// The agent may be running again before the kubelet has reported the new boot.
	if asked := s.record().Progress.Rebooting; s.Rebooted || asked != "" && asked != s.bootID {
		return nil
	}
	if err := s.slot.check.waitWhile(ctx, s.slot.check.inhibitors); err != nil {
		return fmt.Errorf("the host was not rebooted: %w", err)
	}
	s.update(func(record *departure.Record) { record.Progress.Waiting, record.Progress.Blockers = "", nil })
	limited, cancel := s.withStepTimeout(ctx, retryTimeout)
	defer cancel()
	if err := s.slot.handOver(limited); err != nil {
		return err
	}
	// Unlike other notes, this one must be stored: without it, the next agent might reboot again.
	s.update(func(record *departure.Record) { record.Progress.Rebooting = cmp.Or(s.bootID, "unknown") })
	err := s.store.flush(limited)
	if err == nil {
		err = s.retry(limited, "reboot the host", s.slot.whileAllowed(s.host.Reboot))
	}
	if err != nil {
		return fmt.Errorf("the host was not rebooted: %w", err)
	}
	return nil
}
