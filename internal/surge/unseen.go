package surge

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// expectationsTimeout is how long a ReplicaSet creates nothing while it waits to see a pod that it has created. If that pod
	// is evicted or detached while the controller's watch is down, as after a restart of the API server, it never does see it.
	expectationsTimeout = 5 * time.Minute
	unseenPoll          = 250 * time.Millisecond
)

// isUnseen reports whether a new pod may be one that its ReplicaSet still waits to see.
func (look *observation) isUnseen(ctx context.Context) bool {
	state, pod := look.state, look.pod
	set := pod.Controller()
	if state.seenBySet || !set.Is(workload.ReplicaSet) || !pod.CreatedSince(look.now.Add(-expectationsTimeout)) {
		return false
	}
	isNewer := func(other *workload.Pod) bool {
		return other.Controller() == set && other.CreatedSince(look.object.CreationTimestamp.Add(time.Second))
	}
	state.seenBySet = state.readSet.keepsFailing() || state.readSet.err() == nil && look.Count(isNewer) >= state.setLacks
	if !state.seenBySet && !state.readSet.succeededWithin(unseenPoll) {
		var lacks int
		look.start(ctx, &state.readSet, func(ctx context.Context) (err error) {
			lacks, err = podsAwaited(ctx, look.API.ReplicaSets(set.Namespace), set.Name)
			return err
		}, func(error) { state.setLacks = lacks })
	}
	return !state.seenBySet
}

// podsAwaited returns how many pods a ReplicaSet wants and has not seen. It waits for none that it has failed to create.
func podsAwaited(ctx context.Context, sets kube.ReplicaSets, name string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	set, err := sets.Get(ctx, name, metav1.GetOptions{})
	if err != nil || slices.ContainsFunc(set.Status.Conditions, func(c appsv1.ReplicaSetCondition) bool {
		return c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue
	}) {
		return 0, kube.IgnoreNotFound(err)
	}
	return int(ptr.Deref(set.Spec.Replicas, 0) - set.Status.Replicas), nil
}
