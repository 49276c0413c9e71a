package main

import "github.com/spf13/cobra"

func newCleanupCommand() *cobra.Command { return &cobra.Command{Use: "cleanup"} }
