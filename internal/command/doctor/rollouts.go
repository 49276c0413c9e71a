package doctor

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// parallelReads is for the Rollouts, which are read one by one as a drain reads them.
const parallelReads = 8

// addRollouts lets the checks treat each Rollout that wants pods as a Deployment. One that cannot be read does not surge.
func (s *snapshot) addRollouts(ctx context.Context, api surge.RolloutReader) {
	sets := map[Object][]*workload.Spec{}
	for _, rs := range s.replicaSets {
		if rs.underRollout != nil {
			sets[rs.workload] = append(sets[rs.workload], rs.underRollout)
		}
	}
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for object, specs := range sets {
		d := &deployment{Object: object}
		for _, spec := range specs {
			d.replicas, d.namesNode = d.replicas+spec.Replicas, d.namesNode || templateOf(spec).namesNode
			d.minReady = max(d.minReady, spec.MinReady)
		}
		s.templates[object], s.deploymentOf[object] = d.template, d
		reads.Go(func() error {
			rollout, err := surge.ReadStrategy(ctx, api, workload.Ref{Namespace: object.Namespace, Name: object.Name})
			if d.unfit = err; err == nil {
				d.accepts = acceptedBy(&rollout.Metadata)
				for _, spec := range specs {
					d.unfit = cmp.Or(d.unfit, surge.CheckSpec(workload.Rollout, new(spec.UnderRollout(rollout))))
				}
			}
			return nil
		})
	}
	_ = reads.Wait() // each Rollout keeps its own error
}
