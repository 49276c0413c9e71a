//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// balancerLag is how long HAProxy takes to believe a failing health check.
const balancerLag = 5 * time.Second

// balancerLoss puts HAProxy in front of three nodes, once for a host port and once for a NodePort, and ends two
// of the machines at their spot deadline. It returns the requests of each that failed.
func balancerLoss(t *testing.T, leaveBalancers bool) (hostPort, nodePort []lab.Reply) {
	s := newScene(t)
	nodes := []*lab.Node{s.node("a"), s.node("b"), s.node("stays")}
	doomed := nodes[:2]
	s.deployment("ingress", 3, lab.HostPort(80), lab.Grace(3*time.Second))
	s.deployment("web", 3, lab.Grace(3*time.Second))
	s.budget("web", 1)

	var hostPorts, nodePorts []lab.Backend
	for _, node := range nodes {
		var flags []string
		if leaveBalancers {
			flags = []string{"--lb-wait=15s", "--lb-linger=2m"}
		}
		health := teardownAgent(s, node, teardownBus(s, node), "", flags...).Address
		if !leaveBalancers {
			health = ""
		}
		local, err := node.ServePort("ingress", node)
		must(t, err)
		forwarded, err := node.ServePort("web", nodes...)
		must(t, err)
		hostPorts = append(hostPorts, lab.Backend{Address: local, Health: health})
		nodePorts = append(nodePorts, lab.Backend{Address: forwarded, Health: health})
	}
	var loads []*lab.Load
	for _, backends := range [][]lab.Backend{hostPorts, nodePorts} {
		url, haproxy, err := s.StartHAProxy(s.ctx, balancerLag, backends...)
		must(t, err)
		t.Cleanup(haproxy.Kill)
		load := lab.StartLoad(s.ctx, url, 20)
		t.Cleanup(load.Stop)
		loads = append(loads, load)
	}
	served := func(node *lab.Node, after time.Time) {
		for _, load := range loads {
			s.eventually(node.Name+" to serve", func() error {
				served, _ := load.Replies()
				return lab.Want(slices.ContainsFunc(served, func(r lab.Reply) bool { return r.Node == node.Name && r.At.After(after) }), "it has not")
			})
		}
	}
	for _, node := range nodes {
		served(node, time.Time{})
	}

	deadline := time.Now().Add(40 * time.Second)
	for _, node := range doomed {
		deadline = node.IMDS.SetSpot("terminate", deadline)
	}
	time.Sleep(time.Until(deadline))
	for _, node := range doomed {
		node.PowerOff()
	}
	for _, node := range doomed {
		spotSignalledInTime(t, s.waitSignalled(node, "ingress"), deadline)
		s.waitNodeDeleted(node)
	}
	served(nodes[2], time.Now().Add(balancerLag))

	var failed [2][]lab.Reply
	for i, load := range loads {
		load.Stop()
		var served []lab.Reply
		served, failed[i] = load.Replies()
		t.Logf("%s: %d served, %d failed", []string{"host port", "NodePort"}[i], len(served), len(failed[i]))
	}
	return failed[0], failed[1]
}

func TestBalancerHAProxyLosesNoRequest(t *testing.T) {
	if failed := slices.Concat(balancerLoss(t, true)); len(failed) > 0 {
		t.Errorf("%d requests failed, the first: %+v", len(failed), failed[0])
	}
}

func TestBalancerHAProxyLosesRequestsWithoutStepTwo(t *testing.T) {
	if hostPort, nodePort := balancerLoss(t, false); len(hostPort) == 0 || len(nodePort) == 0 {
		t.Errorf("%d and %d requests failed: the twin of this test proves nothing unless both are above 0", len(hostPort), len(nodePort))
	}
}

func TestBalancerWaitHoldsOnlyPodsThatTakeItsTraffic(t *testing.T) {
	const wait = 15 * time.Second
	s := newScene(t)
	node := s.node("a")
	s.pod("host-port", lab.HostPort(80))
	s.pod("host-network", func(pod *corev1.PodTemplateSpec) { pod.Spec.HostNetwork = true })
	for app, policy := range map[string]corev1.ServiceExternalTrafficPolicy{"local": "Local", "forwarded": "Cluster"} {
		s.pod(app)
		_, err := s.Client.CoreV1().Services(s.namespace).Create(s.ctx, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: app},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeNodePort, ExternalTrafficPolicy: policy,
				Selector: map[string]string{lab.AppLabel: app}, Ports: []corev1.ServicePort{{Port: 80}},
			},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	agent := s.agent(node, "--lb-wait="+wait.String())

	spotNotice(node, 2*time.Minute)
	s.waitNode(node, "the mark", spotMarked)
	must(t, agent.Expect(s.ctx, "/lb-health", http.StatusServiceUnavailable))
	must(t, agent.Expect(s.ctx, "/healthz", http.StatusOK))
	marked := s.waitFinished(node).Progress.Marked
	for app, waits := range map[string]bool{"host-port": true, "host-network": true, "local": true, "forwarded": false} {
		if after := s.waitSignalled(node, app).Signalled.Sub(marked); (after >= wait) != waits {
			t.Errorf("%s was signalled %v after the mark", app, after)
		}
	}
}

