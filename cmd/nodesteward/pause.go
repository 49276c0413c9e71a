package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const maxPauseReason = 500

// pauseOptions are the flags that pause and resume share.
type pauseOptions struct {
	cluster   cli.Cluster
	format    cli.Format
	namespace string
	// chosen is set if a flag has named the namespace.
	chosen bool
}

// pauseResult is the answer of both.
type pauseResult struct {
	Paused bool `json:"paused"`
	fleet.Pause
	// Lifted holds the halts that resume has ended.
	Lifted []fleet.HaltedGroup `json:"lifted,omitempty"`
}

func (o *pauseOptions) addTo(cmd *cobra.Command) {
	cli.OwnNamespaceVar(cmd.Flags(), &o.namespace, cli.AgentNamespaceHelp)
	o.cluster.AddFlags(cmd.Flags())
	cli.FormatVar(cmd.Flags(), &o.format)
}

// connect settles the namespace. Someone who may only write the Lease gets the default one.
func (o *pauseOptions) connect(ctx context.Context) (*kube.Client, error) {
	api, err := o.cluster.Connect()
	if o.chosen = o.namespace != ""; err != nil || o.chosen {
		return api, err
	}
	agents, _ := cli.FindAgents(ctx, api.Nodes(), "")
	if len(agents) > 1 {
		return nil, fmt.Errorf("the agents run in the namespaces %s and %s, so pass --namespace", agents[0], agents[1])
	}
	o.namespace = cmp.Or(agents.Scope(), cli.DefaultNamespace)
	return api, nil
}

func (o *pauseOptions) print(w io.Writer, result pauseResult, text string) error {
	result.Namespace = o.namespace
	return cli.Print(w, o.format, result, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, text)
		return err
	})
}

func newPauseCommand() *cobra.Command {
	var (
		o      pauseOptions
		pause  fleet.Pause
		length time.Duration
	)
	cmd := &cobra.Command{
		Use:   "pause",
		Short: "Keep voluntary drains from starting, on every node",
		Long: "Keep voluntary drains from starting, on every node. One that is under way stops before it replaces or reboots its node.\n" +
			"Terminations and drains with a hard deadline go ahead. A new pause replaces the one in force.",
		Args: cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if utf8.RuneCountInString(pause.Reason) > maxPauseReason {
				return cli.Usagef("--reason is longer than %d characters", maxPauseReason)
			}
			if cmd.Flags().Changed("for") && length == 0 {
				return cli.Usagef("--for is 0; want some time, such as 2h, or leave it out")
			}
			api, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			if other := otherAgentNamespace(cmd.Context(), api, o.namespace); other != "" && !o.chosen {
				return fmt.Errorf("nothing is paused: the agents are in the namespace %s, so pass --namespace %[1]s", other)
			} else if other != "" {
				cmd.PrintErrf("nodesteward: the chart's agents are in the namespace %s, and this pause does not hold them\n", other)
			}
			until := "nodesteward resume"
			pause.Since = time.Now().UTC().Truncate(time.Second)
			if length > 0 {
				pause.Until = time.Now().UTC().Add(length).Round(time.Second)
				until = pause.Until.Format(time.RFC3339)
			}
			if err := fleet.SetPause(cmd.Context(), api.Leases(o.namespace), pause); err != nil {
				return fmt.Errorf("nothing is paused (is --namespace the agents'?): %w", err)
			}
			return o.print(cmd.OutOrStdout(), pauseResult{Paused: true, Pause: pause},
				"Paused until "+until+". Terminations and hard deadlines still drain their nodes.")
		},
	}
	cmd.Flags().StringVar(&pause.Reason, "reason", "", "why, for those who see the pause in status")
	cli.DurationVar(cmd.Flags(), &length, "for", 0, "how long to pause (default: until resume)")
	o.addTo(cmd)
	return cmd
}

// otherAgentNamespace returns where the chart's agents run if none runs in this namespace. It is empty if that cannot be told.
func otherAgentNamespace(ctx context.Context, api *kube.Client, namespace string) (other string) {
	agents, err := api.DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=nodesteward"})
	if err != nil {
		return ""
	}
	for i := range agents.Items {
		other = agents.Items[i].Namespace
		if other == namespace {
			return ""
		}
	}
	return other
}

func newResumeCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End the pause, and let halted groups go on",
		Args:  cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			api, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			was, err := fleet.LiftPause(cmd.Context(), api.Leases(o.namespace))
			if err != nil {
				return err
			}
			lifted, err := fleet.LiftHalts(cmd.Context(), api.Leases(o.namespace))
			if err != nil {
				return err
			}
			unrecovered, err := fleet.Turns{Leases: api.Leases(o.namespace)}.EndStale(cmd.Context())
			if err != nil {
				return err
			}
			if was || len(lifted)+len(unrecovered) > 0 {
				text := "Resumed. Any drain that waited goes on."
				for _, halt := range lifted {
					text += "\n" + cli.Escape("Lifted the halt after "+halt.Node+": "+halt.Reason)
				}
				for _, name := range unrecovered {
					text += "\n" + cli.Escape("Drains no longer wait for "+name+" to recover from an earlier one.")
				}
				return o.print(cmd.OutOrStdout(), pauseResult{Lifted: lifted}, text)
			}
			return o.print(cmd.OutOrStdout(), pauseResult{},
				"There was no pause in the namespace "+o.namespace+", and no group was halted.")
		},
	}
	o.addTo(cmd)
	return cmd
}
