//go:build integration

package integration

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

var roomToGrow = awsfake.Group{Max: 10}

func TestLaunchFirstRollsAFullPool(t *testing.T) {
	p := newFullPool(newScene(t), 3, roomToGrow)
	p.daemonSet("cni")
	p.expect(0, []string{"roll", p.selector(), "--replace", "--dry-run", "--namespace", p.namespace}, "For 3 nodes, the new instance is launched first.")
	start := time.Now()

	p.finish(p.roll(p.selector(), "--replace", "--yes"), 0, "Replaced 3 of 3 nodes.")
	p.expectSettled(0, 3)
	p.expectNeverShort(start)
	p.eventually("the slots to be free", func() error { return lab.Want(len(fleetSlots(p.scene)) == 0, "one is taken") })
}

func TestLaunchFirstKeepsTheOldNodesOnABadImage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		image []lab.NodeOption
		says  string
	}{
		"it never joins":   {nil, "has not joined the cluster"},
		"a daemon crashes": {[]lab.NodeOption{lab.BadImage("cni", lab.Crashing)}, "cni"},
		"its pods crash":   {[]lab.NodeOption{lab.BadImage("web", lab.Crashing)}, "web"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newFullPool(newScene(t), 3, roomToGrow, "--surge-timeout=5s")
			p.daemonSet("cni")
			p.image, p.stuck = c.image, c.image == nil
			start := time.Now()

			p.finish(p.roll(p.selector(), "--replace", "--yes", shortReady), 1, "Replaced 0 of 3 nodes.", c.says, "Skipped 2 nodes")
			p.expectSettled(3, 1)
			p.expectNeverShort(start)
		})
	}
}

func TestLaunchFirstSurvivesAKillAtEachStep(t *testing.T) {
	t.Parallel()
	for name, joins := range map[string]bool{"to the end": true, "to the undoing": false} {
		t.Run(name, func(t *testing.T) {
			p := newFullPool(newScene(t), 2, roomToGrow)
			kill, kills := p.killAtEachStep(p.agents[0]), 0
			p.stuck = !joins
			// The next agent must find that its machine has been terminated already.
			p.lingers = func(node *lab.Node) bool {
				r, _ := departure.Decode[departure.Record](p.getNode(node).Annotations, departure.RecordAnnotation)
				return !r.Irreversible()
			}
			start := time.Now()

			command := p.roll(p.old[0].Name, "--replace", "--yes", shortReady)
			p.until("the roll to end", func() error {
				kills = kill()
				return lab.Want(!command.Running() && len(p.aws.Members("InService", "Pending")) == 2, "it shows:\n%s", command.Logs())
			})
			p.aws.OnCall(nil)
			if joins {
				p.finish(command, 0)
				p.expectSettled(1, 1)
			} else {
				p.finish(command, 1)
				p.expectSettled(2, 1)
			}
			p.expectNeverShort(start)
			if calls := len(p.aws.Calls(asgTerminate)); calls != 1 || kills < 4 {
				t.Errorf("%d terminations, after %d kills", calls, kills)
			}
		})
	}
}

func TestLaunchFirstDrainsTheNewNodeOfACancelledRoll(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow)
	p.deployment("small", 1)
	p.pod("db")
	p.budget("db", 1)
	must(t, p.Client.AppsV1().Deployments(p.namespace).Delete(p.ctx, "web", metav1.DeleteOptions{}))
	start := time.Now()

	p.roll(p.selector(), "--replace", "--yes")
	p.until("a pod to move to the new node", func() error { return lab.Want(wasSignalled(p.old[0].Run("small")), "none has") })
	p.finish(p.roll(p.old[0].Name, "--cancel"), 0)
	p.expectSettled(1, 1)
	if run := p.nodes[1].Run("small"); run.Exited.IsZero() || lab.TimeShort(runsOn(p.nodes, "small"), 1, start, time.Now()) > 0 {
		t.Errorf("the new node did not hand its pod back in order: %+v", run)
	}
}

