package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	maxPauseReason = 500
	resumed        = "Resumed. Any drain that waited goes on."
)

// pauseOptions are the flags that pause and resume share.
type pauseOptions struct {
	cluster   cli.Cluster
	format    cli.Format
	namespace string
}

// pauseResult is the answer of both.
type pauseResult struct {
	Paused bool `json:"paused"`
	fleet.Pause
	// Lifted holds the halts that resume has ended, and Halted those that it has left.
	Lifted []fleet.HaltedGroup `json:"lifted,omitempty"`
	Halted []fleet.HaltedGroup `json:"halted,omitempty"`
}

func (o *pauseOptions) addTo(cmd *cobra.Command) {
	cli.OwnNamespaceVar(cmd.Flags(), &o.namespace, cli.AgentNamespaceHelp)
	o.cluster.AddFlags(cmd.Flags())
	cli.FormatVar(cmd.Flags(), &o.format)
}

// connect settles the namespace. Someone who may only write the Lease gets the default one.
func (o *pauseOptions) connect(ctx context.Context) (*kube.Client, error) {
	api, err := o.cluster.Connect()
	if err != nil {
		return nil, err
	}
	if o.namespace != "" {
		return api, cli.CheckAgentsIn(ctx, api.Nodes(), o.namespace)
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

func newResumeCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End the pause, or if there is none, let halted groups go on",
		Args:  cli.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			api, err := o.connect(cmd.Context())
			if err != nil {
				return err
			}
			leases := api.Leases(o.namespace)
			was, err := fleet.LiftPause(cmd.Context(), leases)
			if err != nil {
				return err
			}
			if was {
				return o.reportResumed(cmd.Context(), cmd.OutOrStdout(), leases)
			}
			return o.liftHalts(cmd.Context(), cmd.OutOrStdout(), leases)
		},
	}
	o.addTo(cmd)
	return cmd
}

// reportResumed leaves the halts, because whoever ends a pause may not know of them.
func (o *pauseOptions) reportResumed(ctx context.Context, w io.Writer, leases kube.Leases) error {
	halts, _ := fleet.Halts(ctx, leases) // ending a pause needs no right to list
	text := resumed
	for _, halt := range halts {
		text += "\n" + cli.Escape("The halt after "+halt.Node+" stays until you run this again: "+halt.Reason)
	}
	return o.print(w, pauseResult{Halted: halts}, text)
}

func (o *pauseOptions) liftHalts(ctx context.Context, w io.Writer, leases kube.Leases) error {
	lifted, err := fleet.LiftHalts(ctx, leases)
	if err != nil {
		return err
	}
	unrecovered, err := fleet.Turns{Leases: leases}.EndStale(ctx)
	if err != nil {
		return err
	}
	if len(lifted)+len(unrecovered) == 0 {
		return o.print(w, pauseResult{}, "There was no pause in the namespace "+o.namespace+", and no group was halted.")
	}
	text := resumed
	for _, halt := range lifted {
		text += "\n" + cli.Escape("Lifted the halt after "+halt.Node+": "+halt.Reason)
	}
	for _, name := range unrecovered {
		text += "\n" + cli.Escape("Drains no longer wait for "+name+" to recover from an earlier one.")
	}
	return o.print(w, pauseResult{Lifted: lifted}, text)
}
