package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/history"
)

// historyOptions holds the flags of history.
type historyOptions struct {
	cluster                               cli.Cluster
	format                                cli.Format
	pod, workload, node, since, namespace string
}

func newHistoryCommand() *cobra.Command {
	var o historyOptions
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Say what happened to a pod, a workload or a node in the last days",
		Long: "List recent departures, with totals by cause and by instance type and zone.\n" +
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
	flags.StringVar(&o.pod, "pod", "", "a pod that had to leave, or its replacement, as [NAMESPACE/]NAME")
	flags.StringVar(&o.workload, "workload", "", "a Deployment, StatefulSet, Job or other controller, as [NAMESPACE/]NAME")
	flags.StringVar(&o.node, "node", "", "a Node's name, or an instance's ID")
	flags.StringVar(&o.since, "since", "", `how far back to look, such as 12h, 2d or "2031-03-04 03:00"`)
	flags.StringVar(&o.namespace, "agent-namespace", "", "namespace of the agents' Leases (default all)")
	o.cluster.AddFlags(flags)
	cli.FormatVar(flags, &o.format)
	return cmd
}

func (o *historyOptions) query(cmd *cobra.Command, now time.Time) (q history.Query, err error) {
	// An unset shell variable must not turn a question about one pod into the overview.
	for name, value := range map[string]string{"pod": o.pod, "workload": o.workload, "node": o.node} {
		if value == "" && cmd.Flags().Changed(name) {
			return q, cli.Usagef("--%s is empty; leave it out to see all departures", name)
		}
	}
	q.Pod, err = history.ParseName(o.pod)
	if err != nil {
		return q, cli.Usagef("--pod is %q; %w", o.pod, err)
	}
	q.Workload, err = history.ParseName(o.workload)
	if err != nil {
		return q, cli.Usagef("--workload is %q; %w", o.workload, err)
	}
	q.Since, err = history.ParseSince(o.since, now)
	if err != nil {
		return q, cli.Usagef("--since is %q; %w", o.since, err)
	}
	q.Node = strings.TrimPrefix(o.node, "node/")
	return q, nil
}

func (o *historyOptions) run(cmd *cobra.Command) error {
	now := time.Now()
	query, err := o.query(cmd, now)
	if err != nil {
		return err
	}
	api, err := o.cluster.Connect()
	if err != nil {
		return err
	}
	result, err := history.Read(cmd.Context(), api.Leases(o.namespace), api.Nodes(), query, now)
	if apierrors.IsForbidden(err) && o.namespace == "" {
		return fmt.Errorf("%w; with --agent-namespace, the right to list them there is enough", err)
	}
	if err != nil {
		return err
	}
	if count := len(result.Unreadable); count > 0 {
		cmd.PrintErrf("nodesteward: unreadable records: %d; the first: %s\n", count, cli.Escape(result.Unreadable[0]))
	}
	err = cli.Print(cmd.OutOrStdout(), o.format, result, result.Print)
	if err == nil && query.Named() && len(result.Departures) == 0 {
		return cli.ErrNo
	}
	return err
}
