//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

func fleetSlots(s *scene) []coordinationv1.Lease {
	s.t.Helper()
	list, err := s.Client.CoordinationV1().Leases(s.namespace).List(s.ctx, metav1.ListOptions{LabelSelector: "nodesteward.dev/fleet=slot"})
	must(s.t, err)
	return list.Items
}

func fleetHandedOver(slot coordinationv1.Lease) bool {
	return metav1.HasAnnotation(slot.ObjectMeta, "nodesteward.dev/handed-over")
}

// fleetOccupy takes the first slot for a holder that never renews it.
func fleetOccupy(s *scene, duration time.Duration) {
	s.t.Helper()
	_, err := s.Client.CoordinationV1().Leases(s.namespace).Create(s.ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "slot-0", Labels: map[string]string{"nodesteward.dev/fleet": "slot"}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("dead"), LeaseDurationSeconds: new(int32(duration.Seconds()))},
	}, metav1.CreateOptions{})
	must(s.t, err)
}

func fleetWaitWaiting(s *scene, node *lab.Node, reason departure.Wait) {
	s.t.Helper()
	s.waitRecord(node, "it to wait: "+string(reason), func(r departure.Record) bool { return r.Progress.Waiting == reason })
}

// fleetOf adds nodes that each run one pod of the app "web".
func fleetOf(s *scene, size int, options ...lab.PodOption) (nodes []*lab.Node) {
	s.t.Helper()
	for i := range size {
		node := s.node(strconv.Itoa(i))
		s.pod("web-"+strconv.Itoa(i), append(options, lab.OnNode(node), lab.Label(lab.AppLabel, "web"))...)
		nodes = append(nodes, node)
	}
	return nodes
}

// fleetOut returns the scene's nodes that are out of their balancers.
func fleetOut(s *scene) (names []string) {
	s.t.Helper()
	list, err := s.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{
		LabelSelector: sceneLabel + "=" + s.namespace + "," + corev1.LabelNodeExcludeBalancers,
	})
	must(s.t, err)
	for _, n := range list.Items {
		names = append(names, n.Name)
	}
	return names
}

// The control plane is private, because its nodes have no group, so any new Node in the cluster counts as a replacement.
func TestFleetOfTwentyRebalancesWithinItsLimit(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	nodes := fleetOf(s, 20, lab.Annotation(departure.DoNotDisruptAnnotation, "true"))
	aws := asgGroup(s, nodes...)
	agents := map[string]*lab.Agent{}
	for _, node := range nodes {
		agents[node.Name] = asgAgent(s, node, aws, rebalanceReplaces()...) // 10% of 20 is 2
	}
	// A node that has left never comes back here, so a count of them sees every start.
	holdsAt := func(want int, when string) {
		t.Helper()
		check := func() error {
			out, terminated := fleetOut(s), len(aws.Calls(asgTerminate))
			evicted := len(slices.DeleteFunc(slices.Clone(nodes), func(n *lab.Node) bool { return n.Runs()[0].Serving() }))
			return lab.Want(len(out) == want && terminated == want && evicted == want, "%v are out, %d terminated, %d evicted", out, terminated, evicted)
		}
		s.eventually(fmt.Sprint(want, " nodes out ", when), check)
		s.consistently(8*time.Second, fmt.Sprint(want, " nodes out ", when), check)
	}

	for _, node := range nodes {
		node.IMDS.SetRebalance(time.Now())
	}
	versions := map[string]string{}
	for _, node := range nodes {
		fleetWaitWaiting(s, node, departure.Blocked)
		versions[node.Name] = s.getNode(node).Annotations[departure.RecordAnnotation]
	}
	holdsAt(0, "while the pods are protected")
	for _, node := range nodes {
		if n := s.getNode(node); !rebalanceOnlyMarked(n) || n.Annotations[departure.RecordAnnotation] != versions[node.Name] {
			t.Errorf("a blocked node flaps: %+v, from %s to %s", n.Spec, versions[node.Name], n.Annotations[departure.RecordAnnotation])
		}
	}

	for _, node := range nodes {
		unprotect := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, departure.DoNotDisruptAnnotation)
		_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, node.Runs()[0].Pod.Name, types.MergePatchType, unprotect, metav1.PatchOptions{})
		must(t, err)
	}
	holdsAt(2, "with no new node")
	out := fleetOut(s)
	waiter := nodes[slices.IndexFunc(nodes, func(n *lab.Node) bool { return !slices.Contains(out, n.Name) })]
	s.eventually("a waiter to report the missing replacement", func() error {
		wait, err := agents[waiter.Name].Metric(s.ctx, "nodesteward_fleet_replacement_wait_seconds")
		return lab.Want(err == nil && wait > 0, "it is %v: %v", wait, err)
	})
	for _, name := range out {
		agents[name].Node.PowerOff()
	}
	s.node("new-a")
	holdsAt(3, "with one new node")

	spot := nodes[slices.IndexFunc(nodes, func(n *lab.Node) bool { return n.Runs()[0].Serving() })]
	spot.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	s.waitFinished(spot)
	if slots := fleetSlots(s); len(slots) != 2 || !spotMarked(s.getNode(spot)) {
		t.Errorf("after a spot notice, the slots are %v", slots)
	}
}

