//go:build integration

package integration

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

func TestDrainKeepsEveryPodWhileTheirReplacementsFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		health lab.Health
		flags  []string
	}{
		"a crash, to be replaced": {lab.Crashing, []string{"--replace"}},
		"no image, to be drained": {lab.NoImage, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 1, shortSurge)
			s.deployment("web", 2)
			node, other := s.nodes[0], s.node("other")
			s.setFull(node, true)
			s.scale("web", 4) // of which one may be down
			s.waitServing("web", 4)
			other.SetStartHealth("web", c.health)

			code, text := s.drain(node, c.flags...)
			s.expectSignalled(node, "web", 0)
			if p.expectDepartures(0); code != 1 || !strings.Contains(text, "gave-up") {
				t.Fatalf("want the drain to give up, got exit %d:\n%s", code, text)
			}
			s.expectNamesFailure(text, "web", other, "web")
			s.waitServing("web", 4)
		})
	}
}

func TestDrainKeepsThePodsOfAnAdoptedReplicaSet(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	must(t, s.RunReplicaSet(s.ctx, s.namespace, lab.ReplicaSet("web", 2, s.pinned()...)))
	adopter := lab.Deployment("web", 2, s.pinned()...)
	adopter.Name = "shop"
	must(t, s.RunDeployment(s.ctx, s.namespace, adopter))
	spare := s.node("b", lab.BadImage("web", lab.Crashing))
	s.agent(node, shortSurge)

	code, text := s.drain(node)
	if s.expectSignalled(node, "web", 0); code != 1 {
		t.Fatalf("want the drain to give up, got exit %d:\n%s", code, text)
	}
	s.expectNamesFailure(text, "shop", spare, "web")
}

func TestDrainSpendsAnAllowanceOnceHoweverOftenItIsTried(t *testing.T) {
	t.Parallel()
	owners := map[string]func(*scene, int32, ...lab.PodOption){
		"Deployment": func(s *scene, replicas int32, options ...lab.PodOption) {
			s.deploymentWith(oneMayBeDown(), "db", replicas, options...)
		},
	}
	maps.Copy(owners, ownersThatCannotSurge)
	for name, run := range owners {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			run(s, 3)
			spare := s.node("b", lab.BadImage("db", lab.Unready))
			agent := s.agent(node, shortSurge)
			// Otherwise a successor could start here, between two tries.
			s.setFull(node, true)

			for range 2 {
				code, text := s.drain(node)
				if s.expectSignalled(node, "db", 1); code != 1 || !strings.Contains(text, "gave-up") {
					t.Fatalf("want the drain to give up, got exit %d:\n%s", code, text)
				}
				s.expectNamesFailure(text, "db", spare, "db")
				asgWaitInService(s, node)
			}

			spare.SetHealth("db", lab.Healthy)
			s.addFlags(agent, "--surge-timeout=10m")
			requestWaitExit(s, requestStart(s, node), 0)
			s.expectAtLeast(2, "db", lab.PodRun.ReadyAt)
		})
	}
}

func TestMembersThatReportTheWholeClustersHealthLeaveOneAtATime(t *testing.T) {
	s := newScene(t)
	a, b, _ := s.node("a"), s.node("b"), s.node("c")
	s.statefulSet("broker", 3, nil, lab.OnePerNode(), lab.ReadyAfter(slowStart))
	s.node("d")
	s.node("e")
	nodes := slices.Clone(s.nodes)
	s.meanwhile(50*time.Millisecond, func() {
		health := lab.Unready
		if countRuns(runsOn(nodes, "broker"), func(run lab.PodRun) bool { return run.LaunchedAt(time.Now()) }) == 3 {
			health = lab.Healthy
		}
		for _, node := range nodes {
			node.SetHealth("broker", health)
		}
	})
	s.agent(a, "--max-concurrent=2")
	s.agent(b, "--max-concurrent=2")

	for _, command := range []*lab.Process{requestStart(s, a), requestStart(s, b)} {
		requestWaitExit(s, command, 0)
	}
	s.expectAtLeast(2, "broker", lab.PodRun.LaunchedAt)
}

func TestStatefulSetThatCannotBeReadKeepsItsMembers(t *testing.T) {
	const outage = 23 * time.Second
	s := newScene(t)
	node := s.node("a")
	s.statefulSet("db", 3, nil, lab.ReadyAfter(2*time.Second))
	s.node("b")
	firstRead := sync.OnceValue(time.Now)
	s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/statefulsets") && time.Since(firstRead()) < outage {
			http.Error(w, "overloaded", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})

	requestWaitExit(s, requestStart(s, node), 0)
	s.expectAtLeast(2, "db", lab.PodRun.ReadyAt)
}

