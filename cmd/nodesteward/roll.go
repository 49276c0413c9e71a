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
	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/doctor"
	"github.com/nodesteward/nodesteward/internal/command/roll"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/request"
	"github.com/nodesteward/nodesteward/internal/surge"
)

type rollOptions struct {
	requestFlags
	cluster                           cli.Cluster
	format                            cli.Format
	selection                         roll.Selection
	limit                             fleet.Limit
	groupLabel, id, resume, namespace string
	yes, dryRun, wait, join, cancel   bool
	answerTimeout, settle             time.Duration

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
			"The next node starts only once all that the last one carried is back. If it is not, the roll halts.",
		Example: "  nodesteward roll -l pool=web --replace --max-concurrent 2\n" +
			"  nodesteward roll node-1 node-2 --reboot\n  nodesteward roll --cancel",
		RunE: func(cmd *cobra.Command, args []string) error {
			o.in, o.out, o.progress = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.OutOrStdout()
			if o.format == cli.JSON {
				o.progress = cmd.ErrOrStderr()
			}
			for _, text := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
				name, err := cli.ParseNode(text)
				if err != nil {
					return err
				}
				o.selection.Names = append(o.selection.Names, name)
			}
			if len(args) > 0 && len(o.selection.Names) == 0 {
				return cli.Usagef("a node's name is empty")
			}
			if cmd.Flags().Changed("id") && !request.ValidRollID(o.id) {
				return cli.Usagef("--id is %.80q; want 1 to 64 letters, digits and marks such as - _ . : /, as in --id ami-2027-01", o.id)
			}
			if err := o.check(); err != nil {
				return err
			}
			if o.cancel {
				return o.withdraw(cmd.Context())
			}
			return o.run(cmd.Context(), cmd.Flags())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	selectorVar(flags, &o.selection.Selector, "selector", "l", "labels of the nodes to roll")
	o.addTo(flags, roll.DefaultWaitForJobs)
	_ = o.limit.Set("1")
	flags.Var(&o.limit, "max-concurrent", "nodes of this roll that may be out at once, within the agents' own limit")
	flags.StringVar(&o.groupLabel, "group-label", "", groupLabelHelp+" (default: as the agents')")
	cli.DurationVar(flags, &o.settle, "settle", 0, "how long a node's workloads must stay available before the next node starts")
	flags.StringVar(&o.id, "id", "", "name of this roll: the same command then joins it or reports its result, and never starts another")
	flags.StringVar(&o.resume, "resume", "", "id of a halted roll: roll the nodes that it has left, with its flags and any given here")
	cli.OwnNamespaceVar(flags, &o.namespace, cli.AgentNamespaceHelp)
	flags.BoolVarP(&o.yes, "yes", "y", false, "start without asking")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the nodes and what might block them, and change nothing")
	flags.BoolVar(&o.wait, "wait", true, "follow the roll to its end")
	flags.BoolVar(&o.join, "join", false, "only join the roll that is under way, and fail if there is none")
	flags.BoolVar(&o.cancel, "cancel", false, "withdraw what is not yet terminated or rebooted, on the chosen nodes or else on all")
	cli.DurationVar(flags, &o.answerTimeout, "answer-timeout", 2*time.Minute,
		"how long each agent has to take its request up, which then expires")
	o.cluster.AddFlags(flags)
	cli.FormatVar(flags, &o.format)
	return cmd
}

func (o *rollOptions) check() error {
	byName, byLabel := len(o.selection.Names) > 0, !o.selection.Selector.Empty()
	switch {
	case byName && byLabel:
		return cli.Usagef("choose the nodes with -l or by name, not both")
	case o.resume != "" && (byName || byLabel || o.replace || o.reboot || o.cancel || o.join):
		return cli.Usagef("--resume takes its nodes and its action from the halted roll, as in: nodesteward roll --resume %s", o.resume)
	case o.resume != "":
	case o.cancel && o.dryRun:
		return cli.Usagef("--cancel has no --dry-run; nodesteward status shows the nodes that are leaving")
	case o.cancel && o.id != "":
		return cli.Usagef("--cancel goes by nodes and not by --id, as in: nodesteward roll -l pool=web --cancel")
	case o.cancel:
		return nil
	case !byName && !byLabel:
		return cli.Usagef("choose the nodes, as in: nodesteward roll -l pool=web --replace")
	case !o.replace && !o.reboot:
		return cli.Usagef("choose one of --replace and --reboot")
	}
	return cmp.Or(o.requestFlags.check(), checkGroupLabel(o.groupLabel))
}

// rollPreview adds what doctor finds on the roll's nodes.
type rollPreview struct {
	roll.Preview
	Findings []doctor.Finding `json:"findings"`

	report doctor.Report
}

