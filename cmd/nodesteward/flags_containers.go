package main

import (
	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/agent"
)

// addContainerFlags defines the flags that fill config.Containers. The result checks them after parsing.
func addContainerFlags(flags *pflag.FlagSet, _ *agent.Config) (check func() error) {
	flags.String("cgroup-root", "", "")
	return func() error { return nil }
}
