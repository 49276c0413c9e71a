package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/command/expander"
)

// newExpanderCommand hands the process over to a second binary, because linking gRPC would cost memory on every node.
func newExpanderCommand() *cobra.Command {
	return expander.NewCommand(func(*cobra.Command, *expander.Options) error {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		noticeSilentConnections()
		program := filepath.Join(filepath.Dir(self), expander.Program)
		err = syscall.Exec(program, append([]string{program}, os.Args[1:]...), os.Environ())
		return fmt.Errorf("run %s, which the image and the release archive have beside nodesteward: %w", program, err)
	})
}
