package surge

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// RolloutReader reads Argo's Rollouts.
type RolloutReader interface {
	Rollout(ctx context.Context, namespace, name string) (*kube.Rollout, error)
}

// ReadStrategy returns a CannotSurge for a Rollout that is gone, or that may not be read.
func ReadStrategy(ctx context.Context, api RolloutReader, ref workload.Ref) (*kube.Rollout, error) {
	rollout, err := api.Rollout(ctx, ref.Namespace, ref.Name)
	if kube.IsFinal(err) {
		return nil, CannotSurge(fmt.Sprintf("its Rollout cannot be read: %.300s", err))
	}
	return rollout, err
}

// setOf returns a pod's ReplicaSet, or the one that a surge took it from.
func setOf(pod *workload.Pod) types.UID {
	if pod.Detached() {
		return markOf(pod).ReplicaSet.UID
	}
	return pod.Controller().UID
}

// peers leaves out a Rollout's other ReplicaSets.
func (s siblings) peers() siblings {
	if s.State != nil && s.pod != nil && s.IsRollout() {
		s.State = s.OfSet(setOf(s.pod), setOf)
	}
	return s
}

// addRollout reads a Rollout's strategy, and the budget of its surged pod.
func (look *observation) addRollout(ctx context.Context) error {
	state, ref := look.state, look.Ref
	if !ref.IsRollout() {
		return nil
	}
	if look.seen.detached {
		// The disruption controller counts the replicas of a ReplicaSet and of its owner once only if that is a Deployment.
		budget, _ := look.tracker.Budget(ctx, look.object) // until it has been read, the eviction is tried
		look.seen.miscounted = budget != nil && budget.CountsReplicas
	}
	if state.rollout != nil {
		look.peers.Spec = look.peers.UnderRollout(state.rollout)
		return nil
	}
	if !state.readRollout.refused() {
		var rollout *kube.Rollout
		look.start(ctx, &state.readRollout, func(ctx context.Context) (err error) {
			rollout, err = ReadStrategy(ctx, look.API, ref)
			return err
		}, func(error) { state.rollout = rollout })
	}
	return state.readRollout.err()
}

// countWithinSet makes the counts those of the pod's own ReplicaSet, if a Rollout's pod can surge or is no longer wanted there.
func (look *observation) countWithinSet() {
	seen, peers := &look.seen, look.peers
	if look.IsRollout() && (seen.cannotSurge == "" || peers.Replicas == 0) {
		seen.wanted, seen.countedWanted, seen.allowance = peers.Replicas, false, peers.Allowance
		seen.othersAvailable = peers.countOthers(peers.isAvailable)
	}
}
