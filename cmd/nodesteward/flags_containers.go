package main

import (
	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/agent"
	"github.com/nodesteward/nodesteward/internal/cli"
)

// addContainerFlags defines the flags that fill config.Containers. The result checks them after parsing.
func addContainerFlags(flags *pflag.FlagSet, config *agent.Config) (check func() error) {
	settings := &config.Containers
	addSamplingFlags(flags, settings, settings.Thresholds)
	t := &settings.Thresholds
	cli.DurationVar(flags, &settings.Interval, "sample-interval", settings.Interval, "time between samples of the containers")
	cli.DurationVar(flags, &t.Hold, "verdict-hold", t.Hold, "how long a bad verdict lasts before the pod gets an Event")
	cli.DurationVar(flags, &t.Release, "pressure-release", t.Release, "how long /v1/pressure stays 503 after a pod was last gc-dominated")
	return func() error {
		settings.ProcRoot = config.ProcRoot
		return checkSampling(*settings, "--sample-interval")
	}
}
