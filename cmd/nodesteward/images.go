package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/images"
)

type imagesOptions struct {
	kubeconfig  string
	contexts    []string
	allContexts bool
	format      cli.Format
}

func newImagesCommand() *cobra.Command {
	var o imagesOptions
	cmd := &cobra.Command{
		Use:   "images",
		Short: "List every image that is in use, for a registry's cleaner to keep",
		Long: "List the images of all pods, of workloads and CronJobs that have none, and of the revisions kept for a rollback,\n" +
			"by tag and by running digest. If anything cannot be read, or a cluster shows no image, it prints nothing and exits 1.\n" +
			"It calls no registry, and deletes nothing.",
		Example: "  nodesteward images --context prod --context staging -o json > in-use.json",
		Args:    cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			clusters, err := o.connect()
			if err != nil {
				return err
			}
			done := cli.Busy(cmd.ErrOrStderr(), "Reading "+cli.Count(len(clusters), "cluster"))
			found, err := images.InUse(cmd.Context(), clusters)
			done()
			if err != nil {
				return err
			}
			return cli.Print(cmd.OutOrStdout(), o.format, found, func(w io.Writer) error {
				for i := range found {
					found[i] = cli.Escape(found[i])
				}
				return cli.PrintLines(w, found)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "path of a kubeconfig file")
	flags.StringArrayVar(&o.contexts, "context", nil, "kubeconfig context to read (repeatable; default: the current one)")
	flags.BoolVar(&o.allContexts, "all-contexts", false, "read every context of the kubeconfig")
	cli.FormatVar(flags, &o.format)
	return cmd
}

func (o *imagesOptions) connect() (clusters []images.Cluster, err error) {
	contexts := o.contexts
	switch {
	case o.allContexts && len(contexts) > 0:
		return nil, cli.Usagef("give --context or --all-contexts, not both")
	// An unset shell variable must not stand for the current context.
	case slices.ContainsFunc(contexts, func(name string) bool { return strings.TrimSpace(name) == "" }):
		return nil, cli.Usagef("--context is empty; kubectl config get-contexts lists them")
	case o.allContexts:
		if contexts, err = (&cli.Cluster{Kubeconfig: o.kubeconfig}).Contexts(); err == nil && len(contexts) == 0 {
			err = cli.Usagef("--all-contexts: the kubeconfig has no context")
		}
	case len(contexts) == 0:
		contexts = []string{""}
	}
	for _, name := range contexts {
		cluster := cli.Cluster{Kubeconfig: o.kubeconfig, Context: strings.TrimSpace(name)}
		api, err := cluster.Connect()
		if err != nil {
			// A context that leads nowhere is a cluster that cannot be read.
			return nil, fmt.Errorf("no image is listed: %v", err) //nolint:errorlint // it must exit 1, and not as a usage error
		}
		clusters = append(clusters, images.Cluster{Name: cluster.Context, API: api})
	}
	return clusters, err
}
