package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/request"
)

type drainOptions struct {
	requestFlags
	cluster                cli.Cluster
	format                 cli.Format
	retire, dryRun, cancel bool
	within, answerTimeout  time.Duration

	out, errOut io.Writer
}

func newDrainCommand() *cobra.Command {
	var o drainOptions
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Ask a node's agent to drain it, and wait for the outcome",
		Long: "Ask a node's agent to drain it, and wait for the outcome: exit 0 once the node is empty and out of\n" +
			"its load balancers, else 1. It ends by naming the workloads that are not back yet.\n" +
			"The node stays drained until --cancel, unless it is replaced or rebooted.\n" +
			"Interrupting the command cancels nothing.",
		Args: cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("within") && o.within == 0 {
				return cli.Usagef("--within is 0; want some time, such as 10m, or leave it out for a drain with no deadline")
			}
			o.out, o.errOut = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return o.run(cmd.Context(), args[0])
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.retire, "retire", false, "also stop the kubelet and delete the Node; needs --within")
	cli.DurationVar(flags, &o.within, "within", 0, "hard deadline: near it, budgets and promises are overridden")
	o.addTo(flags, 0)
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the plan and what might block it, and change nothing")
	flags.BoolVar(&o.cancel, "cancel", false, "withdraw the request, and put the node back in service")
	cli.DurationVar(flags, &o.answerTimeout, "answer-timeout", 15*time.Second, "how long to wait for the agent's first answer")
	o.cluster.AddFlags(flags)
	cli.FormatVar(flags, &o.format)
	return cmd
}

func (o *drainOptions) run(ctx context.Context, name string) error {
	switch {
	case o.cancel && (o.dryRun || o.request() != departure.Request{Action: departure.Drain}):
		return cli.Usagef("--cancel goes with no other choice, as in: nodesteward drain %s --cancel", name)
	case (o.replace || o.reboot) && (o.retire || o.within > 0):
		return cli.Usagef("--replace and --reboot wait for the node to be empty, so they go with neither --retire nor --within")
	case o.retire && o.within == 0:
		return cli.Usagef("--retire needs --within, the time until the machine is ended, such as --within 10m")
	}
	if err := o.check(); err != nil {
		return err
	}
	api, name, err := connectToNode(ctx, o.cluster, name)
	if err != nil {
		return err
	}
	if o.dryRun {
		return o.preview(ctx, api, name)
	}

	client := node.New(api, name)
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go client.WatchNode(watching)
	// A request that could not be followed must not be made.
	starting, started := context.WithTimeout(ctx, max(o.answerTimeout, 30*time.Second))
	defer started()
	if err := client.WaitForNode(starting); err != nil {
		return err
	}
	if o.cancel {
		return o.withdraw(ctx, client)
	}
	return o.ask(ctx, api, client)
}

func (o *drainOptions) request() departure.Request {
	r := o.requestFlags.request()
	r.Within = departure.Duration(o.within)
	if o.retire {
		r.Action = departure.Retire
	}
	return r
}

// checkNode refuses at once what the node's agent would refuse, or hold back for good.
func (o *drainOptions) checkNode(ctx context.Context, api *kube.Client, n *corev1.Node) error {
	wanted := o.request()
	err := request.CheckReplaces(n, wanted)
	if err == nil && !request.InForce(n, wanted.Action) {
		err = request.CheckAgent(n, wanted)
	}
	if err != nil {
		return fmt.Errorf("cannot %s %s: %w", wanted.Action, n.Name, err)
	}
	if wanted.Force || request.InProgress(n, wanted) {
		return nil
	}
	losses, err := request.FindLosses(ctx, api, n, wanted)
	// The agent looks again, except under the deadline of a retirement.
	if err != nil && wanted.Action == departure.Retire {
		return fmt.Errorf("cannot tell whether %s has local volumes, and --force retires it without looking: %w", n.Name, err)
	}
	return request.RefuseLosses(losses, wanted)
}

func (o *drainOptions) ask(ctx context.Context, api *kube.Client, client *node.Client) error {
	shown, err := client.LastSeen(ctx)
	if err == nil {
		err = o.checkNode(ctx, api, shown)
	}
	if err != nil {
		return err
	}
	workloads := request.FindWorkloads(ctx, api, client)
	wanted := o.request()
	wanted.By = api.User(ctx)
	id, err := request.Submit(ctx, client, shown, wanted, o.answerTimeout)
	if err != nil {
		return err
	}
	progress := o.out
	if o.format == cli.JSON {
		progress = o.errOut
	}
	view := request.NewView(progress)
	result, err := request.Follow(ctx, client, id, o.answerTimeout, func(r *departure.Record) {
		view.Show(r)
		workloads.Observe(ctx, r)
	})
	switch {
	case errors.Is(err, request.ErrNoAnswer):
		if _, err := request.Withdraw(ctx, client, id); err != nil {
			return fmt.Errorf("no agent answered on %s, and the request is still there: %w", client.Name(), err)
		}
		return fmt.Errorf("no agent answered on %s within %s, so the request is withdrawn; try nodesteward doctor",
			client.Name(), o.answerTimeout)
	case ctx.Err() != nil:
		return fmt.Errorf("the drain goes on; to end it: nodesteward drain %s --cancel", client.Name())
	case err != nil:
		return err
	}

	if result.Outcome != departure.Refused {
		result.NotBack, err = workloads.NotBack(ctx)
		if err != nil {
			result.Unchecked = err.Error()
		}
	}
	if err := cli.Print(o.out, o.format, result, result.Print); err != nil || result.Succeeded() {
		return err
	}
	return cli.ErrNo
}

func (o *drainOptions) withdraw(ctx context.Context, client *node.Client) error {
	id, err := request.Withdraw(ctx, client, "")
	if err != nil {
		return err
	}
	result := struct {
		Node      string            `json:"node"`
		Withdrawn bool              `json:"withdrawn"`
		Departure *departure.Record `json:"departure,omitempty"`
	}{Node: client.Name(), Withdrawn: id != ""}
	text := "there is no request to cancel"
	if result.Withdrawn {
		result.Departure, err = request.WaitForWithdrawal(ctx, client, id, o.answerTimeout)
		if err != nil {
			return fmt.Errorf("the request is withdrawn, but %s is not back in service yet: %w", client.Name(), err)
		}
		text = "cancelled, and back in service"
		if r := result.Departure; r != nil {
			text = fmt.Sprintf("cancelled, but a %s notice still calls for %s", r.Cause, r.Action)
		}
	} else if n := client.Node(); n != nil {
		state, _ := node.Load(n) // an unreadable record has no request to cancel either
		result.Departure = state.Record
	}
	var goesOn error
	switch r := result.Departure; {
	case r == nil || r.Action < departure.Drain:
	case r.Irreversible():
		text, goesOn = "it is too late: the node is being replaced or rebooted", cli.ErrNo
	case r.Automatic():
		text += fmt.Sprintf("; the agent goes on with its %s for %s: nodesteward pause holds back what has not started, "+
			"and turning that notice off ends it", r.Action, r.Cause)
		goesOn = cli.ErrNo
	case !result.Withdrawn:
		text += fmt.Sprintf("; the drain for a %s notice goes on", r.Cause)
	}
	return cmp.Or(cli.Print(o.out, o.format, result, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, cli.Escape(client.Name()+": "+text))
		return err
	}), goesOn)
}
