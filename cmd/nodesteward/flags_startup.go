package main

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/agent"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/startup"
)

// addStartupFlags defines the flags that fill config. The result checks them after parsing.
func addStartupFlags(flags *pflag.FlagSet, config *agent.StartupConfig) (check func() error) {
	var names []string
	cli.ListVar(flags, &names, "wait-for-daemonset",
		"NAMESPACE/NAME of a DaemonSet that must be ready on the node before its start-up taint is lifted (repeatable)")
	cli.DurationVar(flags, &config.Timeout, "startup-timeout", startup.DefaultTimeout,
		"the node's age at which a start-up taint that is still there is reported")
	return func() error {
		if config.Timeout == 0 {
			return cli.Usagef("--startup-timeout is 0; want some time, such as 10m")
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			set, err := startup.ParseDaemonSet(name)
			if err != nil {
				return cli.Usagef("--wait-for-daemonset: %w", err)
			}
			config.DaemonSets = append(config.DaemonSets, set)
		}
		return nil
	}
}
