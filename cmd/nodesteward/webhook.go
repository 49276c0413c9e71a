package main

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/agent"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/serving"
	"github.com/nodesteward/nodesteward/internal/serving/servingcert"
	"github.com/nodesteward/nodesteward/internal/webhook"
)

type webhookOptions struct {
	webhook.Config
	cluster cli.Cluster
	logging cli.Logging

	listen, metricsListen                  string
	certFile, keyFile                      string
	namespace, secret, host, configuration string
}

func newWebhookCommand() *cobra.Command {
	var o webhookOptions
	cmd := &cobra.Command{
		Use:   "webhook",
		Short: "Serve the admission webhook that lets other tools' drains surge, and turns lifespan requests into tolerations",
		Long: "Serve the admission webhook. It puts off another tool's eviction of a pod until the agent has replaced the pod,\n" +
			"and keeps each agent's evictions to its own node. It also turns a pod's lifespan request into tolerations,\n" +
			"and adds them to pods that were created while it was down.\n" +
			"Give it the same lifespan flags and --surge-timeout as the agents.",
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.validate(); err != nil {
				return err
			}
			o.LogLinesLost = cli.LinesLost(cmd)
			return o.run(cmd.Context(), o.logging.Logger(cmd.ErrOrStderr()))
		},
	}
	flags := cmd.Flags()
	o.cluster.AddFlags(flags)
	o.logging.AddFlags(flags)
	addSharedLifespanFlags(flags, &o.Mode, &o.Policy)
	flags.BoolVar(&o.Affinity, "lifespan-affinity", false,
		"also add a preferred node affinity, for nodes in label mode (--lifespan=label implies it)")
	selectorVar(flags, &o.Namespaces, "request-namespaces", "", "labels of the namespaces whose pods may ask for a lifespan (default all)")
	flags.StringVar(&o.AgentUser, "agent-user", "",
		"user that the agents run as, such as system:serviceaccount:nodesteward:nodesteward")
	cli.DurationVar(flags, &o.SurgeTimeout, "surge-timeout", agent.DefaultConfig().SurgeTimeout,
		"longest time for which an eviction is put off")
	flags.StringVar(&o.listen, "listen", "127.0.0.1:9443", "address for admission reviews, over TLS")
	flags.StringVar(&o.metricsListen, "metrics-listen", "127.0.0.1:9874", "address for /metrics, /healthz and /readyz")
	flags.StringVar(&o.certFile, "tls-cert-file", "", "certificate to serve, reloaded when it changes")
	flags.StringVar(&o.keyFile, "tls-key-file", "", "key of --tls-cert-file")
	flags.StringVar(&o.secret, "tls-secret", "", "Secret in which to make and renew a certificate, instead of files")
	flags.StringVar(&o.namespace, "namespace", "", "namespace of --tls-secret and of the agents' Leases (default: its own, else default)")
	flags.StringVar(&o.host, "tls-host", "", "name by which the API server calls the webhook, for --tls-secret")
	flags.StringVar(&o.configuration, "webhook-configuration", "", "name of the webhook configurations whose caBundle follows --tls-secret")
	cli.DurationVar(flags, &o.SyncInterval, "sync-interval", 10*time.Second,
		"time between checks for pods that lack tolerations, and between checks of the certificate")
	cli.DurationVar(flags, &o.ShutdownDelay, "shutdown-delay", 5*time.Second, "how long to serve on after SIGTERM")
	return cmd
}

func (o *webhookOptions) validate() error {
	if err := o.Policy.Validate(); err != nil {
		return cli.Usagef("%w", err)
	}
	for flag, address := range map[string]string{"--listen": o.listen, "--metrics-listen": o.metricsListen} {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return cli.Usagef("%s %q: want a host and port, such as :9443", flag, address)
		}
	}
	fromFiles := o.certFile != "" || o.keyFile != ""
	switch {
	case o.SyncInterval < 100*time.Millisecond:
		return cli.Usagef("--sync-interval must be at least 100ms, such as 10s")
	case o.SurgeTimeout == 0:
		return cli.Usagef("--surge-timeout is 0; want the agents' own, such as 10m")
	case fromFiles == (o.secret != ""):
		return cli.Usagef("give one source of the certificate: --tls-secret, or --tls-cert-file and --tls-key-file")
	case fromFiles && (o.certFile == "" || o.keyFile == ""):
		return cli.Usagef("--tls-cert-file and --tls-key-file go together")
	case !fromFiles && (o.host == "" || o.configuration == ""):
		return cli.Usagef(
			"--tls-secret needs --webhook-configuration and --tls-host, such as --tls-host nodesteward-webhook.nodesteward.svc")
	}
	return nil
}

func (o *webhookOptions) run(ctx context.Context, log *slog.Logger) error {
	config, err := o.cluster.OwnConfig()
	if err != nil {
		return err
	}
	api, err := kube.New(config)
	if err != nil {
		return err
	}

	var certificates serving.Certificates
	if o.secret != "" {
		certificates = &servingcert.Managed{
			Secrets: api.Secrets(cmp.Or(o.namespace, ownNamespace())), WebhookConfigurations: api,
			Secret: o.secret, Configuration: o.configuration, Host: o.host,
		}
	} else {
		certificates, err = servingcert.LoadFiles(ctx, o.certFile, o.keyFile)
		if err != nil {
			return err
		}
	}

	reviews, probes, err := serving.Listen(ctx, o.listen, o.metricsListen)
	if err != nil {
		return err
	}
	server := webhook.New(o.Config, api, certificates, log)
	server.ReportSlots(api.Leases(cmp.Or(o.namespace, ownNamespace())))
	return server.Run(ctx, reviews, probes)
}
