package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/status"
)

type statusOptions struct {
	cluster                  cli.Cluster
	format                   cli.Format
	selector, agentNamespace string
	watch, all               bool
}

func newStatusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Say whether anything is wrong, and what each node is doing",
		Long: "Show the fleet's totals and what is wrong, then its nodes, with those first that need attention.\n" +
			"Nodes that their agents deleted in the last day come last.\n" +
			"With a node's name, show its notices, steps, held pods and agent checks.",
		Example: "  nodesteward status -l karpenter.sh/nodepool=general --watch\n  nodesteward status | grep NotReady",
		Args:    cli.Args(0, 1),
		RunE:    o.run,
	}
	flags := cmd.Flags()
	o.cluster.AddFlags(flags)
	cli.FormatVar(flags, &o.format)
	flags.StringVarP(&o.selector, "selector", "l", "", "show only the Nodes with these labels, and no deleted ones")
	cli.OwnNamespaceVar(flags, &o.agentNamespace, cli.AgentNamespaceHelp)
	flags.BoolVarP(&o.watch, "watch", "w", false, "keep the view current; without a terminal, print each change")
	flags.BoolVar(&o.all, "all", false, "list every node, even if the terminal then scrolls")
	return cmd
}

func (o *statusOptions) query(args []string) (query status.Query, err error) {
	if query.Selector = o.selector; len(args) > 0 {
		if query.Name, err = cli.ParseNode(args[0]); err != nil {
			return query, err
		}
	}
	switch _, err := labels.Parse(query.Selector); {
	case err != nil:
		return query, cli.Usagef("--selector wants labels such as pool=general: %w", err)
	case query.Name != "" && query.Selector != "":
		return query, cli.Usagef("give a node's name or --selector, not both")
	case o.watch && o.all:
		return query, cli.Usagef("--watch keeps to one screen, so it cannot take --all; narrow it with --selector")
	}
	return query, nil
}

func (o *statusOptions) run(cmd *cobra.Command, args []string) error {
	query, err := o.query(args)
	if err != nil {
		return err
	}
	api, err := o.cluster.Connect()
	if err != nil {
		return err
	}
	if err := cli.CheckAgentsIn(cmd.Context(), api.Nodes(), o.agentNamespace); err != nil {
		return err
	}
	agents, err := cli.FindAgents(cmd.Context(), api.Nodes(), o.agentNamespace)
	if err != nil {
		return err
	}
	source := status.Source{Nodes: api.Nodes(), Leases: agents.Leases(api.Leases), Pods: status.PodsOf(agents, api.Pods)}
	out, errOut := cmd.OutOrStdout(), cmd.ErrOrStderr()
	// A watch reads once too, so that a wrong name or cluster ends it at once.
	done := cli.Busy(errOut, "Reading the nodes")
	fleet, query, err := status.Find(cmd.Context(), source, query, time.Now())
	done()
	if o.watch && err == nil {
		return status.Watch{Source: source, Query: query, Format: o.format, Out: out, ErrOut: errOut}.Run(cmd.Context())
	}
	var notes []string
	for _, note := range fleet.Notes() {
		notes = append(notes, cli.ScreenOf(errOut).Wrap("nodesteward: ", note)...)
	}
	_ = cli.PrintLines(errOut, notes)
	if err != nil {
		return err
	}
	return cli.Print(out, o.format, fleet, func(w io.Writer) error {
		screen := cli.ScreenOf(w)
		if o.all {
			screen.Height = 0
		} else if screen.Height > 0 {
			const prompt = 1
			screen.Height = max(1, screen.Height-len(notes)-prompt)
		}
		return cli.PrintLines(w, fleet.Lines(query, screen))
	})
}