// cluster-autoscaler writes the desired capacity from its cache, and AWS does not say that a launch raises it.
func TestLaunchFirstNeverShrinksTheGroupBelowItsOldSize(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*awsfake.Server){
		"the launch does not raise it": (*awsfake.Server).KeepDesired,
		"an autoscaler puts it back": func(aws *awsfake.Server) {
			aws.OnCall(func(awsfake.Call) { aws.SetDesired("workers", 2) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newFullPool(newScene(t), 2, roomToGrow)
			prepare(p.aws)
			p.finish(p.roll(p.old[0].Name, "--replace", "--yes"), 0)
			p.expectSettled(1, 1)
			if form := p.aws.Calls(asgTerminate)[0].Form; form.Get("ShouldDecrementDesiredCapacity") != "false" {
				t.Errorf("it was terminated with %v", form)
			}
		})
	}
}

func TestLaunchFirstKeepsTheOldNodeIfTheNewOneIsTakenAway(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow)
	p.pod("db")
	p.budget("db", 1)

	command := p.roll(p.selector(), "--replace", "--yes")
	p.until("web to move", func() error { return lab.Want(wasSignalled(p.old[0].Run("web")), "it has not") })
	// As cluster-autoscaler ends a node: by its ID, with a decrement. Its Node is still there.
	p.lingers = func(*lab.Node) bool { return command.Running() }
	p.aws.SetState(p.nodes[1].InstanceID, "Terminating")
	p.aws.SetDesired("workers", 1)
	asgLiftBudget(p.scene, "db")
	p.finish(command, 1, "has left the group")
	p.expectSettled(1, 1)
}

// A group ends an instance that fails its health check with no decrement, and launches another.
func TestLaunchFirstRemovesWhatTheGroupLaunchedInPlaceOfTheNewInstance(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ rolled, lost int }{
		"alone": {1, 0}, "while it replaces another node": {1, 1}, "in two launches at once": {2, 0},
	} {
		t.Run(name, func(t *testing.T) {
			p := newFullPool(newScene(t), 2, roomToGrow)
			p.stuck, p.image = true, []lab.NodeOption{lab.BadImage(lab.AllApps, lab.Crashing)}
			args := []string{"--replace", "--yes", "--max-concurrent=2"}
			for _, old := range p.old[:c.rolled] {
				args = append(args, old.Name)
			}
			command := p.roll(args...)
			var failing []*lab.Node
			for _, old := range p.old[:c.rolled] {
				record := p.waitRecord(old, "the launch", func(r departure.Record) bool { return r.ToUndo.Launch.Instance != "" })
				failing = append(failing, p.boot(lab.Instance(record.ToUndo.Launch.Instance), func(n *corev1.Node) { n.Spec.Unschedulable = true }))
				p.waitRecord(old, "the new node", func(r departure.Record) bool { return r.ToUndo.Launch.Node != "" })
			}

			for _, node := range append(failing, p.old[2-c.lost:]...) {
				p.aws.SetState(node.InstanceID, "Terminating")
			}
			p.finish(command, 1, "has left its group")
			p.expectSettled(2-c.lost, c.rolled)
		})
	}
}

// The group replaces the dead machine too, which makes two new ones.
func TestLaunchFirstLeavesTheGroupAtItsOldSizeIfTheOldMachineDies(t *testing.T) {
	t.Parallel()
	for name, joined := range map[string]bool{"before the new node has joined": false, "in its drain": true} {
		t.Run(name, func(t *testing.T) {
			p := newFullPool(newScene(t), 1, roomToGrow)
			p.pod("db")
			p.budget("db", 1)
			p.stuck = !joined
			p.roll(p.selector(), "--replace", "--yes", "--wait=false")
			launched := p.waitRecord(p.old[0], "the launch", func(r departure.Record) bool { return r.ToUndo.Launch.Instance != "" }).ToUndo.Launch.Instance
			if joined {
				p.until("web to move", func() error { return lab.Want(wasSignalled(p.old[0].Run("web")), "it has not") })
			}

			p.agents[0].Kill()
			p.aws.SetState(p.old[0].InstanceID, "Terminating")
			p.expectSettled(0, 1)
			if stays := p.aws.Instance(launched).State == "InService"; stays != joined {
				t.Errorf("the launched instance stays: %v; the one that serves must, and the one that never joined must not", stays)
			}
		})
	}
}

