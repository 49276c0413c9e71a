//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

const teardownUnit = "kubelet.service"

// teardownBus starts a private D-Bus whose kubelet.service is the node's simulated kubelet.
func teardownBus(s *scene, node *lab.Node) *dbusfake.Bus {
	s.t.Helper()
	bus := dbusfake.ForTest(s.t)
	bus.AddUnit(teardownUnit, dbusfake.Unit{
		Active:  true,
		OnStop:  func() error { node.StopKubelet(); return nil },
		OnStart: func() error { return node.StartKubelet(s.ctx) },
	})
	return bus
}

// teardownAgent starts an agent that can stop its kubelet, and waits until it is ready.
func teardownAgent(s *scene, node *lab.Node, bus *dbusfake.Bus, aws string, flags ...string) *lab.Agent {
	s.t.Helper()
	agent := s.agentWith(node, lab.AgentOptions{Bus: bus.Address, AWS: aws, Flags: flags})
	must(s.t, agent.WaitReady(s.ctx))
	return agent
}

// teardownGroup puts the node in a group with the hook "drain". The function starts its termination.
func teardownGroup(s *scene, node *lab.Node) (aws *awsfake.Server, terminate func()) {
	aws = awsfake.ForTest(s.t)
	aws.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: "drain"}}}, node.InstanceID)
	return aws, func() {
		aws.SetState(node.InstanceID, "Terminating:Wait", "drain")
		node.IMDS.SetTargetState("Terminated")
	}
}

func teardownWaitHook(s *scene, aws *awsfake.Server) (completed time.Time) {
	s.t.Helper()
	s.eventually("the hook to be completed", func() error { return lab.Want(len(aws.Calls("CompleteLifecycleAction")) > 0, "it is not") })
	return aws.Calls("CompleteLifecycleAction")[0].At
}

// teardownWaitDeletion returns when the agent deleted its Node.
func teardownWaitDeletion(s *scene, node *lab.Node) time.Time {
	s.t.Helper()
	s.waitNodeDeleted(node)
	deletes := func() []lab.Request { return evictionCalls(s, node, "delete", "nodes", node.Name) }
	s.eventually("the audit log to show it", func() error { return lab.Want(len(deletes()) > 0, "it does not") })
	return deletes()[0].At
}

// teardownVolume attaches a new volume to the node. It returns the option that mounts it, and a function that detaches it.
func teardownVolume(s *scene, node *lab.Node, claim string) (mount lab.PodOption, detach func()) {
	s.t.Helper()
	const driver = "csi.example.com"
	name, create := s.namespace+"-"+claim, metav1.CreateOptions{}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	_, err1 := s.Client.CoreV1().PersistentVolumes().Create(s.ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: s.namespace, Name: claim},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}},
		},
	}, create)
	_, err2 := s.Client.CoreV1().PersistentVolumeClaims(s.namespace).Create(s.ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claim},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, create)
	attachments := s.Client.StorageV1().VolumeAttachments()
	_, err3 := attachments.Create(s.ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
	}, create)
	must(s.t, errors.Join(err1, err2, err3))
	detach = func() { _ = attachments.Delete(context.WithoutCancel(s.ctx), name, metav1.DeleteOptions{}) }
	s.t.Cleanup(detach)
	return func(pod *corev1.PodTemplateSpec) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
	}, detach
}

// teardownSpared waits for the end of the departure, and fails unless the kubelet runs and the record has the reason.
func teardownSpared(s *scene, node *lab.Node, reason string) departure.Record {
	s.t.Helper()
	record := s.waitFinished(node)
	text, err := json.Marshal(record)
	must(s.t, err)
	if !node.KubeletStopped().IsZero() || !strings.Contains(string(text), reason) {
		s.t.Errorf("want a kubelet that never stopped, and the reason %q; it stopped at %v, with the record %s", reason, node.KubeletStopped(), text)
	}
	return record
}

