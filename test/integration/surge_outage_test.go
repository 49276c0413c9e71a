//go:build integration

package integration

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

// No pod can be evicted during an outage, so nothing is gained by giving its surge up.
func TestSurgeOutlastsAnOutageAtTheNotice(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node)
	var down atomic.Bool
	agent, _ := s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})

	down.Store(true)
	deadline := spotNotice(node, 2*time.Minute)
	s.consistently(35*time.Second, "the pod to serve", func() error { return lab.Want(node.Run("web").Serving(), "it was signalled") })
	down.Store(false)

	spotSignalledInTime(t, s.waitSignalled(node, "web"), deadline)
	s.expectNeverBelow("web", 1)
	if !t.Failed() {
		s.waitMetric(agent, 1, "surges_total", "outcome=replaced")
	}
}
