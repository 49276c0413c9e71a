package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/test/lab/parts"
)

func newPathCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "path PROGRAM...",
		Short:   "Fetch the programs that are missing, and print a PATH that has them all",
		Example: `  PATH=$(go run ./tools/lab path kubectl helm)`,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			dirs := filepath.SplitList(os.Getenv("PATH"))
			for _, name := range names {
				path, err := parts.Find(cmd.Context(), name)
				// Without a network, each further program would wait for the same sources.
				if err != nil {
					return err
				}
				if dir := filepath.Dir(path); !slices.Contains(dirs, dir) {
					dirs = slices.Insert(dirs, 0, dir)
				}
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(dirs, string(filepath.ListSeparator)))
			return err
		},
	}
}