func TestDrainCountsAPodOnlyAfterItsMinReadySeconds(t *testing.T) {
	t.Parallel()
	const minReady = 5
	for name, c := range map[string]struct {
		run   func(*scene) error
		keeps int
	}{
		"StatefulSet": {func(s *scene) error {
			set := lab.StatefulSet("db", 2, s.pinned()...)
			set.Spec.MinReadySeconds = minReady
			return s.RunStatefulSet(s.ctx, s.namespace, set)
		}, 1},
		"Deployment": {func(s *scene) error {
			d := lab.Deployment("db", 2, s.pinned()...)
			d.Spec.MinReadySeconds = minReady
			return s.RunDeployment(s.ctx, s.namespace, d)
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			must(t, c.run(s))
			s.node("b")
			s.agent(node)
			available := func(run lab.PodRun, at time.Time) bool {
				// A pod's status has whole seconds.
				return run.ReadyAt(at) && at.Sub(run.Started) >= (minReady-1)*time.Second
			}
			s.eventually("both pods to be available", func() error {
				return lab.Want(countRuns(node.RunsOf("db"), func(run lab.PodRun) bool { return available(run, time.Now().Add(-2*time.Second)) }) == 2, "they are not")
			})

			requestWaitExit(s, requestStart(s, node), 0)
			s.expectAtLeast(c.keeps, "db", available)
		})
	}
}

func TestTwoRollsShareAWorkloadsAllowance(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2)
	must(t, s.RunOperator(s.ctx, s.namespace, "db", 2, s.pinned(lab.OnePerNode(), lab.ReadyAfter(slowStart))...))
	s.node("spare-0")
	s.node("spare-1")

	first, second := p.roll(s.nodes[0].Name, "--reboot", "--yes"), p.roll(s.nodes[1].Name, "--reboot", "--yes")
	p.until(2, "the first roll to end", func() error { return lab.Want(!first.Running(), "it shows:\n%s", first.Logs()) })
	p.finish(second, 0, 2)
	p.finish(first, 0, 2)
	s.expectAtLeast(1, "db", lab.PodRun.ReadyAt)
}

func TestDowntimeIsAllowedByAFlagOrForOneWorkload(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("batch", 1, needsTwoCPUs, lab.Annotation(allowDowntimeAnnotation, "true"))
	s.deployment("shop", 1, needsTwoCPUs)
	s.node("small", hasOneCPU)
	s.agent(node, shortSurge)

	code, text := s.drain(node)
	// The unwanted replacement may land here once the node is back in service, and be deleted there.
	if s.fewestServing("shop") == 0 {
		t.Error("shop has lost its only pod")
	}
	if code != 1 || !containsAll(text, "gave-up", "shop", "--allow-downtime", allowDowntimeAnnotation) {
		t.Fatalf("want the drain to give up for shop, got exit %d:\n%s", code, text)
	}
	if !wasSignalled(node.Run("batch")) {
		t.Error("the pod that allows downtime was kept")
	}
	asgWaitInService(s, node)

	requestWaitExit(s, requestStart(s, node, "--allow-downtime"), 0)
	if s.fewestServing("shop") > 0 {
		t.Error("shop's only pod was kept")
	}
}

func TestRebootPassesAWorkloadThatAllowsDowntime(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 1, shortSurge)
	s.deployment("batch", 1, needsTwoCPUs, lab.Annotation(allowDowntimeAnnotation, "true"))
	s.node("small", hasOneCPU)

	p.finish(p.roll(p.selector(), "--reboot", "--yes"), 0, 1)
	s.waitServing("batch", 1)
}

func TestLastPodThatFitsNowhereElseGoesOnlyForARebootPastATaint(t *testing.T) {
	t.Parallel()
	tainted := func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	}
	for name, c := range map[string]struct {
		other            lab.NodeOption
		action           string
		code, departures int
	}{
		"a taint, and a reboot":      {tainted, "--reboot", 0, 1},
		"a taint, and a replacement": {tainted, "--replace", 1, 0},
		"no room, and a reboot":      {hasOneCPU, "--reboot", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 1, shortSurge)
			s.deployment("web", 1, needsTwoCPUs)
			s.node("other", c.other)
			old := s.nodes[0].Run("web").Pod.Name

			p.finish(p.roll(p.selector(), c.action, "--yes"), c.code, c.departures)
			// Once the drain is undone, the replacement may land here before its ReplicaSet deletes it.
			stopped := func(run lab.PodRun) bool { return run.Pod.Name == old && wasSignalled(run) }
			if got := countRuns(s.nodes[0].RunsOf("web"), stopped); got != c.departures {
				t.Errorf("the old pod was signalled %d times, not %d", got, c.departures)
			}
			s.waitServing("web", 1)
		})
	}
}