func (o *rollOptions) preview(ctx context.Context, api *kube.Client, r *roll.Roll) rollPreview {
	defer cli.Busy(o.progress, "Looking for what might block the roll")()
	var names []string
	for _, n := range r.Nodes {
		names = append(names, n.Name)
	}
	var noSurge error
	if r.Request.NoSurge {
		noSurge = surge.ErrOff
	}
	losses := request.NewLossFinder(r.Nodes, r.Request)
	report := doctor.ExamineNodes(ctx, api, names, noSurge, doctor.Shared{Nodes: r.Cluster, OnPod: losses.AddPod})
	p := rollPreview{r.Preview(ctx, losses), report.Findings, report.Report}
	if err := report.Incomplete(); err != nil {
		p.Unchecked = err.Error()
	}
	return p
}

func (p rollPreview) print(w io.Writer) error {
	return p.Print(w, p.report.FindingLines(cli.ScreenOf(w)))
}

// takeOver sets the nodes and the flags as the halted roll has them, but for the flags that were given.
func (o *rollOptions) takeOver(ctx context.Context, api *kube.Client, flags *pflag.FlagSet) error {
	names, earlier, err := roll.Rest(ctx, api, o.namespace, o.resume)
	o.selection.Names = names
	for _, flag := range earlier {
		if name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "="); !flags.Changed(name) {
			err = cmp.Or(err, flags.Set(name, cmp.Or(value, "true")))
		}
	}
	return err
}

func (o *rollOptions) run(ctx context.Context, flags *pflag.FlagSet) error {
	api, err := o.cluster.Connect()
	if err == nil && o.resume != "" {
		err = o.takeOver(ctx, api, flags)
	}
	if err != nil {
		return err
	}
	wanted := o.request()
	wanted.By = api.User(ctx)
	wanted.ID, wanted.GroupLabel, wanted.Settle = o.id, o.groupLabel, departure.Duration(o.settle)
	r, err := roll.Plan(ctx, api, roll.Choices{
		Selection: o.selection, Request: wanted, Limit: o.limit, Namespace: o.namespace, OnlyJoin: o.join,
	})
	if err != nil {
		return err
	}
	if result, ended := r.Result(); ended {
		fmt.Fprintf(o.progress, "The roll %s has ended, so nothing is started.\n", cli.Escape(r.Request.ID))
		return o.report(result)
	}
	if o.dryRun {
		preview := o.preview(ctx, api, r)
		return cmp.Or(cli.Print(o.out, o.format, preview, preview.print), preview.Err())
	}
	if err := o.confirm(ctx, api, r); err != nil {
		return err
	}
	done := cli.Busy(o.progress, "Asking "+cli.Count(len(r.Nodes), "node"))
	err = r.Start(ctx, o.answerTimeout)
	if done(); err != nil {
		return err
	}
	if !o.wait && o.format == cli.JSON {
		return cli.PrintJSON(o.out, r.Progress())
	} else if !o.wait {
		_, err := fmt.Fprintln(o.out, "The roll is under way. The same command with --join in place of --wait=false follows it.")
		return err
	}

	view := cli.NewProgress(o.progress)
	result, err := r.Follow(ctx, o.answerTimeout, func(p roll.Progress) { p.Show(view) })
	if ctx.Err() != nil {
		return errors.New("the roll goes on; the same command with --join follows it again, and nodesteward roll --cancel ends it")
	} else if err != nil {
		return err
	}
	return o.report(result)
}

func (o *rollOptions) report(result roll.Progress) error {
	if err := cli.Print(o.out, o.format, result, result.Print); err != nil || result.Succeeded() {
		return err
	}
	return cli.ErrNo
}

// confirm asks before any node gets a request.
func (o *rollOptions) confirm(ctx context.Context, api *kube.Client, r *roll.Roll) error {
	if r.Joined {
		fmt.Fprintf(o.progress, "Joining the roll that is under way, %d at a time. It keeps the flags that it was started with.\n",
			r.Request.RollLimit)
		var names []string
		for _, n := range r.ToAsk() {
			names = append(names, n.Name)
		}
		if len(names) == 0 || o.yes {
			return nil
		}
		return o.ask(ctx, r, "These selected nodes are not in it: "+strings.Join(names, ", ")+". Add them?")
	}
	if err := r.CheckNotRepeated(); err != nil && o.yes && o.id == "" && o.resume == "" {
		return err
	}
	preview := o.preview(ctx, api, r)
	if err := cmp.Or(preview.print(o.progress), preview.Err()); err != nil || o.yes {
		return err
	}
	return o.ask(ctx, r, "Start the roll?")
}

func (o *rollOptions) ask(ctx context.Context, r *roll.Roll, question string) error {
	if err := cli.Confirm(ctx, o.in, o.progress, question); err != nil {
		return err
	}
	return r.ReadAgain(ctx)
}

func (o *rollOptions) withdraw(ctx context.Context) error {
	api, err := o.cluster.Connect()
	if err != nil {
		return err
	}
	done := cli.Busy(o.progress, "Waiting for the nodes to be back in service")
	result, err := roll.Cancel(ctx, api, o.selection, o.answerTimeout)
	done()
	if err != nil {
		return err
	}
	return cmp.Or(cli.Print(o.out, o.format, result, result.Print), result.Err())
}
