package main

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/awsconfig"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/doctor"
)

func newDoctorCommand() *cobra.Command {
	var (
		cluster cli.Cluster
		format  cli.Format
		withAWS bool
		opts    doctor.Options
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what would go wrong if a node had to leave now",
		Long: "Check that the agents work, that pods can leave and come back, and that new nodes will come.\n" +
			"It only reads. It exits 1 on a serious finding, or if a check could not run.",
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := opts.Validate(); err != nil {
				return cli.Usagef("--skip: %w", err)
			}
			restConfig, err := cluster.Config()
			if err != nil {
				return err
			}
			clients, err := doctor.NewClients(restConfig)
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
			report := doctor.Examine(cmd.Context(), clients, opts)
			if format == cli.JSON {
				err = cli.PrintJSON(cmd.OutOrStdout(), report)
			} else {
				err = report.Print(cmd.OutOrStdout())
			}
			if err == nil && !report.Healthy() {
				return cli.ErrNo
			}
			return err
		},
	}
	cluster.AddFlags(cmd.Flags())
	cli.FormatVar(cmd.Flags(), &format)
	cli.ListVar(cmd.Flags(), &opts.Skip, "skip", "checks to leave out, such as single-replica,local-data")
	cmd.Flags().BoolVar(&withAWS, "aws", false, "also read the Auto Scaling groups, with the region and credentials of your AWS profile or variables")
	return cmd
}

type finding = doctor.Finding

// findingsForNode returns the findings about the pods of one node, for drain --dry-run.
// If some checks could not run, it returns what the others found together with an error.
func findingsForNode(ctx context.Context, restConfig *rest.Config, node string) ([]finding, error) {
	clients, err := doctor.NewClients(restConfig)
	if err != nil {
		return nil, err
	}
	report := doctor.ExamineNode(ctx, clients, node)
	return report.Findings, report.Incomplete()
}
