package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/command/top"
	"github.com/nodesteward/nodesteward/internal/throttling"
)

// containerLogs is where the kubelet keeps a link for each container, named after its pod.
const containerLogs = "/var/log/containers"

func newTopCommand() *cobra.Command {
	var (
		options  top.Options
		sampling throttling.Settings
		url      string
		all      bool
	)
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show which containers are throttled, and whether garbage collection is the cause",
		Long: "Show which containers are throttled, and whether garbage collection is the cause, worst first.\n" +
			"It reads this machine, or with --url an agent, whose own thresholds then apply.",
		Example: "  nodesteward top --url http://10.0.0.7:9873\n  nodesteward top --all --once -o json",
		Args:    cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			sampling.Interval = options.Interval
			if err := checkSampling(sampling, "--interval"); err != nil {
				return err
			}
			source := top.Machine(sampling.NewSampler(), all, containerLogs)
			var err error
			switch {
			case url != "" && all:
				return cli.Usagef("--all reads this machine and --url an agent; give one of them")
			case url != "":
				if source, err = top.Agent(url); err != nil {
					return cli.Usagef("invalid value for --url: %w", err)
				}
			case sampling.CgroupRoot == "":
				return cli.Usagef("--cgroup-root is empty; want a cgroup tree such as /sys/fs/cgroup, or --url")
			}
			return top.Run(cmd.Context(), source, options, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&url, "url", "", "read the agent at this address, and not this machine")
	flags.BoolVar(&all, "all", false, "also show every other cgroup that has a CPU quota")
	flags.BoolVar(&options.Once, "once", false, "print one report and exit; on this machine, it covers one --interval")
	cli.DurationVar(flags, &options.Interval, "interval", 2*time.Second, "time between reports")
	cli.FormatVar(flags, &options.Format)
	thresholds := cgroup.DefaultThresholds()
	thresholds.Warmup = 0 // whoever watches wants to see what happens now
	addSamplingFlags(flags, &sampling, thresholds)
	flags.StringVar(&sampling.ProcRoot, "proc-root", "/proc", "the host's /proc; empty turns GC sampling off")
	return cmd
}
