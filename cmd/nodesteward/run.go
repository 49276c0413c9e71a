package main

import (
	"cmp"
	"errors"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/exporter-toolkit/web"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesteward/nodesteward/agent"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/notify"
)

// runOptions holds the flags of run: most go straight into the agent's Config.
type runOptions struct {
	agent.Config
	cluster  cli.Cluster
	logging  cli.Logging
	metadata metadataFlags
	dryRun   bool
}

func newRunCommand() *cobra.Command {
	o := runOptions{Config: agent.DefaultConfig()}
	cmd := &cobra.Command{Use: "run", Short: "Run the agent on a node", Args: cli.Args(0, 0)}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.addAgentFlags(flags)
	addPolicyFlags(flags, &o.Config)
	addStepFlags(flags, &o.Config)
	addNotifyFlags(flags, &o.Notify)
	checkLifespan := addLifespanFlags(flags, &o.Config)
	checkContainers := addContainerFlags(flags, &o.Config)
	checkStartup := addStartupFlags(flags, &o.Startup)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		o.Policy.RebalanceChosen = flags.Changed("on-rebalance")
		for _, check := range []func() error{o.checkAgent, o.checkPolicy, o.checkSteps, checkLifespan, checkContainers, checkStartup} {
			if err := check(); err != nil {
				return err
			}
		}
		o.Cluster, err = o.cluster.OwnConfig()
		if err != nil {
			return err
		}
		if o.dryRun {
			o.DryRun = cmd.OutOrStdout()
		}
		tuneAgentProcess()
		o.Release, o.Log = release(), o.logging.Logger(cmd.ErrOrStderr())
		o.LogLinesLost = cli.LinesLost(cmd)
		return agent.Run(cmd.Context(), o.Config)
	}
	return cmd
}

func (o *runOptions) addAgentFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.NodeName, "node-name", "", "the Node to look after: the pod's spec.nodeName (required)")
	o.addCloudFlags(flags)
	flags.StringVar(&o.PodName, "pod-name", "", "the agent's own pod, which is never evicted")
	flags.StringVar(&o.Namespace, "namespace", "", "namespace of that pod and of the agents' Leases (default: its own, else default)")
	o.cluster.AddFlags(flags)
	flags.StringVar(&o.Listen, "listen", o.Listen, "address for metrics, health checks and status")
	flags.StringVar(&o.WebConfigFile, "web-config-file", "", "exporter-toolkit file that adds TLS or authentication to that address")
	flags.StringVar(&o.ProcRoot, "proc-root", o.ProcRoot, "the host's /proc; empty turns GC sampling off")
	cli.DurationVar(flags, &o.HistoryTTL, "history-ttl", o.HistoryTTL, "how long the record of a departure is kept; 0 stores none")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print each drain's plan, and change nothing")
	o.logging.AddFlags(flags)
}

func (o *runOptions) checkAgent() error {
	if len(validation.IsDNS1123Subdomain(o.NodeName)) > 0 {
		return cli.Usagef("--node-name is %q; want the name of this Node, such as ip-10-0-1-7.ec2.internal", o.NodeName)
	}
	if err := o.checkCloud(); err != nil {
		return err
	}
	o.Namespace = cmp.Or(o.Namespace, ownNamespace())
	if len(validation.IsDNS1123Label(o.Namespace)) > 0 {
		return cli.Usagef("--namespace is %q; want a namespace's name, such as kube-system", o.Namespace)
	}
	_, port, err := net.SplitHostPort(o.Listen)
	if _, badPort := strconv.ParseUint(port, 10, 16); errors.Join(err, badPort) != nil {
		return cli.Usagef("--listen is %q; want host:port, such as 127.0.0.1:9873 or [::1]:9873", o.Listen)
	}
	if err := web.Validate(o.WebConfigFile); err != nil {
		return cli.Usagef("--web-config-file: %w", err)
	}
	if _, err := notify.New(o.Notify); err != nil {
		return cli.Usagef("%w", err)
	}
	return nil
}

func ownNamespace() string {
	name, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // absent outside a pod
	return cmp.Or(strings.TrimSpace(string(name)), "default")
}

