package agent

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube/node"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const probeTimeout = 20 * time.Second

// probe checks a part at start-up, so that a fault shows on the day of the install, and again until it works.
func (a *agent) probe(name string, try func(context.Context) error) {
	a.checks.expect(name)
	a.loop(func(ctx context.Context) {
		// All nodes share one allowance of AWS calls.
		for pause := time.Second; ; pause = min(2*pause, 5*time.Minute) {
			bounded, cancel := context.WithTimeout(ctx, probeTimeout)
			err := try(bounded)
			cancel()
			if ctx.Err() != nil {
				return
			}
			if a.checks.set(name, err); err == nil || !wake.Sleep(ctx, wait.Jitter(pause, 0.5)) {
				return
			}
		}
	})
}

func (a *agent) probeGroup(ctx context.Context) error {
	var known departure.Hook
	name, err := a.group.Name(ctx)
	if err == nil {
		a.machine.setGroup(name)
		known, err = a.probeHook(ctx)
	}
	known.Failing = err != nil
	a.drain.Describe(func(m *departure.Machine) { m.Hook = known })
	return err
}

func (a *agent) probeHook(ctx context.Context) (departure.Hook, error) {
	if a.Policy.ASGHook == "" {
		return departure.Hook{}, nil
	}
	hook, err := a.group.Hook(ctx)
	if err != nil {
		return departure.Hook{Missing: errors.Is(err, asg.ErrNoHook)}, err
	}
	// With no action pending, a heartbeat changes nothing, and shows whether the role may send one.
	if a.DryRun == nil {
		if _, err = a.group.Heartbeat(ctx); errors.Is(err, retry.ErrPermanent) {
			hook.Limit = hook.Heartbeat
		}
	}
	return departure.Hook{Limit: departure.Duration(hook.Limit)}, err
}

// onChange calls look now, and after each change.
func onChange(ctx context.Context, changed func() <-chan struct{}, look func()) {
	for ctx.Err() == nil {
		next := changed()
		look()
		select {
		case <-ctx.Done():
		case <-next:
		}
	}
}

func (a *agent) watchAPI(ctx context.Context) {
	onChange(ctx, a.node.Changed, func() {
		err := a.node.Err()
		switch {
		case errors.Is(err, node.ErrStarting):
			return
		// Having deleted the Node, the agent expects to lose it and then its token.
		case err != nil && a.node.Node() == nil && a.hasRetired():
			err = nil
		}
		a.checks.set(departure.CheckAPI, err)
	})
}

func (a *agent) hasRetired() bool {
	record := a.drain.Status().Record
	return record != nil && record.ToUndo.Kubelet
}

func (a *agent) watchRecord(ctx context.Context) {
	onChange(ctx, a.drain.Changed, func() { a.checks.set(departure.CheckRecord, a.drain.Status().Problem) })
}
