package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/agent"
	"github.com/nodesteward/nodesteward/internal/cli"
)

// parseCloud only parses and checks. It starts no agent, so nothing is dialled.
func parseCloud(args string) (agent.Config, error) {
	o := runOptions{Config: agent.DefaultConfig()}
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	o.addCloudFlags(flags)
	addPolicyFlags(flags, &o.Config)
	addStepFlags(flags, &o.Config)
	addLifespanFlags(flags, &o.Config)
	if err := flags.Parse(strings.Split(args, ";")); err != nil {
		return o.Config, err
	}
	err := o.checkCloud()
	return o.Config, err
}

func TestAnEndpointsNameImpliesItsCloud(t *testing.T) {
	const linkLocal = "http://169.254.169.254"
	for args, want := range map[string][2]string{
		"--imds-endpoint=ec2":                                  {"aws", linkLocal},
		"--imds-endpoint=azure;--azure-approve-events":         {"azure", linkLocal},
		"--imds-endpoint= GCE\n;--gce-preemption-notice=2 min": {"gce", linkLocal},
		"--imds-endpoint=gce;--cloud=GCE":                      {"gce", linkLocal},
		"--imds-endpoint=http://127.0.0.1:1":                   {"aws", "http://127.0.0.1:1"},
		"--imds-endpoint=http://127.0.0.1:1/;--cloud=Azure":    {"azure", "http://127.0.0.1:1"},
		"--imds-endpoint=none;--cloud=gce":                     {"gce", ""},
	} {
		config, err := parseCloud(args)
		if got := [2]string{config.Cloud.Name, config.MetadataURL}; got != want || err != nil {
			t.Errorf("%q gives %q (%v), want %q", args, got, err, want)
		}
	}
}

func TestFlagsOfAnotherCloudAreRefusedByName(t *testing.T) {
	refusals := map[string]string{
		"--cloud=azure":                                             "--imds-endpoint is missing",
		"--imds-endpoint=gcp":                                       "azure, gce",
		"--imds-endpoint=azure;--cloud=aws":                         "--cloud is aws",
		"--imds-endpoint=ec2-ipv6;--cloud=gce":                      "--cloud is gce",
		"--imds-endpoint=gce;--azure-approve-events":                "--azure-approve-events works only",
		"--imds-endpoint=none;--cloud=azure;--azure-approve-events": "needs a metadata service",
		"--imds-endpoint=ec2;--gce-preemption-notice=120s":          "--gce-preemption-notice works only",
		"--imds-endpoint=gce;--gce-preemption-notice=30s":           "want 0 or 120s",
	}
	for _, flag := range []string{
		"--asg-hook=a", "--asg-deadline=1m", "--asg-balancers", "--asg-protect", "--target-group=a", "--classic-lb=a",
		"--on-rebalance=replace", "--on-maintenance=replace", "--on-expiry=replace",
	} {
		name, _, _ := strings.Cut(flag, "=")
		refusals["--imds-endpoint=azure;"+flag], refusals["--imds-endpoint=none;--cloud=gce;"+flag] = name, name
		if _, err := parseCloud("--imds-endpoint=ec2;" + flag); err != nil {
			t.Errorf("%s on AWS: %v", flag, err)
		}
	}
	for args, want := range refusals {
		if _, err := parseCloud(args); !errors.As(err, &cli.UsageError{}) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want a usage error with %q", args, err, want)
		}
	}
}
