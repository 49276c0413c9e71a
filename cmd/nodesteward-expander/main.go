// Command nodesteward-expander serves cluster-autoscaler's gRPC expander. `nodesteward expander` runs it, with its own arguments.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
	command "github.com/nodesteward/nodesteward/internal/command/expander"
	"github.com/nodesteward/nodesteward/internal/expander"
	"github.com/nodesteward/nodesteward/internal/expander/server"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/serving"
	"github.com/nodesteward/nodesteward/internal/serving/servingcert"
)

func main() {
	root := &cobra.Command{
		Use: "nodesteward", SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return cli.ApplyEnv(cmd.Flags()) },
	}
	cmd := cli.BufferOutput(command.NewCommand(serve))
	cli.AcceptLooseValues(cmd.Flags())
	root.AddCommand(cmd)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "nodesteward:", cli.Escape(err.Error()))
	}
	cli.FlushOutput(cmd)
	switch {
	case errors.As(err, &cli.UsageError{}):
		os.Exit(2)
	case err != nil:
		os.Exit(1)
	}
}

func serve(cmd *cobra.Command, o *command.Options) error {
	ctx, log := cmd.Context(), o.Logging.Logger(cmd.ErrOrStderr())
	cluster, err := o.Cluster.OwnConfig()
	if err != nil {
		return err
	}
	api, err := kube.New(cluster)
	if err != nil {
		return err
	}

	var certificates serving.Certificates
	if o.Secret != "" {
		authority := &servingcert.Authority{
			Secrets: api.Secrets(o.Namespace), Secret: o.Secret, ConfigMap: o.CAConfigMap, Host: o.Host, Log: log,
		}
		if o.CAConfigMap != "" {
			authority.ConfigMaps = api.ConfigMaps(o.CANamespace)
		}
		certificates = authority
	} else {
		certificates, err = servingcert.LoadFiles(ctx, o.CertFile, o.KeyFile)
		if err != nil {
			return err
		}
	}

	calls, probes, err := serving.Listen(ctx, o.Listen, o.MetricsListen)
	if err != nil {
		return err
	}
	config := server.Config{
		Config:       expander.Config{AvoidFor: o.AvoidFor, SharesFile: o.SharesFile, GroupLabel: o.GroupLabel},
		SyncInterval: o.SyncInterval, ShutdownDelay: o.ShutdownDelay,
	}
	return server.New(config, api.Leases(o.Namespace), api.Nodes(), certificates, log).Run(ctx, calls, probes)
}