func TestTeardownKeepsItsOrder(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	data, detach := teardownVolume(s, node, "data")
	cache, _ := teardownVolume(s, node, "cache")
	s.pod("db", lab.OnNode(node), data, lab.ExitAfter(3*time.Second))
	s.daemonSet("cache", cache)
	bus := teardownBus(s, node)
	bus.AddUnit("flush.service", dbusfake.Unit{})
	aws, terminate := teardownGroup(s, node)
	teardownAgent(s, node, bus, aws.URL, "--asg-hook=drain", "--drain-timeout=10m", "--before-stop-unit=flush.service")
	if idle := slices.ContainsFunc(s.requests(node), func(r lab.Request) bool { return r.Resource == "volumeattachments" }); idle {
		t.Error("an idle agent reads VolumeAttachments")
	}

	terminate()
	s.waitRecord(node, "the wait for the volume", func(r departure.Record) bool { return r.Progress.Step == departure.StepVolumes })
	time.Sleep(3 * time.Second) // the storage driver's work
	detached := time.Now()
	detach()
	completed := teardownWaitHook(s, aws)
	deleted := teardownWaitDeletion(s, node)

	calls := bus.Calls("StartUnit", "StartTransientUnit", "StopUnit")
	if len(calls) != 3 || calls[0].Unit != "flush.service" || calls[1].Method != "StartTransientUnit" || calls[2].Unit != teardownUnit {
		t.Fatalf("want the host's hook, the timer and the stop, got %v", calls)
	}
	order := []time.Time{node.Run("db").Exited, detached, calls[0].At, node.KubeletStopped(), deleted, completed}
	if !slices.IsSortedFunc(order, time.Time.Compare) || order[0].IsZero() {
		t.Errorf("pod gone, volume detached, host's hook, kubelet stopped, Node deleted and hook completed came at %v", order)
	}
	if timer := bus.Timers()[0]; !slices.Equal(timer.Starts, []string{teardownUnit}) || timer.After <= 10*time.Minute || timer.After > 15*time.Minute {
		t.Errorf("want a timer for the kubelet, 5 minutes past the deadline, got %+v", timer)
	}
}

func TestTeardownIsSkippedWhileAVolumeIsAttached(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	data, _ := teardownVolume(s, node, "data")
	s.pod("db", lab.OnNode(node), data)
	teardownAgent(s, node, teardownBus(s, node), "")

	spotNotice(node, 25*time.Second)
	if record := teardownSpared(s, node, "VolumeAttachment"); record.Progress.Outcome != departure.Incomplete {
		t.Errorf("the outcome is %s", record.Progress.Outcome)
	}
}

func TestTeardownIsSkippedWhileAPodIsLeft(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	// A pod that is already stopping keeps its grace period.
	s.pod("stuck", lab.Grace(time.Hour), lab.ExitAfter(time.Hour))
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "stuck", metav1.DeleteOptions{}))
	agent := teardownAgent(s, node, teardownBus(s, node), "")

	spotNotice(node, 25*time.Second)
	teardownSpared(s, node, "the node is not empty")
	s.waitMetric(agent, 1, "departures_total", "cause=spot", "outcome=incomplete")
	s.waitMetric(agent, 1, "pods_total", "outcome=left")
}

func TestTeardownIsSkippedWhenPodsCannotBeRead(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := s.node("a")
	s.pod("app")
	agent := teardownAgent(s, node, teardownBus(s, node), "")
	roles := s.Client.RbacV1().ClusterRoles()
	role, err := roles.Get(s.ctx, "nodesteward", metav1.GetOptions{})
	must(t, err)
	for i, rule := range role.Rules {
		if slices.Contains(rule.Resources, "pods") {
			role.Rules[i].Verbs = []string{"delete"}
		}
	}
	_, err = roles.Update(s.ctx, role, metav1.UpdateOptions{})
	must(t, err)
	must(t, agent.Restart(s.ctx))
	metadataWaitUnready(s, agent, "forbidden")

	spotNotice(node, 20*time.Second)
	if record := teardownSpared(s, node, "could not be read"); record.Progress.Outcome != departure.Incomplete {
		t.Errorf("the outcome is %s", record.Progress.Outcome)
	}
}

func TestTeardownSparesNodesThatStayOrAreNotItsOwn(t *testing.T) {
	t.Parallel()
	terminate := func(node *lab.Node) { spotNotice(node, 2*time.Minute) }
	plain := func(*corev1.Node) {}
	for name, c := range map[string]struct {
		node   lab.NodeOption
		notice func(*lab.Node)
		reason string
	}{
		"control plane": {lab.NodeLabel("node-role.kubernetes.io/control-plane", ""), terminate, "--allow-control-plane"},
		"Karpenter":     {lab.NodeLabel("karpenter.sh/nodepool", "default"), terminate, "Karpenter"},
		"spot stop":     {plain, func(node *lab.Node) { node.IMDS.SetSpot("stop", time.Now().Add(2*time.Minute)) }, "comes back"},
		"reboot": {plain, func(node *lab.Node) {
			node.IMDS.SetMaintenance(imdsfake.Event{Code: "system-reboot", NotBefore: time.Now().Add(5 * time.Minute)})
		}, "system-reboot"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a", c.node)
			s.pod("app")
			teardownAgent(s, node, teardownBus(s, node), "")
			c.notice(node)
			teardownSpared(s, node, c.reason)
			s.waitExited(node, "app")
		})
	}
}