func addPolicyFlags(flags *pflag.FlagSet, c *agent.Config) {
	p := &c.Policy
	const (
		ignore, mark, cordon   = departure.Ignore, departure.Mark, departure.Cordon
		drain, replace, retire = departure.Drain, departure.Replace, departure.Retire
	)
	cli.ChoiceVar(flags, &p.OnSpot, "on-spot", p.OnSpot, "action on a spot notice", ignore, mark, cordon, drain, retire)
	cli.ChoiceVar(flags, &p.OnRebalance, "on-rebalance", p.OnRebalance,
		"action on a rebalance recommendation", ignore, mark, cordon, drain, replace)
	cli.ChoiceVar(flags, &p.OnMaintenance, "on-maintenance", p.OnMaintenance,
		"action on scheduled maintenance", ignore, mark, cordon, drain, replace)
	cli.ChoiceVar(flags, &p.OnASG, "on-asg", p.OnASG,
		"action when the Auto Scaling group or scale set ends the instance's service", ignore, mark, cordon, drain, retire)
	cli.ChoiceVar(flags, &p.OnShutdown, "on-shutdown", p.OnShutdown, "action when the host shuts down", ignore, cordon, drain)
	cli.ChoiceVar(flags, &p.OnExpiry, "on-expiry", p.OnExpiry, "action at --max-lifespan", ignore, mark, replace)
	cli.ChoiceVar(flags, &p.OnUnhealthy, "on-unhealthy", p.OnUnhealthy,
		"action on an --unhealthy-condition", ignore, mark, cordon, drain, departure.Reboot, replace)
	flags.Var(&conditionList{conditions: &c.Unhealthy}, "unhealthy-condition",
		"Node condition that makes the node unhealthy, as TYPE=STATUS:DURATION (repeatable; default: the lasting faults "+
			"of node-problem-detector and EKS's node monitoring agent)")
	flags.BoolVar(&c.LaunchFirst, "launch-first", c.LaunchFirst,
		"have a voluntary replacement launch the new instance before the drain, where the group and the role allow it")

	cli.DurationVar(flags, &p.MaintenanceLead, "maintenance-lead", p.MaintenanceLead, "how long before scheduled maintenance to act")
	cli.DurationVar(flags, &p.RebalanceTTL, "rebalance-ttl", p.RebalanceTTL, "how long a rebalance recommendation stays in force")
	cli.DurationVar(flags, &p.RebalanceMinAge, "rebalance-min-age", p.RebalanceMinAge,
		"a younger node is only marked on a rebalance recommendation")
	cli.DurationVar(flags, &p.DrainTimeout, "drain-timeout", p.DrainTimeout,
		"when a voluntary drain gives up, and the deadline under --asg-hook")
	flags.StringVar(&p.ASGHook, "asg-hook", "", "the terminating lifecycle hook to hold and complete")
	cli.DurationVar(flags, &p.ASGDeadline, "asg-deadline", p.ASGDeadline,
		"without --asg-hook: how long the instance is known to live once its group terminates it")
	flags.BoolVar(&p.AllowControlPlane, "allow-control-plane", false, "treat a control-plane node like any other")
	flags.Var(&c.MaxConcurrent, "max-concurrent", "nodes that may drain at once, unless a deadline is near: a number or a share")
	flags.StringVar(&c.GroupLabel, "group-label", "", groupLabelHelp+" (default: that of EKS, Karpenter, eksctl, kOps, AKS or GKE)")
	cli.DurationVar(flags, &p.WaitForJobs, "wait-for-jobs", p.WaitForJobs, "how long an automatic drain lets running Jobs finish")
	cli.DurationVar(flags, &p.ReadyTimeout, "ready-timeout", p.ReadyTimeout,
		"how long after an automatic reboot or replacement the node's workloads may take to be back, before its group is halted")
	flags.StringVar(&c.RebootSentinel, "reboot-sentinel", "",
		"drain and reboot the node when this file exists, such as /run/reboot-required")
	flags.Var(&p.Window, "window", `when automatic drains may start, such as "Mon-Fri 09:00-17:00 Europe/Berlin"`)
}

