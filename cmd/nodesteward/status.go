package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/command/status"
)

func newStatusCommand() *cobra.Command {
	var (
		cluster cli.Cluster
		format  cli.Format
	)
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show each node's age, remaining life and departure",
		Long: "Show the fleet in one table, with the nodes that their agents deleted in the last day.\n" +
			"With a node's name, add its notices, steps, held pods and agent checks.",
		Args: cli.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := strings.TrimSpace(strings.Join(args, ""))
			if len(args) == 1 && name == "" {
				return cli.Usagef("the node's name is empty; leave it out to see the whole fleet")
			}
			api, err := cluster.Connect()
			if err != nil {
				return err
			}
			fleet, err := status.Read(cmd.Context(), api.Nodes(), api.Leases(metav1.NamespaceAll), name, time.Now())
			if err != nil {
				return err
			}
			if fleet.Incomplete != "" {
				cmd.PrintErrln("nodesteward:", cli.Escape(fleet.Incomplete))
			}
			if name != "" && len(fleet.Nodes) == 0 {
				return fmt.Errorf("found no node %q; nodesteward status lists them", name)
			}
			return printStatus(cmd.OutOrStdout(), fleet, format, name != "")
		},
	}
	cluster.AddFlags(cmd.Flags())
	cli.FormatVar(cmd.Flags(), &format)
	return cmd
}

func printStatus(w io.Writer, fleet status.Fleet, format cli.Format, detailed bool) error {
	if format == cli.JSON {
		return cli.PrintJSON(w, fleet)
	}
	if err := fleet.PrintTable(w); err != nil || !detailed {
		return err
	}
	// There are two rows if a new Node has taken the name of a deleted one.
	for _, node := range fleet.Nodes {
		fmt.Fprintln(w)
		if err := node.PrintDetail(w, fleet.Time); err != nil {
			return err
		}
	}
	return nil
}
