package expander

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
)

func TestMistakesNameTheirFlag(t *testing.T) {
	const valid = "--namespace=system --tls-secret=tls --tls-host=expander.system.svc "
	for args, want := range map[string]string{
		valid + "--ca-configmap=kube-system/ca":                               "",
		"--namespace=system --tls-cert-file=a --tls-key-file=b":               "",
		valid + "--namespace=":                                                "--namespace",
		valid + "--listen=9444":                                               "--listen",
		valid + "--group-label=pool=a":                                        "--group-label",
		valid + "--sync-interval=0s":                                          "--sync-interval",
		valid + "--tls-host=expander:443":                                     "--tls-host",
		valid + "--ca-configmap=ca":                                           "--ca-configmap",
		valid + "--tls-cert-file=a":                                           "one source",
		"--namespace=system":                                                  "one source",
		"--namespace=system --tls-key-file=b":                                 "go together",
		"--namespace=a --tls-cert-file=a --tls-key-file=b --ca-configmap=a/b": "needs --tls-secret",
	} {
		cmd := NewCommand(func(*cobra.Command, *Options) error { return nil })
		cmd.SilenceErrors, cmd.SilenceUsage = true, true
		cmd.SetArgs(strings.Fields(args))
		if err := cmd.Execute(); (err == nil) != (want == "") || err != nil && !(errors.As(err, &cli.UsageError{}) && strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
