package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/cloud/azure"
	"github.com/nodesteward/nodesteward/internal/cloud/gce"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/host"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// CloudConfig says which cloud the machine is in, and holds the flags that only Azure or Compute Engine has.
type CloudConfig struct {
	// Name is "aws", "azure" or "gce". Empty means "aws".
	Name string
	// ApproveEvents is for Azure, and PreemptionNotice for Compute Engine.
	ApproveEvents    bool
	PreemptionNotice time.Duration
}

// newProvider is the one place where the agent names a cloud.
func (a *agent) newProvider() (provider *cloud.Provider, _ error) {
	bootID, booted, _ := host.Boot(a.ProcRoot) // readMachine reports the error
	switch a.Cloud.Name {
	case "", "aws":
		return aws.New(aws.Config{
			MetadataURL: a.MetadataURL, Hook: a.Policy.ASGHook,
			TargetGroups: a.TargetGroups, ClassicBalancers: a.ClassicBalancers, AttachedBalancers: a.AttachedBalancers,
		}, a.node)
	case "azure":
		provider = azure.New(azure.Config{MetadataURL: a.MetadataURL, ApproveEvents: a.Cloud.ApproveEvents, Booted: booted}, a.node)
	case "gce":
		provider = gce.New(gce.Config{MetadataURL: a.MetadataURL, PreemptionNotice: a.Cloud.PreemptionNotice, BootID: bootID}, a.node)
	default:
		return nil, fmt.Errorf("agent: Config.Cloud.Name is %q; want aws, azure or gce", a.Cloud.Name)
	}
	if a.needsGroup() || len(a.TargetGroups)+len(a.ClassicBalancers) > 0 {
		return nil, fmt.Errorf("agent: the settings for Auto Scaling groups and load balancers do not work on %s", a.Cloud.Name)
	}
	return provider, nil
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
	a.setUpApprovals()
}

func (a *agent) setUpApprovals() {
	tries := promauto.With(a.registry).NewCounterVec(prometheus.CounterOpts{
		Name: "nodesteward_approvals_total", Help: "Tries to let an event start early after its drain: approved, withheld or failed.",
	}, []string{"result"})
	if a.cloud.Approve == nil || a.DryRun != nil {
		return
	}
	approved, withheld, failed := tries.WithLabelValues("approved"), tries.WithLabelValues("withheld"), tries.WithLabelValues("failed")
	a.loop(cloud.Approver{
		Approve: a.cloud.Approve, Changed: a.drain.Changed,
		Record: func() *departure.Record { return a.drain.Status().Record },
		Report: func(n departure.Notice, err error) {
			switch {
			case err == nil:
				approved.Inc()
				a.event(corev1.EventTypeNormal, "EventApproved", fmt.Sprintf("The node is drained, so %s may start now", n))
			case errors.As(err, new(cloud.NotApproved)):
				withheld.Inc()
				a.event(corev1.EventTypeNormal, "ApprovalWithheld", fmt.Sprintf("The agent does not approve %s: %s", n, err))
			default:
				failed.Inc()
				a.event(corev1.EventTypeWarning, "ApprovalFailed", fmt.Sprintf("Cannot approve %s; trying again: %s", n, err))
			}
		},
	}.Run)
}

func (a *agent) setCloudCheck(name string, err error) {
	if changed := a.checks.set(name, err); changed && errors.Is(err, cloud.ErrOtherInstance) {
		a.event(corev1.EventTypeWarning, "IdentityMismatch", err.Error())
	} else if changed && name == departure.CheckIdentity && err == nil {
		known := a.cloud.Machine.Describe()
		a.drain.Describe(func(m *departure.Machine) {
			m.InstanceID, m.Born = known.ID, departure.Earliest(m.Born, known.Launched)
		})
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
