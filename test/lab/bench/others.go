package bench

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/autoscalerfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
	"github.com/nodesteward/nodesteward/test/lab/nodegroups"
	"github.com/nodesteward/nodesteward/test/lab/otherdrains"
)

// otherDrain is one drain by Karpenter or cluster-autoscaler.
type otherDrain struct {
	name string
	run  func(otherdrains.Options) (otherdrains.Result, error)
}

// others runs each drain with nodesteward and without, all at once. They have a control plane of their own, since both tools watch every node.
func (r *run) others(ctx context.Context) error {
	if r.Karpenter == "" && r.Autoscaler == "" {
		return nil
	}
	r.say("drains by Karpenter and cluster-autoscaler")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cluster, err := lab.Start(ctx, lab.Options{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	drains, err := r.startOthers(ctx, cluster)
	if err != nil {
		return err
	}

	var group sync.WaitGroup
	var mu sync.Mutex
	var failures error
	var handover time.Duration
	for _, drain := range drains {
		for column, protected := range map[string]bool{ours: true, without: false} {
			group.Go(func() {
				result, err := drain.run(otherdrains.Options{Protected: protected, Binary: r.Binary})
				mu.Lock()
				defer mu.Unlock()
				if failures = errors.Join(failures, blame(column, drain.name, err)); err == nil {
					r.table.set(row{measure: shortUnderOthers, detail: drain.name}, column, "%.1f s, %d", result.Short.Seconds(), result.Bought)
					handover = max(handover, result.Handover)
				}
			})
		}
	}
	if group.Wait(); failures == nil {
		r.table.set(row{measure: handoverTime}, ours, "%s", duration(handover))
	}
	return failures
}

func (r *run) startOthers(ctx context.Context, cluster *lab.Cluster) (drains []otherDrain, err error) {
	if r.Karpenter != "" {
		karpenter, err := otherdrains.StartKarpenter(ctx, cluster, r.Karpenter, r.KarpenterCRDs)
		if err != nil {
			return nil, err
		}
		for _, c := range otherdrains.Cases() {
			drains = append(drains, otherDrain{"Karpenter, " + c.Name, func(options otherdrains.Options) (otherdrains.Result, error) {
				return karpenter.Run(ctx, c, options)
			}})
		}
	}
	if r.Autoscaler == "" {
		return drains, nil
	}
	cloud, err := nodegroups.Start(nodegroups.Group{Name: otherdrains.Group, Max: 5, Template: autoscalerfake.Template("m7i.4xlarge", imdsfake.Zone, "SPOT")})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, cloud.Close)
	_, err = cloud.StartAutoscaler(cluster, r.Autoscaler)
	return append(drains, otherDrain{"cluster-autoscaler, a scale-down", func(options otherdrains.Options) (otherdrains.Result, error) {
		return otherdrains.ScaleDown(ctx, cluster, cloud, options)
	}}), err
}
