// Package agent wires nodesteward's parts together, runs their loops and serves the node's port.
package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/host/systemd"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/startup"
)

// agent holds the parts. They are all made before any loop starts.
type agent struct {
	Config
	registry *prometheus.Registry
	mux      *http.ServeMux
	checks   *checks
	events   recorders

	node     *node.Client
	cloud    *cloud.Provider
	slots    *fleet.Slots
	drain    *drain.Controller
	lifespan *lifespanKeeper
	gate     *startup.Gate
	others   *otherDrains
	launcher *launcher
	// machine is what was known of the host at start-up.
	machine departure.Machine

	// loops run side by side until the agent stops. None ends the others.
	loops []func(context.Context)
}

// Run runs the agent until ctx ends. It returns an error only for settings that it cannot start with:
// whatever fails later is retried, and shows in /readyz, the metrics and the log.
func Run(ctx context.Context, config Config) error {
	a, err := newAgent(config)
	if err != nil {
		return err
	}
	a.Log.Info("starting", "version", a.Release, "node", a.NodeName, "dryRun", a.DryRun != nil)
	a.startEvents(ctx)
	var running sync.WaitGroup
	for _, loop := range a.loops {
		running.Go(func() { loop(ctx) })
	}
	running.Wait()
	a.slots.Close()
	a.Log.Info("stopped")
	return nil
}

func newAgent(config Config) (*agent, error) {
	if config.Cluster == nil || config.NodeName == "" {
		return nil, errors.New("agent: Config.Cluster and Config.NodeName are required")
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	a := &agent{Config: config, registry: prometheus.NewRegistry(), mux: http.NewServeMux(), checks: newChecks(config.Log)}
	return a, a.setUp()
}

func (a *agent) loop(loops ...func(context.Context)) { a.loops = append(a.loops, loops...) }

func (a *agent) setUp() error {
	cluster := rest.CopyConfig(a.Cluster)
	cluster.UserAgent = "nodesteward/" + a.Release
	cluster.Wrap(kube.Hedge)
	api, err := kube.New(cluster)
	if err != nil {
		return err
	}
	a.node = node.New(api, a.NodeName)
	if a.DryRun != nil {
		a.node.DryRun(a.Log)
	}
	a.checks.expect(departure.CheckAPI)
	a.loop(a.node.Watch, a.watchAPI)
	a.setUpEvents(api)
	a.cloud, err = a.newProvider()
	if err != nil {
		return err
	}
	a.lifespan, err = a.setUpLifespan()
	if err != nil {
		return err
	}
	if err := a.setUpDrain(api); err != nil {
		return err
	}
	if err := a.setUpContainers(); err != nil {
		return err
	}
	if err := a.setUpStartup(api); err != nil {
		return err
	}
	a.setUpUnhealthy(api)
	a.setUpCloud()
	a.setUpMetrics()
	a.setUpRoutes()
	a.loop(a.publishReport, a.serve)
	return nil
}

func (a *agent) setUpDrain(api *kube.Client) error {
	reporter, err := a.newReporter(api)
	if err != nil {
		return err
	}
	leases := api.Leases(a.Namespace)
	host := systemd.New(a.KubeletUnit, a.BeforeStopUnit)
	checker := &recovery.Checker{API: api}
	a.slots = fleet.New(fleet.Config{
		Leases: leases, Nodes: api.Nodes(), Node: a.NodeName, Limit: a.MaxConcurrent, Recovery: checker, Log: a.Log,
	})
	a.machine = a.readMachine()
	config := drain.Config{
		Policy:       a.Policy,
		Self:         types.NamespacedName{Namespace: a.Namespace, Name: a.PodName},
		BalancerWait: a.BalancerWait,
		Linger:       a.Linger,
		StopKubelet:  a.KubeletUnit != "",
		Surge:        a.Surge,
		SurgeTimeout: a.SurgeTimeout,
		LaunchFirst:  a.LaunchFirst,
		GroupLabel:   a.GroupLabel,
		BootID:       a.machine.BootID,
		Preview:      a.DryRun,

		Node:           a.node,
		Pods:           eviction.Client{API: api, Node: a.NodeName},
		Workloads:      api,
		Turns:          fleet.Turns{Leases: leases},
		Recovery:       checker,
		Promises:       a.lifespan,
		Slots:          a.slots,
		Group:          a.cloud.Group,
		Launcher:       a.setUpLauncher(),
		Launches:       launches{a.slots, checker, api},
		Balancers:      a.cloud.Balancers,
		Terms:          a.cloud.Terms,
		Host:           host,
		Departed:       &fleet.Departed{Leases: leases, Node: a.node},
		FindAutoscaler: api.HasClusterAutoscaler,
		Reporter:       reporter,
		Now:            time.Now,
		Log:            a.Log,
	}
	if a.BeforeStopUnit != "" {
		config.BeforeStopTimeout = a.BeforeStopTimeout
	}
	if a.KubeletUnit != "" || a.BeforeStopUnit != "" {
		a.probe(departure.CheckSystemd, host.Probe)
	}
	// A dry run must not delay a real shutdown.
	if a.Policy.OnShutdown != departure.Ignore && a.DryRun == nil {
		logind := systemd.NewLogind()
		config.Inhibitor = logind
		a.checks.expect(departure.CheckLogind)
		a.loop(func(ctx context.Context) { a.watchShutdown(ctx, logind) })
	}

	a.drain = drain.New(config)
	a.drain.Describe(func(m *departure.Machine) { *m = a.machine })
	a.loop(a.drain.Run, a.watchRecord, a.watchSentinel)
	a.others = newOtherDrains(reporter)
	if a.DryRun == nil {
		a.loop(a.freeReplacedSlot, a.others.run)
	}
	if a.NodeConditions && a.DryRun == nil {
		a.loop(a.publishConditions)
	}
	return nil
}