// A group takes minutes to find that a machine has failed.
func TestLaunchFirstRemovesTheOldMachineIfOnlyItsNodeHasGone(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow)
	p.pod("db")
	p.budget("db", 1)
	p.roll(p.selector(), "--replace", "--yes", "--wait=false")
	p.until("web to move", func() error { return lab.Want(wasSignalled(p.old[0].Run("web")), "it has not") })

	p.agents[0].Kill()
	must(t, p.old[0].Remove(p.ctx))
	p.nodes = p.nodes[1:]
	p.expectSettled(0, 1)
	p.expectSignalled(p.nodes[0], "web", 0)
}

// A drain's replacement pods often make an autoscaler add a node.
func TestLaunchFirstKeepsANodeThatWasAddedDuringTheDrain(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow)
	p.pod("db")
	p.budget("db", 1)
	command := p.roll(p.selector(), "--replace", "--yes")
	p.until("web to move", func() error { return lab.Want(wasSignalled(p.old[0].Run("web")), "it has not") })
	// The agent does not live to delete the launch's Lease.
	p.aws.OnCall(func(call awsfake.Call) {
		if call.Action == asgTerminate {
			p.agents[0].Kill()
		}
	})

	p.aws.SetDesired("workers", 3)
	p.until("the group to grow", func() error { return lab.Want(len(p.nodes) == 3, "it has not") })
	asgLiftBudget(p.scene, "db")
	p.finish(command, 0)
	p.expectSize(2)
}

func TestLaunchFirstWaitsForTheRoomThatAnotherLaunchHasTaken(t *testing.T) {
	p := newFullPool(newScene(t), 2, awsfake.Group{Max: 3})
	start := time.Now()
	p.finish(p.roll(p.selector(), "--replace", "--yes", "--max-concurrent=2"), 0, "Replaced 2 of 2 nodes.")
	p.expectSettled(0, 2)
	p.expectNeverShort(start)
}

func TestLaunchFirstKeepsTheNewNodeIfACancelComesAfterTheTermination(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow)
	p.lingers = func(*lab.Node) bool { return true }
	p.aws.OnCall(func(call awsfake.Call) {
		if call.Action == asgTerminate && call.Form.Get("InstanceId") == p.old[0].InstanceID {
			p.agents[0].Kill()
		}
	})
	p.roll(p.selector(), "--replace", "--yes", "--wait=false")
	p.until("the termination", func() error { return lab.Want(!p.agents[0].Running(), "there is none") })
	p.aws.OnCall(nil)
	p.annotate(p.old[0], departure.RequestAnnotation, "")
	must(t, p.agents[0].Start(p.ctx))

	p.waitNode(p.old[0], "the undoing", asgInService)
	if n := p.getNode(p.nodes[1]); !asgInService(n) || len(p.aws.Calls(asgTerminate)) != 1 {
		t.Errorf("after %d terminations, the new node has %v", len(p.aws.Calls(asgTerminate)), n.Annotations)
	}
}

