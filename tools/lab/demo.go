package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/test/lab/demo"
)

func newDemoCommand() *cobra.Command {
	var picture string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Show a node leaving on a spot notice, and another under kubectl drain",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			timeline, err := demo.Run(cmd.Context(), cmd.OutOrStdout())
			if cmd.Context().Err() != nil {
				return errors.New("interrupted; nothing is left running")
			}
			if err != nil || picture == "" {
				return err
			}
			return os.WriteFile(picture, timeline.SVG(), 0o644)
		},
	}
	cmd.Flags().StringVar(&picture, "svg", "", "file to draw the departure's timeline in")
	return cmd
}