func TestBalancerWaitsShrinkToFitTheDeadline(t *testing.T) {
	const grace = 15 * time.Second
	s := newScene(t)
	node := s.node("a")
	s.pod("ingress", lab.HostPort(80), lab.Grace(grace))
	teardownAgent(s, node, teardownBus(s, node), "", "--lb-wait=5m", "--lb-linger=5m")

	deadline := spotNotice(node, 40*time.Second)
	run := s.waitSignalled(node, "ingress")
	spotSignalledInTime(t, run, deadline)
	if run.Grace != grace {
		t.Errorf("the wait cut the grace to %v", run.Grace)
	}
	if left := deadline.Sub(teardownWaitDeletion(s, node)); left <= 0 || left > 15*time.Second {
		t.Errorf("the Node was deleted %v before the deadline, want it to linger until the last 15 s", left)
	}
}

func TestBalancerLingerHoldsAnEmptyNodesHookAcrossARestart(t *testing.T) {
	const linger = 12 * time.Second
	s := newScene(t)
	node := s.node("a")
	aws, terminate := teardownGroup(s, node)
	agent := teardownAgent(s, node, teardownBus(s, node), aws.URL, "--asg-hook=drain", "--drain-timeout=10m", "--lb-linger="+linger.String())

	terminate()
	marked := s.waitRecord(node, "the linger", func(r departure.Record) bool { return r.Progress.Step == departure.StepLinger }).Progress.Marked
	must(t, agent.Restart(s.ctx))
	completed := teardownWaitHook(s, aws)
	if completed.Sub(marked) < linger || node.KubeletStopped().Sub(marked) < linger {
		t.Errorf("marked at %v, the kubelet stopped at %v and the hook was completed at %v", marked, node.KubeletStopped(), completed)
	}
	var status struct{ Departure departure.Record }
	must(t, agent.Status(s.ctx, &status))
	if resumed := status.Departure.Progress.Marked; !resumed.Equal(marked) {
		t.Errorf("the restart moved the mark from %v to %v", marked, resumed)
	}
}

func TestBalancerCallsNoAWSAPIByDefault(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := awsfake.ForTest(t)
	aws.AddTargetGroup("web", time.Minute, awsfake.Target{ID: node.InstanceID, Port: 30080})
	teardownAgent(s, node, teardownBus(s, node), aws.URL)

	spotNotice(node, 2*time.Minute)
	s.waitNodeDeleted(node)
	if calls := aws.Calls(); len(calls) > 0 {
		t.Errorf("the agent made the calls %v", calls)
	}
}

func TestBalancerTargetsAreLeftAndRejoinedExactly(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	aws := awsfake.ForTest(t)
	aws.PageAwkwardly()
	neighbour := awsfake.Target{ID: "i-0000000000000000a", Port: 30080}
	own := func(port int32) awsfake.Target { return awsfake.Target{ID: node.InstanceID, Port: port} }
	named := aws.AddTargetGroup("named", time.Hour, neighbour, own(30080), own(30443))
	byAddress := aws.AddTargetGroup("by-address", time.Hour, awsfake.Target{ID: node.IP, Port: 80})
	attached := aws.AddTargetGroup("attached", time.Hour, own(30080))
	aws.AddClassic("old", 0, node.InstanceID)
	aws.AddGroup(awsfake.Group{Name: "workers", TargetGroups: []string{attached}}, node.InstanceID)
	for i := range 500 {
		aws.AddTargetGroup(fmt.Sprint("unrelated-", i), time.Hour, neighbour)
	}
	registered := func() []awsfake.Target {
		return slices.Concat(aws.Registered(named), aws.Registered(byAddress), aws.Registered(attached), aws.Registered("old"))
	}
	before := registered()
	agent := s.agentWith(node, lab.AgentOptions{AWS: aws.URL, Flags: []string{
		"--target-group=" + named, "--target-group=" + byAddress, "--classic-lb=old", "--asg-balancers",
	}})
	must(t, agent.WaitReady(s.ctx))

	aws.Fail("DeregisterTargets", awsfake.Throttled(3))
	node.IMDS.SetTargetState("Standby")
	s.eventually("only the neighbour to be left", func() error {
		return lab.Want(slices.Equal(registered(), []awsfake.Target{neighbour}), "there are %v", registered())
	})
	// There is no deadline, so the departure waits for the real end of draining.
	s.waitRecord(node, "the linger", func(r departure.Record) bool { return r.Progress.Step == departure.StepLinger })
	aws.FinishDraining()
	s.waitFinished(node)

	must(t, agent.Restart(s.ctx))
	node.IMDS.SetTargetState("InService")
	s.waitNode(node, "the marks to go", spotUnmarked)
	if after := registered(); !slices.Equal(after, before) {
		t.Errorf("the targets were %v, and are %v", before, after)
	}
	if calls := len(aws.Calls()); calls > 100 {
		t.Errorf("%d calls for 4 balancers among 504", calls)
	}
}

func TestBalancerTroubleAtAWSDelaysNoEviction(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]awsfake.Fault{"hanging": {Hang: true}, "throttled": awsfake.Throttled(0), "denied": awsfake.Denied()} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			s.pod("app")
			aws := awsfake.ForTest(t)
			group := aws.AddTargetGroup("web", time.Hour, awsfake.Target{ID: node.InstanceID, Port: 30080})
			teardownAgent(s, node, teardownBus(s, node), aws.URL, "--target-group="+group)
			aws.Fail("", fault)

			deadline := spotNotice(node, 30*time.Second)
			if left := deadline.Sub(s.waitSignalled(node, "app").Signalled); left <= 15*time.Second {
				t.Errorf("the pod was signalled only %v before the deadline, when the agent stops trying AWS", left)
			}
			if deleted := teardownWaitDeletion(s, node); deleted.After(deadline) {
				t.Errorf("the Node was deleted %v after the deadline", deleted.Sub(deadline))
			}
			s.waitEvent(node, "StepFailed", string(departure.StepBalancers))
		})
	}
}
