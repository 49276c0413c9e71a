package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/command/roll"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

type rollOptions struct {
	requestFlags
	cluster                         cli.Cluster
	format                          cli.Format
	selection                       roll.Selection
	limit                           fleet.Limit
	groupLabel                      string
	yes, dryRun, wait, join, cancel bool
	answerTimeout                   time.Duration

	in io.Reader
	// progress is stderr if out is to hold JSON.
	out, progress io.Writer
}

func newRollCommand() *cobra.Command {
	var o rollOptions
	cmd := &cobra.Command{
		Use:   "roll (-l SELECTOR | NODE...) (--replace | --reboot)",
		Short: "Replace or reboot a set of nodes, a few at a time",
		Long: "Replace or reboot a set of nodes, a few at a time: exit 0 once every node is rolled, else 1.\n" +
			"The agents do the work, so interrupting the command stops nothing, and the same command joins the roll again.\n" +
			"If a node's workloads do not come up elsewhere, it goes back into service and no further node starts.",
		Example: "  nodesteward roll -l pool=web --replace --max-concurrent 2\n" +
			"  nodesteward roll node-1 node-2 --reboot\n  nodesteward roll --cancel",
		RunE: func(cmd *cobra.Command, args []string) error {
			o.in, o.out, o.progress = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.OutOrStdout()
			if o.format == cli.JSON {
				o.progress = cmd.ErrOrStderr()
			}
			// kubectl get -o name prints node/NAME.
			for _, name := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
				o.selection.Names = append(o.selection.Names, strings.TrimPrefix(name, "node/"))
			}
			if len(args) > 0 && len(o.selection.Names) == 0 {
				return cli.Usagef("a node's name is empty")
			}
			if err := o.check(); err != nil {
				return err
			}
			if o.cancel {
				return o.withdraw(cmd.Context())
			}
			return o.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	selectorVar(flags, &o.selection.Selector, "selector", "l", "labels of the nodes to roll")
	o.addTo(flags, roll.DefaultWaitForJobs)
	_ = o.limit.Set("1")
	flags.Var(&o.limit, "max-concurrent", "nodes of this roll that may be out at once, within the agents' own limit")
	flags.StringVar(&o.groupLabel, "group-label", "", groupLabelHelp+" (default: as the agents')")
	flags.BoolVarP(&o.yes, "yes", "y", false, "start without asking")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the nodes and what might block them, and change nothing")
	flags.BoolVar(&o.wait, "wait", true, "follow the roll to its end")
	flags.BoolVar(&o.join, "join", false, "only join the roll that is under way, and fail if there is none")
	flags.BoolVar(&o.cancel, "cancel", false, "withdraw what is not yet terminated or rebooted, on the chosen nodes or else on all")
	cli.DurationVar(flags, &o.answerTimeout, "answer-timeout", 2*time.Minute, "how long to wait for each agent's first answer")
	o.cluster.AddFlags(flags)
	cli.FormatVar(flags, &o.format)
	return cmd
}

func (o *rollOptions) check() error {
	byName, byLabel := len(o.selection.Names) > 0, !o.selection.Selector.Empty()
	switch {
	case byName && byLabel:
		return cli.Usagef("choose the nodes with -l or by name, not both")
	case o.cancel && o.dryRun:
		return cli.Usagef("--cancel has no --dry-run; nodesteward status shows the nodes that are leaving")
	case o.cancel:
		return nil
	case !byName && !byLabel:
		return cli.Usagef("choose the nodes, as in: nodesteward roll -l pool=web --replace")
	case !o.replace && !o.reboot:
		return cli.Usagef("choose one of --replace and --reboot")
	}
	return cmp.Or(o.requestFlags.check(), checkGroupLabel(o.groupLabel))
}

func (o *rollOptions) plan(ctx context.Context) (*roll.Roll, error) {
	api, err := o.cluster.Connect()
	if err != nil {
		return nil, err
	}
	wanted := o.request()
	if o.join {
		return roll.Join(ctx, api, o.selection, wanted.Action)
	}
	wanted.GroupLabel = o.groupLabel
	return roll.Plan(ctx, api, o.selection, wanted, o.limit)
}

func (o *rollOptions) run(ctx context.Context) error {
	r, err := o.plan(ctx)
	if err != nil {
		return err
	}
	if o.dryRun {
		preview := r.Preview(ctx)
		return cmp.Or(cli.Print(o.out, o.format, preview, preview.Print), preview.Err())
	}
	if err := o.confirm(ctx, r); err != nil {
		return err
	}
	if err := r.Start(ctx); err != nil {
		return fmt.Errorf("some nodes have their request, and the same command asks the others: %w", err)
	}
	if !o.wait {
		return cli.Print(o.out, o.format, r.Progress(), func(w io.Writer) error {
			_, err := fmt.Fprintln(w, "The roll is under way. The same command with --join in place of --wait=false follows it.")
			return err
		})
	}

	view := cli.NewProgress(o.progress)
	result, err := r.Follow(ctx, o.answerTimeout, func(p roll.Progress) { p.Show(view) })
	if ctx.Err() != nil {
		return errors.New("the roll goes on; the same command with --join follows it again, and nodesteward roll --cancel ends it")
	} else if err != nil {
		return err
	}
	if err := cli.Print(o.out, o.format, result, result.Print); err != nil || result.Succeeded() {
		return err
	}
	return cli.ErrNo
}

// confirm asks before any node gets a request.
func (o *rollOptions) confirm(ctx context.Context, r *roll.Roll) error {
	if r.Joined {
		fmt.Fprintf(o.progress, "Joining the roll that is under way, %d at a time. It keeps the flags that it was started with.\n", r.Request.RollLimit)
		var names []string
		for _, n := range r.ToAsk() {
			names = append(names, n.Name)
		}
		if len(names) == 0 || o.yes {
			return nil
		}
		return cli.Confirm(ctx, o.in, o.progress, "These selected nodes are not in it: "+strings.Join(names, ", ")+". Add them?")
	}
	preview := r.Preview(ctx)
	if err := cmp.Or(preview.Print(o.progress), preview.Err()); err != nil || o.yes {
		return err
	}
	return cli.Confirm(ctx, o.in, o.progress, "Start the roll?")
}

func (o *rollOptions) withdraw(ctx context.Context) error {
	api, err := o.cluster.Connect()
	if err != nil {
		return err
	}
	result, err := roll.Cancel(ctx, api, o.selection, o.answerTimeout)
	if err != nil {
		return err
	}
	return cli.Print(o.out, o.format, result, result.Print)
}
