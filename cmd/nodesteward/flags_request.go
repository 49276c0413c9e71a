package main

import (
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/roll"
	"github.com/nodesteward/nodesteward/internal/departure"
)

const groupLabelHelp = "label whose value a new node must share to count as a replacement"

// requestFlags are the choices that drain and roll share.
type requestFlags struct {
	replace, reboot, ignorePromises, surge, allowDowntime, force bool
	waitForJobs, readyTimeout                                    time.Duration
}

func (o *requestFlags) addTo(flags *pflag.FlagSet, waitForJobs time.Duration) {
	flags.BoolVar(&o.replace, "replace", false, "after the drain, have the Auto Scaling group replace the instance")
	flags.BoolVar(&o.reboot, "reboot", false, "after the drain, reboot the host and put the node back in service")
	flags.BoolVar(&o.allowDowntime, "allow-downtime", false, "evict pods even if that leaves their workloads short; budgets still hold")
	flags.BoolVar(&o.force, "force", false, "evict pods that have no controller, and give up local volumes with their machine")
	cli.DurationVar(flags, &o.waitForJobs, "wait-for-jobs", waitForJobs, "how long running Jobs may take to finish before they are evicted")
	cli.DurationVar(flags, &o.readyTimeout, "ready-timeout", roll.DefaultReadyTimeout,
		"how long a node or its replacement may take to be back, with all that it carried")
	flags.BoolVar(&o.ignorePromises, "ignore-promises", false, "override lifespan promises, but not budgets")
	flags.BoolVar(&o.surge, "surge", true, "start replacements before the pods are evicted, unless the agent has that turned off")
}

func (o *requestFlags) check() error {
	switch {
	case o.replace && o.reboot:
		return cli.Usagef("choose one of --replace and --reboot")
	case o.readyTimeout == 0:
		return cli.Usagef("--ready-timeout is 0; want some time, such as 30m")
	}
	return nil
}

func (o *requestFlags) request() departure.Request {
	r := departure.Request{
		Action: departure.Drain, IgnorePromises: o.ignorePromises, NoSurge: !o.surge,
		Options: departure.Options{WaitForJobs: departure.Duration(o.waitForJobs), AllowDowntime: o.allowDowntime, Force: o.force},
	}
	if o.replace {
		r.Action = departure.Replace
	} else if o.reboot {
		r.Action = departure.Reboot
	}
	if r.Action.ReplacesOrReboots() {
		r.ReadyTimeout = departure.Duration(o.readyTimeout)
	}
	return r
}

func checkGroupLabel(key string) error {
	if key != "" && len(validation.IsQualifiedName(key)) > 0 {
		return cli.Usagef("--group-label is %q; want a label's key without a value, such as eks.amazonaws.com/nodegroup", key)
	}
	return nil
}
