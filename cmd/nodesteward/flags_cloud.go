package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// longPreemptionNotice is the only one besides 0 that a VM can be created with.
const longPreemptionNotice = 2 * time.Minute

// namedEndpoints has the cloud that each name stands for, and its URL unless package imds knows it.
var namedEndpoints = map[string]struct{ cloud, url string }{
	"ec2": {cloud: "aws"}, "ec2-ipv6": {cloud: "aws"},
	"azure": {"azure", "http://169.254.169.254"}, "gce": {"gce", "http://169.254.169.254"},
}

// metadataFlags holds what checkCloud turns into the agent's MetadataURL and cloud.
type metadataFlags struct {
	endpoint string
	cloud    *pflag.Flag
}

func (o *runOptions) addCloudFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.metadata.endpoint, "imds-endpoint", "",
		"instance metadata service: ec2, ec2-ipv6, azure, gce, a URL, or none (required)")
	cli.ChoiceVar(flags, &o.Cloud.Name, "cloud", "aws", "the cloud, unless --imds-endpoint names it", "aws", "azure", "gce")
	o.metadata.cloud = flags.Lookup("cloud")
	flags.BoolVar(&o.Cloud.ApproveEvents, "azure-approve-events", false,
		"once the node is drained, let an event that lists this VM alone start early")
	cli.DurationVar(flags, &o.Cloud.PreemptionNotice, "gce-preemption-notice", 0,
		"the preemption notice duration that the VM was created with: 0 or 120s")
}

// checkCloud resolves the endpoint, and refuses the flags of other clouds.
func (o *runOptions) checkCloud() (err error) {
	name := strings.ToLower(strings.TrimSpace(o.metadata.endpoint))
	named := namedEndpoints[name]
	o.MetadataURL = named.url
	if named.url == "" {
		o.MetadataURL, err = imds.Endpoint(o.metadata.endpoint)
		if err != nil {
			return cli.Usagef("--imds-endpoint is missing or wrong; want ec2, ec2-ipv6, azure, gce, none, or a URL with no path, " +
				"such as http://127.0.0.1:1338")
		}
	}
	if o.metadata.cloud.Changed && named.cloud != "" && named.cloud != o.Cloud.Name {
		return cli.Usagef("--cloud is %s, but --imds-endpoint=%s means %s; leave --cloud out", o.Cloud.Name, name, named.cloud)
	}
	o.Cloud.Name = cmp.Or(named.cloud, o.Cloud.Name)

	p := o.Policy
	for _, f := range []struct {
		name, cloud string
		set         bool
	}{
		{"asg-hook", "aws", p.ASGHook != ""},
		{"asg-deadline", "aws", p.ASGDeadline != 0},
		{"asg-balancers", "aws", o.AttachedBalancers},
		{"asg-protect", "aws", o.Lifespan.ProtectInGroup},
		{"target-group", "aws", len(o.TargetGroups) > 0},
		{"classic-lb", "aws", len(o.ClassicBalancers) > 0},
		{"on-rebalance=replace", "aws", p.OnRebalance == departure.Replace},
		{"on-maintenance=replace", "aws", p.OnMaintenance == departure.Replace},
		{"on-unhealthy=replace", "aws", p.OnUnhealthy == departure.Replace},
		{"on-expiry=replace", "aws", p.OnExpiry == departure.Replace},
		{"azure-approve-events", "azure", o.Cloud.ApproveEvents},
		{"gce-preemption-notice", "gce", o.Cloud.PreemptionNotice != 0},
	} {
		if f.set && f.cloud != o.Cloud.Name {
			return cli.Usagef("--%s works only with --cloud=%s, and the cloud is %s", f.name, f.cloud, o.Cloud.Name)
		}
	}
	if o.Cloud.ApproveEvents && o.MetadataURL == "" {
		return cli.Usagef("--azure-approve-events needs a metadata service, such as --imds-endpoint=azure")
	}
	if notice := o.Cloud.PreemptionNotice; notice != 0 && notice != longPreemptionNotice {
		return cli.Usagef("--gce-preemption-notice is %s; want 0 or 120s, as the VM was created with", cli.FormatDuration(notice))
	}
	return nil
}
