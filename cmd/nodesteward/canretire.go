package main

import "github.com/spf13/cobra"

func newCanRetireCommand() *cobra.Command { return &cobra.Command{Use: "can-retire"} }
