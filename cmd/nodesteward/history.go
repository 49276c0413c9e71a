package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/history"
)

// historyOptions holds the flags of history.
type historyOptions struct {
	cluster                     cli.Cluster
	format                      cli.Format
	query                       history.Query
	node, since, agentNamespace string
}

func newHistoryCommand() *cobra.Command {
	var o historyOptions
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Say what happened to a pod, a workload or a node in the last days",
		Long: "List recent departures and the damage that they did, with totals by cause and by instance type and zone.\n" +
			"With --pod or --node, print a timeline. With --workload, list what happened to each of its pods.\n" +
			"All times are in UTC. It exits 1 if nothing is recorded for the name.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return cli.Usagef("say what %q is, with --pod, --workload or --node", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.Var(&o.query.Pod, "pod", "a pod that had to leave, as [NAMESPACE/]NAME")
	flags.Var(&o.query.Workload, "workload", "a Deployment, StatefulSet, Job or other controller, as [NAMESPACE/][KIND/]NAME")
	cli.NamespaceVar(flags, &o.query.Namespace, "show only the pods of this namespace")
	cli.IgnoreEnv(flags, "namespace")
	flags.StringVar(&o.node, "node", "", "a Node's name, or an instance's ID")
	flags.StringVar(&o.since, "since", "", `how far back to look, such as 12h, 2d or "2031-03-04 03:00"`)
	cli.AgentNamespaceVar(flags, &o.agentNamespace, cli.AgentNamespaceHelp)
	o.cluster.AddFlags(flags)
	cli.FormatVar(flags, &o.format)
	return cmd
}

func (o *historyOptions) check(cmd *cobra.Command, now time.Time) (err error) {
	// An unset shell variable must not turn a question about one node into the overview.
	if cmd.Flags().Changed("node") {
		if o.query.Node, err = cli.ParseNode(o.node); err != nil {
			return cli.Usagef("--node: %w", err)
		}
	}
	if o.query.Since, err = history.ParseSince(o.since, now); err != nil {
		return cli.Usagef("--since is %q; %w", o.since, err)
	}
	return nil
}

func (o *historyOptions) run(cmd *cobra.Command) error {
	now := time.Now()
	if err := o.check(cmd, now); err != nil {
		return err
	}
	api, err := o.cluster.Connect()
	if err != nil {
		return err
	}
	agents, err := cli.FindAgents(cmd.Context(), api.Nodes(), o.agentNamespace)
	if err != nil {
		return err
	}
	done := cli.Busy(cmd.ErrOrStderr(), "Reading the history")
	result, err := history.Read(cmd.Context(), agents.Leases(api.Leases), api.Nodes(), o.query, now)
	done()
	if err != nil {
		return err
	}
	if count := len(result.Unreadable); count > 0 {
		cmd.PrintErrf("nodesteward: unreadable records: %d; the first: %s\n", count, cli.Escape(result.Unreadable[0]))
	}
	err = cli.Print(cmd.OutOrStdout(), o.format, result, result.Print)
	if err == nil && o.query.Named() && len(result.Departures) == 0 {
		return cli.ErrNo
	}
	return err
}
