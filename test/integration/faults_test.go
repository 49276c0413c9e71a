//go:build integration

package integration

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

// TestFaultKillAtEveryStep holds each step open, kills the agent in it, and lets the step go on.
// The kubelet's stop has its own test, and after it nothing restarts an agent.
func TestFaultKillAtEveryStep(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	data, detach := teardownVolume(s, node, "data")
	s.pod("db", data)
	s.budget("db", 1)
	hookRuns := make(chan struct{})
	bus := teardownBus(s, node)
	bus.AddUnit("flush.service", dbusfake.Unit{OnStart: func() error {
		select {
		case <-hookRuns:
		case <-s.ctx.Done():
		}
		return nil
	}})
	aws, terminate := teardownGroup(s, node)
	group := aws.AddTargetGroup("web", time.Hour, awsfake.Target{ID: node.InstanceID, Port: 80})
	agent := teardownAgent(s, node, bus, aws.URL,
		"--asg-hook=drain", "--drain-timeout=14m", "--before-stop-unit=flush.service", "--before-stop-timeout=5m", "--target-group="+group)

	terminate()
	first := s.waitRecord(node, "the mark", func(r departure.Record) bool { return r.IsLeaving() })
	must(t, agent.Restart(s.ctx))
	for _, gate := range []struct {
		step departure.Step
		open func()
	}{
		{departure.StepEvict, func() {
			must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "db", metav1.DeleteOptions{}))
		}},
		{departure.StepVolumes, detach},
		{departure.StepBeforeStop, func() { close(hookRuns) }},
		{departure.StepLinger, aws.FinishDraining},
	} {
		record := s.waitRecord(node, string(gate.step), func(r departure.Record) bool {
			return r.Progress.Step == gate.step && len(aws.Registered(group)) == 0
		})
		if !record.Deadline.Equal(first.Deadline) || !node.KubeletRunning() || record.Progress.Overridden > 0 {
			t.Fatalf("at %s the record is %+v; it began as %+v", gate.step, record, first)
		}
		must(t, agent.Restart(s.ctx))
		gate.open()
	}

	completed := teardownWaitHook(s, aws)
	if deleted := teardownWaitDeletion(s, node); deleted.Before(node.KubeletStopped()) || completed.Before(deleted) {
		t.Errorf("the kubelet stopped at %v, the Node went at %v, the hook at %v", node.KubeletStopped(), deleted, completed)
	}
}

func TestFaultAPIServerAwayInMidDrain(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := s.node("a")
	s.pod("held", lab.Grace(5*time.Second))
	s.budget("held", 1)
	s.pod("dns", lab.Critical(), lab.Grace(5*time.Second))
	agent := s.agent(node)

	deadline := spotNotice(node, 2*time.Minute)
	s.waitEvent(node, "PodBlocked", "held")
	s.StopAPIServer()
	s.consistently(30*time.Second, "the node to stay out of its balancers", func() error {
		return agent.Expect(s.ctx, "/lb-health", http.StatusServiceUnavailable)
	})
	must(t, s.StartAPIServer(s.ctx))

	for _, app := range []string{"held", "dns"} {
		spotSignalledInTime(t, s.waitSignalled(node, app), deadline)
	}
	if record := s.waitFinished(node); record.Progress.Outcome != departure.Drained || record.Deadline.Sub(deadline).Abs() > time.Second {
		t.Errorf("the record is %+v", record)
	}
}

func TestFaultNewerRecordIsLeftAloneUntilADeadline(t *testing.T) {
	const newer = `{"version":2,"action":{"kind":"migrate"}}`
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	must(t, node.Update(s.ctx, func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: departure.DrainingTaint, Effect: corev1.TaintEffectNoSchedule})
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.RecordAnnotation, newer)
	}))
	node.IMDS.SetRebalance(time.Now())
	s.agent(node)
	s.waitEvent(node, "RecordUnreadable", "version is 2")
	s.waitEvent(node, "NoticeReceived", "rebalance")
	if result := s.exec("drain", node.Name); result.Code != 1 || !containsAll(result.Stderr, "newer release") {
		t.Errorf("drain: %s", result)
	}
	if n := s.getNode(node); n.Annotations[departure.RecordAnnotation] != newer || !lab.HasTaint(n, departure.DrainingTaint) {
		t.Fatalf("the Node has %v and %v", n.Annotations, n.Spec.Taints)
	}

	deadline := spotNotice(node, 2*time.Minute)
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)
	s.waitNode(node, "the old record to be kept", func(n *corev1.Node) bool { return n.Annotations[departure.UnreadableAnnotation] == newer })
}

func TestFaultSlowClientsLockNobodyOut(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	agent := s.agent(node)

	var slow []net.Conn
	for range 600 {
		conn, err := new(net.Dialer).DialContext(s.ctx, "tcp", agent.Address)
		must(t, err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.1\r\nHost: no") // it may have been shed already
		slow = append(slow, conn)
	}
	s.eventually("the health check to be served", func() error { return agent.Expect(s.ctx, "/lb-health", http.StatusOK) })
	deadline := spotNotice(node, 2*time.Minute)
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)

	for _, conn := range slow {
		must(t, conn.SetReadDeadline(time.Now().Add(lab.Patience)))
		if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
			t.Fatal("a slow client is never dropped")
		}
	}
}

func TestFaultNothingOnThePortTakesAWrite(t *testing.T) {
	s := newScene(t)
	agent := s.agent(s.node("a"))
	for _, path := range []string{"/metrics", "/healthz", "/readyz", "/lb-health", "/v1/status"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			request, err := http.NewRequestWithContext(s.ctx, method, "http://"+agent.Address+path, nil)
			must(t, err)
			response, err := http.DefaultClient.Do(request)
			must(t, err)
			must(t, response.Body.Close())
			if response.StatusCode != http.StatusMethodNotAllowed {
				t.Errorf("%s %s is %d", method, path, response.StatusCode)
			}
		}
	}
}

// It is not parallel: fifty agents starting would starve the other tests' deadlines.
func TestFaultFiftyNoticesInOneSecond(t *testing.T) {
	must(t, sharedOnce())
	s := sceneOn(t, shared)
	for i := range 50 {
		node := s.node(fmt.Sprint(i))
		_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.ctx, lab.Pod(fmt.Sprint("app-", i), lab.OnNode(node)), metav1.CreateOptions{})
		must(t, err)
		s.agent(node, "--max-concurrent=1")
	}
	var deadlines []time.Time
	noticed := time.Now()
	for _, node := range s.nodes {
		deadlines = append(deadlines, spotNotice(node, 2*time.Minute))
	}

	for i, node := range s.nodes {
		spotSignalledInTime(t, s.waitSignalled(node, fmt.Sprint("app-", i)), deadlines[i])
		if record := s.waitFinished(node); record.Progress.Outcome != departure.Drained {
			t.Errorf("%s ended as %+v", node.Name, record)
		}
	}
	if slices.ContainsFunc(s.requests(s.nodes[0]), func(r lab.Request) bool {
		return r.At.After(noticed) && r.Resource == "leases" && !strings.Contains(r.Name+r.LabelSelector, "history")
	}) {
		t.Error("a spot notice waits for a fleet slot")
	}
}
