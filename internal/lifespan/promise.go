package lifespan

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// Promise says until when a pod protects its node from voluntary disruption.
type Promise struct {
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Days      Days      `json:"days"`
	Until     time.Time `json:"until"`
}

// Promise returns a started pod's promise, which may lie in the past: its start
// plus the days it asked for, and never later than the node's expiry.
func (s State) Promise(pod *corev1.Pod) (Promise, bool) {
	_, refused := pod.Annotations[RefusedAnnotation]
	if s.Mode == Off || !isActive(pod) || refused || workload.BelongsToNode(pod) {
		return Promise{}, false
	}
	days, _, err := s.Policy.Request(pod.Labels)
	if err != nil || days == 0 {
		return Promise{}, false
	}
	until := Earliest(pod.Status.StartTime.Add(days.Duration()), s.Expires())
	return Promise{Namespace: pod.Namespace, Pod: pod.Name, Days: days, Until: until}, true
}

// isActive includes Pending pods that the kubelet has accepted, because an init container may work for hours.
func isActive(pod *corev1.Pod) bool {
	return pod != nil && pod.Status.StartTime != nil && pod.DeletionTimestamp == nil && !hasFinished(pod)
}

// Promises returns the promises that still hold, the latest first.
func (s State) Promises(pods []*corev1.Pod, now time.Time) []Promise {
	var promises []Promise
	for _, pod := range pods {
		if promise, ok := s.Promise(pod); ok && promise.Until.After(now) {
			promises = append(promises, promise)
		}
	}
	slices.SortFunc(promises, func(a, b Promise) int {
		return cmp.Or(b.Until.Compare(a.Until), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod))
	})
	return promises
}
