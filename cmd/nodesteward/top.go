package main

import "github.com/spf13/cobra"

func newTopCommand() *cobra.Command { return &cobra.Command{Use: "top"} }
