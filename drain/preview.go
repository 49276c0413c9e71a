package drain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// preview prints what a run would do.
func (c *Controller) preview(ctx context.Context, r *run) {
	if r.Action < departure.Drain {
		return
	}
	var pods []*corev1.Pod
	if r.retry(ctx, "list pods", func(ctx context.Context) (err error) {
		pods, err = c.Node.RefreshPods(ctx)
		return err
	}) != nil {
		return
	}
	fmt.Fprintf(c.Preview, "Dry run, nothing is changed. %s.\n", describe(r.Plan))
	var off error
	if !c.Surge {
		off = surge.ErrOff
	}
	preview := r.rules.Preview(ctx, c.Pods, pods, r.now(), surge.Preview(ctx, c.Workloads, pods, r.Plan, off, r.now()))
	if err := preview.Print(c.Preview, r.applicable(), r.now()); err != nil {
		c.Log.Warn("cannot print the plan", "error", err)
	}
}
