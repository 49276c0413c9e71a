package surge

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// expectationsTimeout is how long a ReplicaSet creates nothing while it waits to see a pod that it has created. If that pod
// is evicted or detached while the controller's watch is down, as after a restart of the API server, it never does see it.
const expectationsTimeout = 5 * time.Minute

// addUnseen notes whether a new pod may be one that its ReplicaSet still waits to see.
// In another tool's drain, only a surge would keep the pod serving.
func (look *observation) addUnseen(ctx context.Context) error {
	pod, set := look.pod, look.pod.Controller()
	isNew := pod.CreatedSince(look.now.Add(-expectationsTimeout))
	if !isNew || !set.Is(workload.ReplicaSet) || pod.Marked() || look.state.seenBySet || look.terms.othersDrain {
		return nil
	}
	awaited, err := look.tracker.Awaited(ctx, set)
	if err != nil {
		return err
	}
	newer := look.Count(func(other *workload.Pod) bool {
		return other.Controller() == set && other.CreatedSince(look.object.CreationTimestamp.Add(time.Second))
	})
	look.seen.unseen, look.state.seenBySet = newer < awaited, newer >= awaited
	return nil
}
