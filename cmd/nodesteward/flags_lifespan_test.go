package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/nodesteward/nodesteward/internal/cli"
)

func TestDaysFlag(t *testing.T) {
	for _, text := range []string{"14", "014", " 14d ", "336h", "14 days"} {
		var days daysValue
		if err := days.Set(text); err != nil || days != 14 {
			t.Errorf("%q gives %d, %v", text, days, err)
		}
	}
}

func TestLifespanUsageErrors(t *testing.T) {
	const run = "run --node-name=a --imds-endpoint=none "
	for command, want := range map[string]string{
		run + "--max-lifespan=36h":                 "want whole days",
		run + "--max-lifespan=-1":                  "want whole days",
		run + "--max-lifespan=5":                   "--max-lifespan-request is 7d: want 0d to 4d",
		run + "--lifespan=strict":                  "auto, report, prefer, enforce, label or off",
		run + "--asg-protect":                      "needs --lifespan-protect",
		run + "--asg-protect --lifespan-protect":   "needs a metadata service",
		"webhook":                                  "one source of the certificate",
		"webhook --tls-secret=a --tls-key-file=b":  "one source of the certificate",
		"webhook --tls-cert-file=a":                "go together",
		"webhook --tls-secret=a":                   "--tls-host",
		"webhook --listen=9443":                    "--listen",
		"webhook --sync-interval=0s":               "--sync-interval",
		"webhook --request-namespaces=a==b==c":     "want a label selector",
		"webhook --lifespan-request-label=a/b/c":   "--lifespan-request-label",
		"cleanup --imds-endpoint=ftp://127.0.0.1/": "--imds-endpoint",
		"can-retire":                               "argument is missing",
	} {
		root := newRootCommand()
		// No case may get as far as a cluster.
		root.SetArgs(append(strings.Fields(command), "--kubeconfig="+t.TempDir()+"/none"))
		if err := root.ExecuteContext(t.Context()); !errors.As(err, &cli.UsageError{}) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v; want a usage error with %q", command, err, want)
		}
	}
}
