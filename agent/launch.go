package agent

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// launches puts together the cluster's side of a machine that is launched first.
type launches struct {
	*fleet.Slots
	*recovery.Checker
	api *kube.Client
}

func (l launches) PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	return eviction.Client{API: l.api, Node: node}.Pods(ctx)
}

// launcher counts the cloud's answers, and keeps the last one for the report.
type launcher struct {
	cloud.Launcher
	// inUse is set if the agent has a role, or another need for the cloud's API.
	inUse   bool
	results *prometheus.CounterVec
	// able is nil until the cloud has said whether it can launch.
	able    atomic.Pointer[departure.Check]
	changed *wake.Signal
}

// setUpLauncher returns nil on a cloud that cannot launch. An agent with no use for the cloud's API asks it nothing ahead of time.
func (a *agent) setUpLauncher() cloud.Launcher {
	results := promauto.With(a.registry).NewCounterVec(prometheus.CounterOpts{
		Name: "nodesteward_launches_total",
		Help: "Calls to launch the node's replacement first, by result, and such instances that were removed again.",
	}, []string{"result"})
	for _, result := range []string{"launched", "refused", "failed", "removed"} {
		results.WithLabelValues(result)
	}
	a.launcher = &launcher{Launcher: a.cloud.Launcher, results: results, changed: &a.checks.changed}
	if a.cloud.Launcher == nil || a.machine.NoGroup {
		return nil
	}
	// Pod Identity and IRSA set these.
	a.launcher.inUse = os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")+os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "" || a.needsGroup()
	switch {
	case !a.LaunchFirst:
		a.launcher.note(cloud.CannotLaunch(departure.LaunchFirstOff))
	case a.launcher.inUse && a.DryRun == nil:
		a.keepProbing(a.probeLaunch, func(error) {})
	}
	return a.launcher
}

// probeLaunch returns an error if it should be repeated soon. A node that joins during a roll may find its group at its maximum.
func (a *agent) probeLaunch(ctx context.Context) error {
	refusal := a.launcher.CanLaunch(ctx)
	if !errors.As(refusal, new(cloud.CannotLaunch)) {
		return refusal
	}
	if n := a.node.Node(); n != nil && !isNew(n) {
		return nil
	}
	launches, err := a.slots.Launches(ctx)
	if len(launches) > 0 {
		return refusal
	}
	return err
}

func (l *launcher) note(err error) {
	var why cloud.CannotLaunch
	if err == nil || errors.As(err, &why) {
		l.able.Store(&departure.Check{Name: departure.CheckLaunchFirst, OK: err == nil, Problem: string(why)})
		l.changed.Fire()
	}
}

func (l *launcher) CanLaunch(ctx context.Context) error {
	err := l.Launcher.CanLaunch(ctx)
	l.note(err)
	return err
}

func (l *launcher) Launch(ctx context.Context, token string) (string, error) {
	id, err := l.Launcher.Launch(ctx, token)
	l.note(err)
	switch {
	case err == nil:
		l.results.WithLabelValues("launched").Inc()
	case errors.As(err, new(cloud.CannotLaunch)):
		l.results.WithLabelValues("refused").Inc()
	default:
		l.results.WithLabelValues("failed").Inc()
	}
	return id, err
}

func (l *launcher) Remove(ctx context.Context, id string) error {
	err := l.Launcher.Remove(ctx, id)
	if err == nil {
		l.results.WithLabelValues("removed").Inc()
	}
	return err
}
