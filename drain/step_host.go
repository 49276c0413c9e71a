package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// hostSteps start and stop the host's systemd units.
type hostSteps struct {
	*run
	host           host
	hasKubeletUnit bool
	pods           podSteps
	group          cloud.Group
}

func (s hostSteps) runBeforeStop(ctx context.Context) error {
	timeout := s.timeForBeforeStop()
	if timeout == 0 {
		return skip("it could not finish before the deadline")
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := s.host.RunBeforeStop(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("not finished after %s: %w", timeout.Round(time.Second), err)
	}
	return err
}

func (s hostSteps) stopKubelet(ctx context.Context) error {
	if !s.hasKubeletUnit {
		return skip("--kubelet-unit is empty")
	}
	err := s.pods.unfinished()
	if err == nil {
		err = s.prepareStop(ctx)
		if err != nil {
			s.conclude(departure.Incomplete, err.Error())
		}
	}
	if err != nil {
		return skip("the node is not empty: " + err.Error())
	}

	ctx, cancel := s.withStepTimeout(ctx, stopKubeletTimeout)
	defer cancel()
	// The timer comes first: if the agent dies with the kubelet stopped, nothing else would start either.
	if err := s.host.ArmRestart(ctx, s.until(s.RestartAt)); err != nil {
		return fmt.Errorf("arm the timer that would start the kubelet again: %w", err)
	}
	return s.host.StopKubelet(ctx)
}

// prepareStop does what needs a running kubelet. Without one, nothing renews the agent's tokens,
// signals a pod that arrived while the node lingered, or unmounts its volumes.
func (s hostSteps) prepareStop(ctx context.Context) error {
	ctx, cancel := s.withStepTimeout(ctx, s.policy.DrainTimeout)
	defer cancel()
	if s.holdsHook() {
		s.withShortWait(ctx, "fetch cloud credentials", func(ctx context.Context) error {
			return s.group.Prefetch(ctx, s.now().Add(departure.SlotlessWithin))
		})
	}
	if err := s.commit(ctx, func(record *departure.Record) { record.ToUndo.Kubelet = true }); err != nil {
		return err
	}
	return s.pods.confirmEmpty(ctx)
}

func (s hostSteps) startKubelet(ctx context.Context) {
	if s.record().ToUndo.Kubelet {
		s.retryUndo(ctx, "start the kubelet", s.host.StartKubelet, func(u *departure.ToUndo) { u.Kubelet = false })
	}
}
