// Command lab runs the demo and the benchmarks, and fetches the programs that they and the tests need.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run() error {
	// A signal ends the context, so that each command cleans up on its way out.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // or `make demo | head` would end it before that
	root := &cobra.Command{
		Use:               "lab",
		Short:             "Run nodesteward against a real control plane on loopback",
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		newDemoCommand(),
		newPathCommand(),
		newBenchCommand(), newBenchThreadsCommand(),
	)
	return root.ExecuteContext(ctx)
}
