// Package expander holds the flags of `nodesteward expander`, which two binaries parse: nodesteward, for its help
// and its errors, and nodesteward-expander, which serves. It must not import gRPC.
package expander

import (
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// Program is the binary that serves. It lies beside nodesteward.
const Program = "nodesteward-expander"

// Options holds the flags.
type Options struct {
	Cluster cli.Cluster
	Logging cli.Logging

	AvoidFor                    time.Duration
	SharesFile, GroupLabel      string
	Namespace                   string
	Listen, MetricsListen       string
	CertFile, KeyFile           string
	Secret, Host                string
	SyncInterval, ShutdownDelay time.Duration
	// CANamespace and CAConfigMap are the two parts of --ca-configmap.
	CANamespace, CAConfigMap string
}

// NewCommand returns the command, which calls run with valid options.
func NewCommand(run func(*cobra.Command, *Options) error) *cobra.Command {
	var o Options
	var configMap string
	cmd := &cobra.Command{
		Use:   "expander",
		Short: "Serve cluster-autoscaler's gRPC expander, which steers new nodes away from spot notices",
		Long: "Serve cluster-autoscaler's gRPC expander. It drops the spot groups whose instance type and zone had a notice lately,\n" +
			"and of the others it chooses the one that is furthest below its share of the cluster's CPUs.\n" +
			"It runs the program " + Program + ", which must be in the same folder as this one.",
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.validate(configMap); err != nil {
				return err
			}
			return run(cmd, &o)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	cli.DurationVar(flags, &o.AvoidFor, "avoid-for", 30*time.Minute,
		"how long a spot or rebalance notice counts against its instance type and zone")
	flags.StringVar(&o.SharesFile, "shares-file", "", "YAML file of target shares by instance type or group, reloaded when it changes")
	flags.StringVar(&o.GroupLabel, "group-label", "",
		"node label that names the groups of --shares-file (default: that of EKS, eksctl, kOps, AKS or GKE)")
	flags.StringVar(&o.Namespace, "namespace", "", "namespace of the agents' history and of --tls-secret (required)")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:9444", "address for gRPC, over TLS")
	flags.StringVar(&o.MetricsListen, "metrics-listen", "127.0.0.1:9875", "address for /metrics, /healthz and /readyz")
	flags.StringVar(&o.Secret, "tls-secret", "", "Secret in which to make and keep a certificate authority, instead of files")
	flags.StringVar(&o.Host, "tls-host", "", "name by which the autoscaler calls the expander, for --tls-secret")
	flags.StringVar(&configMap, "ca-configmap", "",
		"NAMESPACE/NAME of a ConfigMap to fill with that authority's certificate, for the autoscaler to mount")
	flags.StringVar(&o.CertFile, "tls-cert-file", "", "certificate to serve, reloaded when it changes")
	flags.StringVar(&o.KeyFile, "tls-key-file", "", "key of --tls-cert-file")
	cli.DurationVar(flags, &o.SyncInterval, "sync-interval", 10*time.Second, "time between checks of --shares-file and of the certificate")
	cli.DurationVar(flags, &o.ShutdownDelay, "shutdown-delay", 5*time.Second, "how long to serve on after SIGTERM")
	o.Cluster.AddFlags(flags)
	o.Logging.AddFlags(flags)
	return cmd
}

func (o *Options) validate(configMap string) error {
	for _, f := range [][2]string{{"--listen", o.Listen}, {"--metrics-listen", o.MetricsListen}} {
		if _, _, err := net.SplitHostPort(f[1]); err != nil {
			return cli.Usagef("%s is %q; want a host and port, such as :9444", f[0], f[1])
		}
	}
	o.CANamespace, o.CAConfigMap, _ = strings.Cut(configMap, "/")
	fromFiles := o.CertFile != "" || o.KeyFile != ""
	switch {
	case len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return cli.Usagef("--namespace is %q; want the agents' namespace, such as nodesteward", o.Namespace)
	case o.GroupLabel != "" && len(validation.IsQualifiedName(o.GroupLabel)) > 0:
		return cli.Usagef("--group-label is %q; want a label's key, such as example.com/pool", o.GroupLabel)
	case o.SyncInterval < 100*time.Millisecond:
		return cli.Usagef("--sync-interval must be at least 100ms, such as 10s")
	case fromFiles == (o.Secret != ""):
		return cli.Usagef("give one source of the certificate: --tls-secret, or --tls-cert-file and --tls-key-file")
	case fromFiles && (o.CertFile == "" || o.KeyFile == ""):
		return cli.Usagef("--tls-cert-file and --tls-key-file go together")
	case fromFiles && configMap != "":
		return cli.Usagef("--ca-configmap needs --tls-secret")
	case !fromFiles && net.ParseIP(o.Host) == nil && len(validation.IsDNS1123Subdomain(o.Host)) > 0:
		return cli.Usagef("--tls-host is %q; want a name without a port, such as nodesteward-expander.nodesteward.svc", o.Host)
	case configMap != "" && len(validation.IsDNS1123Label(o.CANamespace))+len(validation.IsDNS1123Subdomain(o.CAConfigMap)) > 0:
		return cli.Usagef("--ca-configmap is %q; want NAMESPACE/NAME, such as kube-system/nodesteward-expander-ca", configMap)
	}
	return nil
}
