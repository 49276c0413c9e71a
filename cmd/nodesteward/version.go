package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// version is set by the linker in release builds.
var version string

// release returns the stamped version, else the one that go install recorded.
func release() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func newVersionCommand() *cobra.Command {
	var format cli.Format
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{release(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if format == cli.JSON {
				return cli.PrintJSON(cmd.OutOrStdout(), build)
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "nodesteward", build.Version, build.Go, build.Platform)
			return err
		},
	}
	cli.FormatVar(cmd.Flags(), &format)
	return cmd
}
