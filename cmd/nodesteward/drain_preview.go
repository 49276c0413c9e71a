package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/command/doctor"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/request"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// drainPreview is the answer of drain --dry-run.
type drainPreview struct {
	Node     string           `json:"node"`
	Action   departure.Action `json:"action"`
	Deadline time.Time        `json:"deadline,omitzero"`
	Steps    []departure.Step `json:"steps"`
	Order    request.Order    `json:"order,omitzero"`
	Pods     eviction.Preview `json:"pods"`
	Losses   []request.Loss   `json:"losses,omitempty"`
	Findings []doctor.Finding `json:"findings"`
	// Unchecked says why some checks could not run.
	Unchecked string `json:"unchecked,omitempty"`
}

func (o *drainOptions) preview(ctx context.Context, api *kube.Client, name string) error {
	n, err := api.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read Node %s: %w", name, err)
	}
	if err := request.CheckAgent(n, o.request()); err != nil {
		return fmt.Errorf("cannot %s %s: %w", o.request().Action, name, err)
	}
	evictions := eviction.Client{API: api, Node: name}
	pods, err := evictions.Pods(ctx)
	if err != nil {
		return err
	}
	now := time.Now().UTC()
	plan := departure.Plan{
		Action: o.request().Action, Request: "preview", Since: now, Voluntary: true, IgnorePromises: o.ignorePromises, NoSurge: !o.surge,
	}
	plan.Options = o.request().Options
	if o.within > 0 {
		plan.Deadline = now.Add(o.within)
	}
	done := cli.Busy(o.errOut, "Reading the cluster")
	report := doctor.ExamineNodes(ctx, api, []string{name}, surge.CheckPlan(plan, plan.Deadline, now), doctor.Shared{})
	losses, lossesErr := request.FindLosses(ctx, api, n, o.request())
	rules := eviction.Rules{Plan: plan, Promised: eviction.PromisesOn(n)}
	preview := drainPreview{
		Node: name, Action: plan.Action, Deadline: plan.Deadline, Steps: drain.Steps(&plan), Findings: report.Findings,
		Pods: rules.Preview(ctx, evictions, pods, now, surge.Preview(ctx, api, pods, plan, report.NoSurge[name], now)), Losses: losses,
	}
	done()
	if preview.Order = request.OrderOf(n, plan.Action); preview.Order.First == request.TerminateFirst {
		preview.Steps = slices.DeleteFunc(preview.Steps, func(step departure.Step) bool { return step == departure.StepLaunch })
	}
	if err := cmp.Or(report.Incomplete(), lossesErr); err != nil {
		preview.Unchecked = err.Error()
	}
	if o.format == cli.JSON {
		return cli.PrintJSON(o.out, preview)
	}

	fmt.Fprintf(o.out, "Dry run, nothing is changed. Plan for %s: %s.\n\n", name, preview.Action)
	if err := preview.Pods.Print(o.out, preview.Steps, now); err != nil {
		return err
	}
	if plan.Action == departure.Replace {
		fmt.Fprintf(o.out, "\nFor this node, %s.\n", cli.Escape(preview.Order.String()))
	}
	for _, line := range request.LossLines(losses, o.request()) {
		fmt.Fprintln(o.out, cli.Escape(line))
	}
	for _, f := range preview.Findings {
		fmt.Fprintf(o.out, "\n%s\n", f)
	}
	if preview.Unchecked != "" {
		fmt.Fprintf(o.out, "\nSome checks could not run: %s\n", cli.Escape(preview.Unchecked))
	}
	return nil
}
