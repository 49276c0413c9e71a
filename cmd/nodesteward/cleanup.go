package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/cleanup"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

func newCleanupCommand() *cobra.Command {
	var (
		cleaner  cleanup.Cleaner
		cluster  cli.Cluster
		format   cli.Format
		endpoint string
	)
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Take back every taint, mark and protection that the agents have left",
		Long: "Take back every taint, label, annotation, cordon, Lease and scale-in protection that the agents have set,\n" +
			"and nothing that anyone else has. Run it once the agents are gone: a live agent puts its marks back.\n" +
			"A node that goes back into service is registered again with the load balancers that its drain left.\n" +
			"A surged pod goes back to its ReplicaSet, or is deleted if its replacement is ready.\n" +
			"A node inside a hard deadline stays cordoned until a run after that deadline.\n" +
			"It exits 1 if something could not be undone, and is safe to run again.",
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			imdsURL, err := imds.Endpoint(endpoint)
			if err != nil {
				return cli.Usagef("--imds-endpoint: %w", err)
			}
			api, err := cluster.Connect()
			if err != nil {
				return err
			}
			cleaner.API, cleaner.AWS = api, cleanup.NewAWS(imdsURL)

			done := cli.Busy(cmd.ErrOrStderr(), "Cleaning up")
			report := cleaner.Run(cmd.Context())
			done()
			err = cli.Print(cmd.OutOrStdout(), format, report, report.Print)
			if err == nil && report.Failed() {
				return errors.New("not everything was cleaned up; fix what failed and run it again")
			}
			return err
		},
	}
	flags := cmd.Flags()
	cluster.AddFlags(flags)
	cli.FormatVar(flags, &format)
	flags.BoolVar(&cleaner.DryRun, "dry-run", false, "list what would be removed, and change nothing")
	cleaner.Namespace = cli.DefaultNamespace
	cli.OwnNamespaceVar(flags, &cleaner.Namespace, "namespace of the agents' pods and Leases")
	selectorVar(flags, &cleaner.Nodes, "selector", "l", "labels of the nodes to clean; with it, Leases stay (default all)")
	selectorVar(flags, &cleaner.Agents, "agent-selector", "", "labels of the agents' pods, to wait until they are gone")
	cli.DurationVar(flags, &cleaner.Wait, "wait", time.Minute, "how long to wait for those pods before cleaning anyway")
	flags.StringVar(&cleaner.TaintKey, "lifespan-taint-key", lifespan.DefaultTaintKey,
		"taint to remove from a node whose lifespan annotation is unreadable")
	flags.StringVar(&endpoint, "imds-endpoint", "none", "where instance-role credentials for AWS come from: a URL, ec2, ec2-ipv6 or none")
	return cmd
}