func TestRollMovesAPodThatIsInItsReplacementsWay(t *testing.T) {
	t.Parallel()
	// Each case runs its pods on the node, and then adds a spare one.
	for name, c := range map[string]struct {
		replicas int
		run      func(s *scene, node *lab.Node)
	}{
		"it holds the leader's lock": {1, func(s *scene, node *lab.Node) {
			s.deploymentWith(oneMayBeDown(), "app", 1)
			s.holdUntilGone("app", node, s.node("spare"), lab.Unready)
		}},
		"its siblings must share its node": {2, func(s *scene, _ *lab.Node) {
			s.deployment("app", 2, lab.AllOnOneNode())
			s.node("spare")
			// The scheduler tries such a pod again when a node is uncordoned, or else only after 5 minutes.
			other := s.node("other", func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			})
			s.meanwhile(500*time.Millisecond, func() {
				_ = other.Update(s.ctx, func(n *corev1.Node) { n.Spec.Unschedulable = !n.Spec.Unschedulable }) // the next tick tries again
			})
		}},
		"it holds the shared device": {1, func(s *scene, node *lab.Node) {
			s.addDevice(node)
			s.deployment("app", 1, s.sharedDeviceClaim())
			s.addDevice(s.node("spare"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 1, shortSurge)
			c.run(s, s.nodes[0])

			p.finish(p.roll(p.selector(), "--replace", "--yes"), 0, 1)
			s.waitServing("app", c.replicas)
		})
	}
}

// addDevice gives a node one device, whose driver is the scene's own.
func (s *scene) addDevice(node *lab.Node) {
	s.t.Helper()
	_, err := s.Client.ResourceV1().ResourceSlices().Create(s.ctx, &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name},
		Spec: resourcev1.ResourceSliceSpec{
			Driver: s.namespace + ".example.com", NodeName: &node.Name, Devices: []resourcev1.Device{{Name: "gpu"}},
			Pool: resourcev1.ResourcePool{Name: node.Name, ResourceSliceCount: 1},
		},
	}, metav1.CreateOptions{})
	must(s.t, err)
}

// sharedDeviceClaim makes pods use one claim, which ties all of them to the node of its device.
func (s *scene) sharedDeviceClaim() lab.PodOption {
	s.t.Helper()
	name := metav1.ObjectMeta{Name: s.namespace}
	_, err := s.Client.ResourceV1().DeviceClasses().Create(s.ctx, &resourcev1.DeviceClass{ObjectMeta: name}, metav1.CreateOptions{})
	must(s.t, err)
	_, err = s.Client.ResourceV1().ResourceClaims(s.namespace).Create(s.ctx, &resourcev1.ResourceClaim{
		ObjectMeta: name,
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{
			Name: "gpu", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: name.Name},
		}}}},
	}, metav1.CreateOptions{})
	must(s.t, err)
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &name.Name}}
	}
}

func TestPodThatWritesToAClaimForManyReadersDoesNotSurge(t *testing.T) {
	s := newScene(t)
	inZone := lab.NodeLabel(corev1.LabelTopologyZone, s.namespace)
	node := s.node("a", inZone, lab.NodeLabel(nodeGroupLabel, s.namespace))
	p := newRollingPool(s, 0, shortSurge)
	volume := lab.ZonalVolume(s.namespace)
	volume.Spec.AccessModes = append(volume.Spec.AccessModes, corev1.ReadOnlyMany)
	must(t, s.BindVolume(s.ctx, s.namespace, "data", volume))
	s.deployment("wiki", 1, lab.Mount("data"))
	spare := s.node("spare", inZone)
	s.holdUntilGone("wiki", node, spare, lab.Creating)

	p.finish(p.roll(p.selector(), "--replace", "--yes"), 0, 1)
	if spare.Run("wiki").Bound.Before(node.Run("wiki").Signalled) {
		t.Error("a replacement was started while the old pod had the disk")
	}
}
