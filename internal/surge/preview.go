package surge

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Preview says what a plan would do about the replacement of each of the pods, and changes nothing.
// Off, if set, is why the node's agent would surge no pod.
func Preview(ctx context.Context, api API, pods []*corev1.Pod, plan departure.Plan, off error, now time.Time) eviction.SurgePreview {
	reader := workload.NewReader(api)
	var controllers []workload.Ref
	for _, pod := range pods {
		if off == nil && CheckPod(pod) == nil {
			controllers = append(controllers, workload.ControllerOf(pod))
		}
	}
	_ = reader.ReadSpecsAhead(ctx, controllers) // each pod gets its own workload's error
	check := func(pod *corev1.Pod, latest time.Time) error {
		if IsDetached(pod) {
			return nil
		}
		if err := cmp.Or(off, CheckPod(pod), CheckPlan(plan, latest, now)); err != nil {
			return err
		}
		ref, spec, err := readSpec(ctx, api, reader, workload.ControllerOf(pod))
		if err != nil {
			return err
		}
		return cmp.Or(checkWorkload(ref, &spec, plan), checkClaims(ctx, api, pod),
			TooLate(workload.StartTime(pod), spec.MinReady, latest, now))
	}
	return func(pod *corev1.Pod, latest time.Time) (bool, string) {
		if err := check(pod, latest); err != nil {
			return false, fmt.Sprintf("%.200s", err)
		}
		return true, ""
	}
}

// readSpec returns the workload of a ReplicaSet's pods, and the spec that their surge goes by.
func readSpec(ctx context.Context, api API, reader *workload.Reader, set workload.Ref) (workload.Ref, workload.Spec, error) {
	state, err := reader.ReadSpec(ctx, set)
	if err != nil {
		return workload.Ref{}, workload.Spec{}, err
	}
	if !state.IsRollout() {
		return state.Ref, state.Spec, nil
	}
	rollout, err := ReadStrategy(ctx, api, state.Ref)
	if err != nil {
		return state.Ref, workload.Spec{}, err
	}
	spec, err := reader.ReadSet(ctx, set)
	return state.Ref, spec.UnderRollout(rollout), err
}