func TestASurplusNodeTriesAgainAfterItHasGivenUp(t *testing.T) {
	p := newFullPool(newScene(t), 1, roomToGrow, "--drain-timeout=5s")
	p.pod("db")
	p.budget("db", 1)
	p.roll(p.selector(), "--replace", "--yes")
	p.until("web to move", func() error { return lab.Want(wasSignalled(p.old[0].Run("web")), "it has not") })
	surplus := p.nodes[1]
	p.annotate(surplus, departure.DoNotDisruptAnnotation, "true")
	p.waitNode(surplus, "its drain to give up", func(n *corev1.Node) bool {
		return containsAll(n.Annotations[departure.PastAnnotation], "surplus", "gave-up")
	})

	// The agent restarts after the back-off.
	p.agents[1].Kill()
	past, err := departure.Decode[departure.Past](p.getNode(surplus).Annotations, departure.PastAnnotation)
	must(t, err)
	past.RetryAt = time.Time{}
	text, err := departure.Encode(past)
	must(t, err)
	p.annotate(surplus, departure.PastAnnotation, text)
	p.annotate(surplus, departure.DoNotDisruptAnnotation, "false")
	p.agents[1].Options.Flags = append(p.agents[1].Options.Flags, "--drain-timeout=2m")
	must(t, p.agents[1].Start(p.ctx))
	p.expectSettled(1, 1)
}

func TestLaunchFirstHaltsWhenAWSHasNoCapacity(t *testing.T) {
	p := newFullPool(newScene(t), 2, roomToGrow)
	p.aws.RunOutOfCapacity()
	p.finish(p.roll(p.selector(), "--replace", "--yes"), 1, "InsufficientInstanceCapacity", "Skipped 1 node")
	p.expectSettled(2, 0)
	p.expectSignalled(p.old[0], "web", 0)
	p.expectSignalled(p.old[1], "web", 0)
}

func TestReplaceTerminatesFirstWhereItMust(t *testing.T) {
	t.Parallel()
	for why, group := range map[string]awsfake.Group{
		"is at its maximum size":      {},
		"has a warm pool":             {Max: 10, WarmPool: true},
		"has a launch configuration":  {Max: 10, LaunchConfiguration: true},
		"autoscaling:LaunchInstances": roomToGrow,
	} {
		t.Run(why, func(t *testing.T) {
			p := newFullPool(newScene(t), 1, group)
			node := p.old[0]
			p.aws.Fail(asgLaunch, awsfake.Denied())
			must(t, p.agents[0].Restart(p.ctx))
			p.waitNode(node, "the report", func(n *corev1.Node) bool { return containsAll(n.Annotations[departure.ReportAnnotation], why) })
			p.waitReported(node)

			p.expect(0, []string{"roll", node.Name, "--replace", "--dry-run"}, "terminated first, because", why)
			p.expect(0, []string{"drain", node.Name, "--replace", "--dry-run"}, "terminated first, because", why)
			if text := p.exec("doctor", "-o=json").Stdout; !containsAll(text, "launch-first", node.Name, why) {
				t.Errorf("doctor says:\n%s", text)
			}
			p.finish(p.roll(node.Name, "--replace", "--yes", "--allow-downtime"), 0)
			p.expectSettled(0, 0)
		})
	}
}

func TestCleanupRemovesAnInstanceThatNeverJoined(t *testing.T) {
	p := newFullPool(newPrivateScene(t, lab.Options{}), 1, roomToGrow)
	p.stuck = true
	p.roll(p.selector(), "--replace", "--yes")
	record := p.waitRecord(p.old[0], "the launch", func(r departure.Record) bool { return r.ToUndo.Launch.Instance != "" })
	p.agents[0].Kill()

	cleanup := func() (lab.Result, error) {
		return lab.Exec(p.ctx, []string{"KUBECONFIG=" + p.Kubeconfig, "AWS_ENDPOINT_URL=" + p.aws.URL}, "cleanup", "--namespace="+p.namespace)
	}
	p.aws.Fail(asgTerminate, awsfake.Denied())
	if result, err := cleanup(); err != nil || result.Code != 1 {
		t.Fatalf("without the right: %s (%v)", result, err)
	}
	p.aws.Fail(asgTerminate, awsfake.Fault{})
	result, err := cleanup()
	if err != nil || result.Code != 0 || !containsAll(result.Stdout, "removed instance "+record.ToUndo.Launch.Instance) {
		t.Fatalf("%s (%v)", result, err)
	}
	p.expectSettled(1, 1)
}
