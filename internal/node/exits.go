package node

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxExits is far more than stop on one node at once.
const maxExits = 1024

// exits keeps how stopping pods ended. The kubelet removes a pod a moment after it reports that, so a reader of Pods would miss it.
type exits struct {
	mu    sync.Mutex
	codes map[types.UID]int32
}

func (e *exits) note(pod *corev1.Pod) {
	var worst int32
	for i := range pod.Status.ContainerStatuses {
		if ended := pod.Status.ContainerStatuses[i].State.Terminated; ended != nil && worst != Killed && ended.ExitCode != 0 {
			worst = ended.ExitCode
		}
	}
	if pod.DeletionTimestamp == nil || worst == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.codes == nil || len(e.codes) >= maxExits {
		e.codes = map[types.UID]int32{}
	}
	e.codes[pod.UID] = worst
}

// Killed is the exit code of a container that got SIGKILL.
const Killed = 128 + 9

// ExitCode returns that of a pod which has just stopped: Killed if any container was, else any other that is not 0.
func (c *Client) ExitCode(pod types.UID) int32 {
	c.exits.mu.Lock()
	defer c.exits.mu.Unlock()
	return c.exits.codes[pod]
}