func (o *runOptions) checkPolicy() error {
	p := o.Policy
	for _, f := range []struct {
		name  string
		value time.Duration
	}{
		{"maintenance-lead", p.MaintenanceLead}, {"rebalance-ttl", p.RebalanceTTL},
		{"drain-timeout", p.DrainTimeout}, {"ready-timeout", p.ReadyTimeout},
	} {
		if f.value == 0 {
			return cli.Usagef("--%s is 0; want some time, such as 1h", f.name)
		}
	}
	if err := checkGroupLabel(o.GroupLabel); err != nil {
		return err
	}
	if o.RebootSentinel != "" && !path.IsAbs(o.RebootSentinel) {
		return cli.Usagef("--reboot-sentinel is %q; want a whole path, such as /run/reboot-required", o.RebootSentinel)
	}
	if p.ASGHook != "" && p.OnASG < departure.Drain {
		return cli.Usagef("--on-asg is %s, so --asg-hook would never be completed; want drain or retire", p.OnASG)
	}
	if o.MetadataURL != "" {
		return nil
	}
	for _, f := range []struct {
		name string
		set  bool
	}{
		{"asg-hook", p.ASGHook != ""}, {"on-expiry=replace", p.OnExpiry == departure.Replace}, {"asg-balancers", o.AttachedBalancers},
		{"on-unhealthy=replace", p.OnUnhealthy == departure.Replace},
		{"target-group", len(o.TargetGroups) > 0}, {"classic-lb", len(o.ClassicBalancers) > 0},
	} {
		if f.set {
			return cli.Usagef("--%s must know the instance, so it needs a metadata service, such as --imds-endpoint=ec2", f.name)
		}
	}
	return nil
}

func addStepFlags(flags *pflag.FlagSet, c *agent.Config) {
	flags.BoolVar(&c.Surge, "surge", c.Surge, "start a pod's replacement before the pod is evicted, whoever drains the node")
	cli.DurationVar(flags, &c.SurgeTimeout, "surge-timeout", c.SurgeTimeout,
		"without a deadline: how long a pod waits for its replacement or its turn, and a node for its workloads")
	cli.DurationVar(flags, &c.BalancerWait, "lb-wait", c.BalancerWait,
		"how long pods that take balancer traffic on this node wait after the mark")
	cli.DurationVar(flags, &c.Linger, "lb-linger", c.Linger, "how long the node keeps forwarding after the mark")
	cli.ListVar(flags, &c.TargetGroups, "target-group", "target group to deregister from, by ARN or name (repeatable)")
	cli.ListVar(flags, &c.ClassicBalancers, "classic-lb", "classic load balancer to deregister from (repeatable)")
	flags.BoolVar(&c.AttachedBalancers, "asg-balancers", false,
		"deregister from the balancers attached to the instance's Auto Scaling group")
	flags.BoolVar(&c.NodeConditions, "node-conditions", false, "set the Node's conditions MaintenancePlanned, DrainInProgress and Drained")
	flags.StringVar(&c.BeforeStopUnit, "before-stop-unit", "", "systemd unit to run once the pods are gone")
	cli.DurationVar(flags, &c.BeforeStopTimeout, "before-stop-timeout", c.BeforeStopTimeout, "how long to wait for that unit")
	flags.StringVar(&c.KubeletUnit, "kubelet-unit", c.KubeletUnit, "systemd unit to stop before the Node is deleted; empty turns both off")
}

func (o *runOptions) checkSteps() error {
	if o.SurgeTimeout == 0 {
		return cli.Usagef("--surge-timeout is 0; want some time, such as 10m, or --surge=false")
	}
	if o.BeforeStopTimeout == 0 {
		return cli.Usagef("--before-stop-timeout is 0; want some time, such as 30s")
	}
	// systemctl takes a name that ends in no unit type for a service, but D-Bus does not.
	unitTypes := []string{
		".service", ".socket", ".target", ".device", ".mount", ".automount", ".swap", ".timer", ".path", ".slice", ".scope",
	}
	for _, unit := range []*string{&o.KubeletUnit, &o.BeforeStopUnit} {
		if *unit != "" && !slices.Contains(unitTypes, path.Ext(*unit)) {
			*unit += ".service"
		}
	}
	return nil
}

func addNotifyFlags(flags *pflag.FlagSet, c *notify.Config) {
	flags.StringVar(&c.URL, "notify-url", "", "URL that is told when a drain starts and finishes")
	flags.StringVar(&c.URLFile, "notify-url-file", "", "file that holds that URL")
	flags.StringVar(&c.Template, "notify-template", "", "Go template of the body (default: JSON for Slack)")
	flags.StringVar(&c.TemplateFile, "notify-template-file", "", "file that holds that template")
	flags.StringArrayVar(&c.Headers, "notify-header", nil, `header to send, as "Name: value" (repeatable)`)
}
