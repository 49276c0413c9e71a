package agent

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// newProvider is the one place where the agent names a cloud.
func (a *agent) newProvider() (*cloud.Provider, error) {
	return aws.New(aws.Config{
		MetadataURL: a.MetadataURL, Hook: a.Policy.ASGHook,
		TargetGroups: a.TargetGroups, ClassicBalancers: a.ClassicBalancers, AttachedBalancers: a.AttachedBalancers,
	}, a.node)
}

// setUpCloud connects the provider's notices and probes to the drain.
func (a *agent) setUpCloud() {
	if a.needsGroup() {
		a.probe(departure.CheckASG, a.probeGroup)
	}
	if balancers := a.cloud.Balancers; balancers != nil {
		a.probe(departure.CheckBalancers, func(ctx context.Context) error {
			_, err := balancers.Find(ctx)
			return err
		})
	}
	if a.cloud.Machine.Metadata == nil {
		// These sources will never answer, so the notices that an earlier agent stored are withdrawn.
		for _, source := range []departure.Source{departure.Spot, departure.ASG, departure.Maintenance, departure.Rebalance} {
			a.drain.Observe(source, departure.Reading{})
		}
		return
	}
	a.checks.expect(departure.CheckIMDS)
	a.checks.expect(departure.CheckIdentity)
	a.loop(cloud.NewPoller(a.cloud, a.drain, a.setCloudCheck, a.registry).Run)
	if a.cloud.Watch != nil {
		a.loop(a.cloud.Watch)
	}
}

func (a *agent) setCloudCheck(name string, err error) {
	if changed := a.checks.set(name, err); changed && errors.Is(err, cloud.ErrOtherInstance) {
		a.event(corev1.EventTypeWarning, "IdentityMismatch", err.Error())
	} else if changed && name == departure.CheckIdentity && err == nil {
		a.drain.Describe(func(m *departure.Machine) { m.Born = departure.Earliest(m.Born, a.cloud.Machine.Describe().Launched) })
	}
}

func (a *agent) probeGroup(ctx context.Context) error {
	var hook departure.Hook
	name, err := a.cloud.Group.Name(ctx)
	if err == nil {
		a.cloud.Machine.Update(func(d *cloud.Description) { d.Group = name })
		hook, err = a.cloud.Group.Probe(ctx, a.DryRun != nil)
	}
	// Once the timeout is known, the heartbeats themselves show whether a passing failure matters.
	hook.Failing = errors.Is(err, retry.ErrPermanent) || err != nil && hook.Timeout == 0
	a.drain.Describe(func(m *departure.Machine) { m.Hook = hook })
	return err
}
