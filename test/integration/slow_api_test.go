//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

// The limits in this file are far from both the right result and the wrong one, so that a busy machine meets them.

func TestSlowEvictionIsWaitedFor(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.deadWebhook(registrationv1.Create, "pods/eviction", 15*time.Second)
	agent := s.agent(node)

	s.signalledBy(node, "web", spotNotice(node, 2*time.Minute).Add(-75*time.Second))
	s.waitMetric(agent, 1, "pods_total", "outcome=evicted")
}

func TestSlowDeletionIsStartedEarlyEnough(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("db")
	s.budget("db", 1)
	s.deadWebhook(registrationv1.Delete, "pods", 25*time.Second)
	s.agent(node)

	deadline := spotNotice(node, 2*time.Minute)
	db := s.waitSignalled(node, "db")
	spotSignalledInTime(t, db, deadline)
	if db.Grace < 25*time.Second {
		t.Errorf("the pod had a grace of %s", db.Grace)
	}
}

func TestSlowNodeWriteIsWaitedFor(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.agent(node)
	// A write that lands while the mark is held makes the API server ask the webhook again.
	s.waitReported(node)
	s.waitNode(node, "the lifespan", func(n *corev1.Node) bool { return lab.HasTaint(n, lifespan.DefaultTaintKey) })
	s.deadWebhook(registrationv1.Update, "nodes", 25*time.Second)

	deadline := spotNotice(node, 2*time.Minute)
	s.waitNode(node, "the mark", spotMarked)
	// A busy API server may start from an old copy, ask twice and time out. The next try then takes 25 s more.
	if left := time.Until(deadline); left < 45*time.Second {
		t.Errorf("the mark came %s before the deadline", left)
	}
}

func TestSlowConnectionThatGoesSilentIsReplaced(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	_, proxy := s.agentBehind(node, passOn)

	proxy.Mute()
	s.signalledBy(node, "web", spotNotice(node, 2*time.Minute).Add(-95*time.Second))
	s.waitNode(node, "the mark", spotMarked)
}

// silencedWriter drops what a watch sends once it is silenced.
type silencedWriter struct {
	http.ResponseWriter
	silenced *atomic.Bool
}

func (w silencedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w silencedWriter) Write(data []byte) (int, error) {
	if w.silenced.Load() {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}

func TestSlowWatchThatDeliversNothingIsCheckedByAList(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("seen", lab.Grace(time.Minute), lab.ExitAfter(time.Minute))
	var silenced atomic.Bool
	s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/pods") && r.URL.Query().Has("watch") {
			w = silencedWriter{w, &silenced}
		}
		next.ServeHTTP(w, r)
	})

	silenced.Store(true)
	s.pod("missed")
	s.signalledBy(node, "missed", spotNotice(node, 2*time.Minute).Add(-80*time.Second))
}

func TestSlowServicesThatCouldNotBeReadAreReadAgain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("worker")
	var lists atomic.Int32
	s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/services") && lists.Add(1) <= 2 {
			http.Error(w, "starting", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	}, "--lb-wait=1m")
	s.signalledBy(node, "worker", spotNotice(node, 2*time.Minute).Add(-80*time.Second))
}

func TestSlowWritesToABusyNodeStillMarkIt(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	// Another writer gets in before each of the agent's writes.
	var changes atomic.Int32
	s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/nodes/") {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/counter":"%d"}}}`, changes.Add(1))
			_, _ = s.Client.CoreV1().Nodes().Patch(r.Context(), node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		next.ServeHTTP(w, r)
	})
	spotNotice(node, 2*time.Minute)
	s.waitNode(node, "the mark", spotMarked)
}

func TestNodeWithNoRoomForTheRecordIsStillCordoned(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.agent(node, "--lifespan=off")
	const filler = "example.com/filler"
	s.waitReported(node)
	// The report may still grow, so the room is measured in the write that fills it.
	must(t, node.Update(s.ctx, func(n *corev1.Node) {
		used := len(filler)
		for key, value := range n.Annotations {
			used += len(key) + len(value)
		}
		n.Annotations[filler] = strings.Repeat("x", validation.TotalAnnotationSizeLimitB-used-100)
	}))

	node.IMDS.SetTargetState("Standby")
	s.waitNode(node, "every mark but the record", func(n *corev1.Node) bool { return spotMarks(n) == [4]bool{true, true, true, false} })
	s.waitExited(node, "web")
	node.IMDS.SetTargetState("InService")
	s.waitNode(node, "the marks to go", spotUnmarked)
}

func TestSlowIdleAgentBacksOffAndHurriesOnANotice(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	var down atomic.Bool
	var refused atomic.Int32
	_, proxy := s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !down.Load() {
			next.ServeHTTP(w, r)
			return
		}
		refused.Add(1)
		http.Error(w, "overloaded", http.StatusServiceUnavailable)
	})
	s.waitNode(node, "the agent's first writes", func(n *corev1.Node) bool {
		return strings.Contains(n.Annotations[departure.ReportAnnotation], `"lifespan"`) &&
			strings.Contains(n.Annotations[lifespan.StateAnnotation], node.InstanceID)
	})
	// A write whose answer is lost would be tried again, and the agent would not be idle.
	s.waitSilent(node, 5*time.Second)
	down.Store(true)
	proxy.Mute()
	s.eventually("the agent to keep failing", func() error { return lab.Want(refused.Load() >= 16, "%d requests", refused.Load()) })
	before := refused.Load()
	s.consistently(20*time.Second, "under 0.4 requests a second", func() error {
		return lab.Want(refused.Load()-before < 8, "%d requests", refused.Load()-before)
	})

	deadline := spotNotice(node, 2*time.Minute)
	spotWaitPolls(s, node)
	down.Store(false)
	s.signalledBy(node, "web", deadline.Add(-90*time.Second))
}