func TestTeardownFaultsKeepTheNodeAndNeverHoldTheHook(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"StartTransientUnit", "StopUnit"} {
		t.Run(method+" denied", func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			bus := teardownBus(s, node)
			aws, terminate := teardownGroup(s, node)
			teardownAgent(s, node, bus, aws.URL, "--asg-hook=drain", "--drain-timeout=10m")
			bus.Deny(method)

			terminate()
			teardownWaitHook(s, aws)
			teardownSpared(s, node, "denied")
		})
	}
}

func TestTeardownCompletesTheHookOfADeletedNode(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	aws, terminate := teardownGroup(s, node)
	teardownAgent(s, node, teardownBus(s, node), aws.URL, "--asg-hook=drain", "--drain-timeout=10m")

	must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, node.Name, metav1.DeleteOptions{}))
	terminate()
	teardownWaitHook(s, aws)
}

func TestTeardownCompletesTheHookThoughItsTokenIsRefused(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	aws, terminate := teardownGroup(s, node)
	agent := teardownAgent(s, node, teardownBus(s, node), aws.URL, "--asg-hook=drain", "--drain-timeout=15s")
	must(t, agent.RevokeToken(s.ctx))

	terminate()
	teardownWaitHook(s, aws)
	must(t, lab.Want(node.KubeletRunning(), "the kubelet was stopped under a running pod"))
}

func TestTeardownOutlastsAHostHookThatHangs(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	bus := teardownBus(s, node)
	bus.AddUnit("flush.service", dbusfake.Unit{OnStart: func() error { <-s.ctx.Done(); return nil }})
	teardownAgent(s, node, bus, "", "--before-stop-unit=flush.service", "--before-stop-timeout=2s")

	spotNotice(node, 2*time.Minute)
	s.waitNodeDeleted(node)
	s.waitEvent(node, "host-hook", "not finished after 2s")
}

func TestTeardownProblemsShowAtStartAndTheDrainStillRuns(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]func(*testing.T) (lab.AgentOptions, string){
		"no socket": func(*testing.T) (lab.AgentOptions, string) {
			return lab.AgentOptions{Flags: []string{"--kubelet-unit=" + teardownUnit}}, "no-bus"
		},
		"wrong unit": func(t *testing.T) (lab.AgentOptions, string) {
			return lab.AgentOptions{Bus: dbusfake.ForTest(t).Address, Flags: []string{"--kubelet-unit=k3s.service"}}, "k3s.service"
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			s.pod("app")
			options, cause := options(t)
			agent := s.agentWith(node, options)
			s.waitMetric(agent, 0, "check_ok", "check=systemd")
			s.waitNode(node, "the report to name the cause", func(n *corev1.Node) bool {
				return strings.Contains(n.Annotations[departure.ReportAnnotation], cause)
			})

			spotNotice(node, 2*time.Minute)
			if record := teardownSpared(s, node, "not seen stopped"); record.Progress.Evicted != 1 {
				t.Errorf("got %+v", record.Progress)
			}
		})
	}
}

func TestTeardownResumesAfterAKillAtTheKubeletsStop(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	bus := dbusfake.ForTest(t)
	agent := teardownAgent(s, node, bus, "")
	first := agent.Process
	bus.AddUnit(teardownUnit, dbusfake.Unit{Active: true, OnStop: func() error { first.Kill(); node.StopKubelet(); return nil }})

	spotNotice(node, 2*time.Minute)
	s.eventually("the kubelet to stop", func() error { return lab.Want(!bus.Active(teardownUnit), "it runs") })
	must(t, agent.Start(s.ctx))
	s.waitNodeDeleted(node)
	if timers := bus.Timers(); len(timers) != 1 {
		t.Errorf("want one timer, got %+v", timers)
	}
}

func TestTeardownIsUndoneWhenTheMachineSurvives(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"by the agent", "by the timer"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			bus := teardownBus(s, node)
			aws := awsfake.ForTest(t)
			targets := []awsfake.Target{{ID: node.InstanceID, Port: 30080}, {ID: node.InstanceID, Port: 30443}}
			group := aws.AddTargetGroup("web", 0, targets...)
			spotAlmostOutlived(node, 30*time.Second)
			agent := s.agentWith(node, lab.AgentOptions{Bus: bus.Address, AWS: aws.URL, Flags: []string{"--target-group=" + group}})
			s.waitNodeDeleted(node)
			must(t, lab.Want(len(aws.Registered(group)) == 0, "the node is still a target"))

			if name == "by the timer" {
				agent.Kill()
				timer := bus.Timers()[0]
				time.Sleep(time.Until(timer.Armed.Add(timer.After)))
				must(t, bus.FireTimers())
				must(t, agent.Start(s.ctx))
			}
			s.waitNode(node, "the Node to be back", spotUnmarked)
			s.eventually("its targets to be back", func() error {
				return lab.Want(slices.Equal(aws.Registered(group), targets), "they are %v", aws.Registered(group))
			})
			s.pod("app")
		})
	}
}
