package main

import (
	"io"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/command/doctor"
)

func newDoctorCommand() *cobra.Command {
	var (
		cluster      cli.Cluster
		format       cli.Format
		withAWS, all bool
		opts         doctor.Options
		failOn       doctor.Severity
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what would go wrong if a node had to leave now",
		Long: "Check that the agents work, that pods can leave and come back, and that new nodes will come.\n" +
			"It changes nothing. It exits 1 on a serious finding, or if a check could not run.\n" +
			"A workload accepts a finding with the annotation " + doctor.AcceptAnnotation + ", which lists the names of checks.",
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := opts.Validate(); err != nil {
				return cli.Usagef("--skip: %w", err)
			}
			api, err := cluster.Connect()
			if err != nil {
				return err
			}
			if withAWS {
				// With no metadata endpoint, the credentials are those of the person who runs doctor.
				awsConfig, err := awsconfig.Load(cmd.Context(), "", "")
				if err != nil {
					return cli.Usagef("--aws: %w", err)
				}
				opts.Groups = autoscaling.NewFromConfig(awsConfig)
			}
			done := cli.Busy(cmd.ErrOrStderr(), "Reading the cluster")
			report := doctor.Examine(cmd.Context(), api, opts)
			done()
			err = cli.Print(cmd.OutOrStdout(), format, report, func(w io.Writer) error {
				return cli.PrintLines(w, report.Lines(cli.ScreenOf(w), all))
			})
			if err == nil && !report.Passes(failOn) {
				return cli.ErrNo
			}
			return err
		},
	}
	cluster.AddFlags(cmd.Flags())
	cli.FormatVar(cmd.Flags(), &format)
	cli.NamespaceVar(cmd.Flags(), &opts.Scope.Namespace, "report only on the workloads of this namespace")
	selectorVar(cmd.Flags(), &opts.Scope.Selector, "selector", "l", "report only on the workloads whose pods have these labels")
	cli.IgnoreEnv(cmd.Flags(), "namespace", "selector")
	cli.ChoiceVar(cmd.Flags(), &failOn, "fail-on", doctor.Serious, "least severity that exits 1", doctor.Serious, doctor.Warning)
	cli.ListVar(cmd.Flags(), &opts.Skip, "skip", "checks to leave out, such as single-replica,local-data")
	cmd.Flags().BoolVar(&all, "all", false, "give every node and workload a line of its own")
	cmd.Flags().BoolVar(&withAWS, "aws", false,
		"also read the Auto Scaling groups, with the region and credentials of your AWS profile or variables")
	return cmd
}
