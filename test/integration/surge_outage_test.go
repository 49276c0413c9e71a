//go:build integration

package integration

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/surge"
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

// After a restart of the API server, a ReplicaSet may create a pod before its watch on pods is back. If it then finds
// that pod gone or detached, it goes on waiting for it, and makes no other.
func TestSurgeLeavesAPodAloneUntilItsReplicaSetHasSeenIt(t *testing.T) {
	t.Parallel()
	for name, ready := range map[string]bool{"it is starting": false, "it is ready": true} {
		t.Run(name, func(t *testing.T) {
			s := newPrivateScene(t, lab.Options{Controllers: "deployment,serviceaccount,nodelifecycle"})
			loseWatch, relist := startReplicaSets(s)
			node, spare := s.node("a"), s.node("b")
			s.setFull(spare, true)
			s.service("web", 1, node)
			old := node.Run("web").Pod.Name
			s.agent(node)

			loseWatch()
			s.patchDeployment("web", `{"spec":{"replicas":2}}`)
			s.eventually("the second pod", func() error {
				runs := node.RunsOf("web")
				return lab.Want(len(runs) == 2 && (!ready || runs[0].Serving() && runs[1].Serving()), "%d of %d are on the node", len(runs), len(s.livePods("web")))
			})
			s.setFull(spare, false)
			spotNotice(node, 2*time.Minute)
			s.eventually("the first pod to surge", func() error {
				isSurged := func(pod corev1.Pod) bool { return pod.Name == old && surge.IsMarked(&pod) }
				return lab.Want(slices.ContainsFunc(s.livePods("web"), isSurged), "it has not")
			})
			relist()

			s.waitFinished(node)
			s.waitSettled("web", 2)
			s.expectNeverBelow("web", 1)
		})
	}
}

// startReplicaSets runs their controller, whose watch on pods can be lost. It misses all that happens until it may list them again.
func startReplicaSets(s *scene) (loseWatch, relist func()) {
	connected, cut := context.WithCancel(s.ctx)
	lost, back := make(chan struct{}), make(chan struct{})
	expire := sync.OnceFunc(func() { close(lost) })
	var listed atomic.Bool
	proxy, err := s.StartControllerBehindProxy(s.ctx, "replicaset", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		resumes := r.URL.Query().Has("watch") && !r.URL.Query().Has("sendInitialEvents")
		switch {
		case r.URL.Path != "/api/v1/pods", listed.Load():
		case connected.Err() == nil:
			r = r.WithContext(connected)
		case resumes:
			expire()
			http.Error(w, "too old resource version", http.StatusGone)
			return
		default:
			expire()
			select {
			case <-back:
				listed.Store(true)
			case <-s.ctx.Done():
			}
		}
		next.ServeHTTP(w, r)
	})
	must(s.t, err)
	s.t.Cleanup(proxy.Close)
	return func() {
		cut()
		<-lost
	}, func() { close(back) }
}
