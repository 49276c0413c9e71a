// Command nodesteward drains a Kubernetes node before its machine goes, publishes the node's
// remaining life, and reports CPU throttling and GC pressure per container.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // --window names a time zone, and the host may have no database

	containerdlog "github.com/containerd/log"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/internal/cli"
)

func main() {
	// client-go logs the errors that it also returns. The servers turn its log back on.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	// containerd/cgroups would log an odd file at every sample. The sampler counts it, and logs it once.
	containerdlog.L.Logger.SetOutput(io.Discard)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	cmd, err := newRootCommand().ExecuteContextC(ctx)
	stop()
	if err != nil && !errors.Is(err, cli.ErrNo) {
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

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "nodesteward",
		Short: "Drain a node before its machine goes, say how long it has, and say why containers are slow",
		Long: "nodesteward drains a Kubernetes node before its machine goes, publishes the node's remaining life,\n" +
			"and reports CPU throttling and GC pressure per container.\n\n" +
			"Every flag is also a variable: --lb-wait is NODESTEWARD_LB_WAIT.",
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			return cli.Usagef("unknown command %q; nodesteward --help lists them", args[0])
		},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return cli.ApplyEnv(cmd.Flags()) },
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return cli.Usagef("%w (see %s --help)", err, cmd.CommandPath())
	})
	for _, cmd := range []*cobra.Command{
		cli.BufferOutput(newRunCommand()), newDrainCommand(), newRollCommand(), newPauseCommand(), newResumeCommand(),
		newStatusCommand(), newHistoryCommand(), newCanRetireCommand(), newTopCommand(), newImagesCommand(),
		newDoctorCommand(), cli.BufferOutput(newWebhookCommand()), newExpanderCommand(), newCleanupCommand(), newVersionCommand(),
	} {
		cli.AcceptLooseValues(cmd.Flags())
		root.AddCommand(cmd)
	}
	return root
}
