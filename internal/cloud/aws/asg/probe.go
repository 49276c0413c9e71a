package asg

import (
	"context"
	"errors"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// Probe finds out whether the group and the hook exist and, unless readOnly, whether the agent may
// send heartbeats. Beside an error, it returns what it knew before.
func (g *Group) Probe(ctx context.Context, readOnly bool) (departure.Hook, error) {
	_, _, err := g.describe(ctx)
	if err == nil && g.hook != "" {
		err = g.probeHook(ctx)
		if err == nil && !readOnly {
			_, err = g.sendHeartbeat(ctx) // with no action pending, it changes nothing
		}
		if err == nil {
			err = g.probeSettings(ctx)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.probed, err
}

func (g *Group) probeHook(ctx context.Context) error {
	hook, err := g.Hook(ctx)
	if err == nil || errors.Is(err, ErrNoHook) {
		g.remember(func() {
			g.probed.Missing = err != nil
			g.probed.Limit, g.probed.Timeout = departure.Duration(hook.Limit), departure.Duration(hook.Heartbeat)
		})
	}
	return err
}

// probeSettings takes a refusal for no fault: the hook works without them, and older IAM policies lack the permission.
func (g *Group) probeSettings(ctx context.Context) error {
	group, err := g.describeGroup(ctx, false)
	if errors.Is(err, retry.ErrPermanent) {
		return nil
	}
	if err == nil {
		g.remember(func() {
			g.probed.Deregisters = len(group.TargetGroupARNs)+len(group.LoadBalancerNames)+len(group.TrafficSources) > 0
			g.replacesRootVolumes = canReplaceRootVolumes(group)
		})
	}
	return err
}
