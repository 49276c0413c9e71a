package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/top"
	"github.com/nodesteward/nodesteward/internal/throttling"
)

// containerLogs is where the kubelet keeps a link for each container, named after its pod.
const containerLogs = "/var/log/containers"

// topFlags holds the flags of top.
type topFlags struct {
	options           top.Options
	query             top.Query
	sampling          throttling.Settings
	kubeconfig        cli.Cluster
	url               string
	agentNamespace    string
	all, wholeCluster bool
}

func newTopCommand() *cobra.Command {
	var f topFlags
	cmd := &cobra.Command{
		Use:   "top [NAME]",
		Short: "Show which containers are throttled, why, and what to set",
		Long: "Show which containers are throttled or starved, whether garbage collection is the cause, and what to set, worst first.\n" +
			"It reads this machine, with --url an agent, or with --cluster the agents of the pods' nodes. " +
			"An agent's own thresholds apply.\n" +
			"NAME is a pod or a workload, such as cart or deployment/cart. -o yaml prints a patch for it, and changes nothing.",
		Example: "  nodesteward top --cluster -n shop\n  nodesteward top --cluster -n shop deployment/cart --by instance-type\n" +
			"  nodesteward top --cluster -n shop deployment/cart -o yaml > patch.yaml\n" +
			"  nodesteward top --url http://10.0.0.7:9873\n  nodesteward top --all --once -o json",
		Args: cli.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(args); err != nil {
				return err
			}
			return f.run(cmd)
		},
	}
	f.add(cmd.Flags())
	return cmd
}

func (f *topFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "url", "", "read the agent at this address, and not this machine")
	flags.BoolVar(&f.wholeCluster, "cluster", false,
		"ask the agents through the API server, once, and show a row for each workload and container")
	cli.AgentNamespaceVar(flags, &f.agentNamespace, "with --cluster, look for the agents only in this namespace")
	cli.NamespaceVar(flags, &f.query.Namespace, "show only the pods of this namespace")
	flags.StringVarP(&f.query.Selector, "selector", "l", "", "show only the pods with these labels, which are read from the API server")
	cli.ChoiceVar(flags, &f.query.By, "by", top.Ungrouped,
		"with --cluster, compare a workload's pods by their nodes'", top.Ungrouped, top.ByInstanceType, top.ByZone)
	flags.BoolVar(&f.query.Trim, "trim", false, "with --cluster or -o yaml, also suggest lower CPU limits")
	f.kubeconfig.AddFlags(flags)
	flags.BoolVar(&f.all, "all", false, "also show every other cgroup that has a CPU quota")
	flags.BoolVar(&f.options.Once, "once", false, "print one report and exit; on this machine, it covers one --interval")
	cli.DurationVar(flags, &f.options.Interval, "interval", 2*time.Second, "time between reports")
	top.FormatVar(flags, &f.options.Format)
	thresholds := cgroup.DefaultThresholds()
	thresholds.Warmup = 0 // whoever watches wants to see what happens now
	addSamplingFlags(flags, &f.sampling, thresholds)
	flags.StringVar(&f.sampling.ProcRoot, "proc-root", "/proc", "the host's /proc; empty turns GC sampling off")
}

func (f *topFlags) check(args []string) error {
	for _, name := range args {
		if err := f.query.Name.Set(name); err != nil {
			return cli.Usagef("invalid name %q: %w", name, err)
		}
	}
	if _, err := labels.Parse(f.query.Selector); err != nil {
		return cli.Usagef("invalid value for --selector: %w", err)
	}
	switch patch := f.options.Format == top.YAML; {
	case f.url != "" && f.all:
		return cli.Usagef("--all reads this machine and --url an agent; give one of them")
	case f.wholeCluster && (f.url != "" || f.all):
		return cli.Usagef("--cluster reads many agents, --url one and --all this machine; give one of them")
	case f.query.By != top.Ungrouped && (patch || !f.wholeCluster):
		return cli.Usagef("--by needs --cluster, and can't go with -o yaml: a patch is for all of a workload's pods")
	case f.query.Trim && !patch && !f.wholeCluster:
		return cli.Usagef("--trim needs --cluster or -o yaml")
	case f.url == "" && !f.wholeCluster && f.sampling.CgroupRoot == "":
		return cli.Usagef("--cgroup-root is empty; want a cgroup tree such as /sys/fs/cgroup, or --url")
	}
	f.sampling.Interval = f.options.Interval
	return checkSampling(f.sampling, "--interval")
}

func (f *topFlags) run(cmd *cobra.Command) (err error) {
	ctx, out, patch := cmd.Context(), cmd.OutOrStdout(), f.options.Format == top.YAML
	source := top.Machine(f.sampling.NewSampler(), f.all, containerLogs)
	if f.url != "" {
		source, err = top.Agent(f.url)
		if err != nil {
			return cli.Usagef("invalid value for --url: %w", err)
		}
	}
	cluster := &top.Cluster{AgentNamespace: f.agentNamespace}
	if f.wholeCluster || patch || f.query.Selector != "" {
		cluster.API, err = f.kubeconfig.Connect()
		if err != nil {
			return err
		}
	}
	if !f.wholeCluster && !patch {
		return top.Run(ctx, top.Filtered(source, f.query.Filter, cluster), f.options, out)
	}

	var only *cgroup.Report
	if !f.wholeCluster {
		only, err = source.Measure(ctx, f.options.Interval)
		if err != nil {
			return err
		}
	}
	done := cli.Busy(cmd.ErrOrStderr(), "Asking the agents")
	summary, err := cluster.Summarize(ctx, f.query, only)
	done()
	if err != nil {
		return err
	}
	if !patch {
		return cli.Print(out, f.options.Format, summary, summary.Print)
	}
	for _, note := range summary.Notes() {
		cmd.PrintErrln("nodesteward:", cli.Escape(note))
	}
	text, err := cluster.Patch(ctx, summary)
	if errors.Is(err, top.ErrNothingToChange) {
		text, err = fmt.Sprintf("# %s\n{}\n", cli.Escape(err.Error())), nil // kubectl patch takes it, and changes nothing
	}
	if err == nil {
		_, err = io.WriteString(out, text)
	}
	return err
}