func TestFleetTerminationsCordonAtOnceAndDrainInTurn(t *testing.T) {
	s := newScene(t)
	nodes := fleetOf(s, 6, lab.ExitAfter(time.Second))
	aws := asgGroup(s, nodes...)
	fleetOccupy(s, time.Hour)
	for _, node := range nodes {
		asgAgent(s, node, aws, "--asg-hook=ours", "--max-concurrent=1")
		asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	}
	for _, node := range nodes {
		fleetWaitWaiting(s, node, departure.ForSlot)
		s.eventually("a waiter's heartbeat", func() error {
			return lab.Want(slices.ContainsFunc(aws.Calls(asgHeartbeat), func(c awsfake.Call) bool {
				return c.Error == "" && c.Form.Get("InstanceId") == node.InstanceID
			}), "there is none")
		})
		if !s.getNode(node).Spec.Unschedulable || len(fleetOut(s)) > 0 {
			t.Fatalf("%s is not cordoned, or a waiter has left its balancers: %v", node.Name, fleetOut(s))
		}
	}

	must(t, s.Client.CoordinationV1().Leases(s.namespace).Delete(s.ctx, "slot-0", metav1.DeleteOptions{}))
	var runs []lab.PodRun
	for _, node := range nodes {
		asgWaitHeldBy(s, aws, node)
		runs = append(runs, node.Runs()[0])
	}
	slices.SortFunc(runs, func(a, b lab.PodRun) int { return a.Signalled.Compare(b.Signalled) })
	for i, run := range runs[1:] {
		if run.Signalled.Before(runs[i].Exited) {
			t.Errorf("%s was signalled before %s had exited", run.Pod.Name, runs[i].Pod.Name)
		}
	}
}

func TestFleetSlotOfADeadHolderExpires(t *testing.T) {
	const duration = 5 * time.Second
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	fleetOccupy(s, duration)
	start := time.Now()
	node.IMDS.SetMaintenance(maintenanceEvent("instance-stop", 50*time.Minute))
	s.agent(node, "--max-concurrent=1")
	if waited := s.waitSignalled(node, "web").Signalled.Sub(start); waited < duration {
		t.Errorf("the slot was taken after %s", waited)
	}
}

func TestFleetSlotIsKeptAcrossARestart(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	node.IMDS.SetMaintenance(maintenanceEvent("instance-stop", 50*time.Minute))
	agent := s.agent(node, "--max-concurrent=5")
	s.waitFinished(node)
	agent.Kill()
	before := fleetSlots(s)
	must(t, agent.Start(s.ctx))
	s.eventually("the same slot to be renewed", func() error {
		now := fleetSlots(s)
		return lab.Want(len(before) == 1 && len(now) == 1 && now[0].UID == before[0].UID && now[0].ResourceVersion != before[0].ResourceVersion,
			"they were %v and are %v", before, now)
	})
}

func TestFleetNoSlotHoldsUpAHardDeadline(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*scene){
		"taken": func(s *scene) { fleetOccupy(s, time.Hour) },
		"unreachable": func(s *scene) {
			must(s.t, s.Client.RbacV1().RoleBindings(s.namespace).DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			s.pod("web")
			s.agent(node, "--max-concurrent=1")
			spoil(s)
			event := maintenanceEvent("instance-stop", departure.SlotlessWithin+15*time.Second)
			node.IMDS.SetMaintenance(event)
			if left := event.NotBefore.Sub(s.waitSignalled(node, "web").Signalled); left > departure.SlotlessWithin {
				t.Errorf("it went without a slot %s before the deadline", left)
			}
		})
	}
}

func TestFleetWindowHoldsOnlyRotations(t *testing.T) {
	zone, err := time.LoadLocation("Asia/Tokyo")
	must(t, err)
	window := func(from, to time.Duration) string {
		now := time.Now().In(zone)
		return "--window=" + now.Add(from).Format("Mon 15:04") + "-" + now.Add(to).Format("15:04") + " Asia/Tokyo"
	}
	s := newScene(t)
	nodes := fleetOf(s, 2)
	var agents []*lab.Agent
	for _, node := range nodes {
		node.IMDS.SetRebalance(time.Now())
		agents = append(agents, s.agent(node, "--on-rebalance=drain", "--rebalance-min-age=0s", "--max-concurrent=2", window(2*time.Hour, 3*time.Hour)))
		fleetWaitWaiting(s, node, departure.ForWindow)
		if !rebalanceOnlyMarked(s.getNode(node)) || len(fleetSlots(s)) > 0 {
			t.Fatalf("outside the window, the Node has %+v and the slots are %v", s.getNode(node).Spec, fleetSlots(s))
		}
	}

	nodes[0].IMDS.SetMaintenance(maintenanceEvent("instance-stop", 50*time.Minute))
	s.waitFinished(nodes[0])
	if !nodes[1].Runs()[0].Serving() {
		t.Fatal("a rotation started outside the window")
	}
	agents[1].Options.Flags = append(agents[1].Options.Flags, window(-time.Hour, time.Hour))
	must(t, agents[1].Restart(s.ctx))
	s.waitFinished(nodes[1])
}
