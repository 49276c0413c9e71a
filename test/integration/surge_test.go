//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestSurgeKeepsEveryServiceAtFullStrength(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("one", 1, node)
	s.service("guarded", 1, node)
	s.budget("guarded", 1)
	s.service("three", 3, node)
	s.budget("three", 2)
	s.service("paused", 1, node)
	s.patchDeployment("paused", `{"spec":{"paused":true}}`)
	s.service("critical", 1, node, template(lab.Critical(), lab.Grace(5*time.Second)))
	s.service("opted-out", 1, node, template(lab.Annotation(surge.OptOutAnnotation, "false")))
	agent := s.agent(node)

	spotNotice(node, 2*time.Minute)
	if p := s.waitFinished(node).Progress; p.Outcome != departure.Drained || p.Overridden > 0 {
		t.Errorf("got %+v", p)
	}
	for app, pods := range map[string]int{"one": 1, "guarded": 1, "three": 3, "paused": 1, "critical": 1} {
		s.waitSettled(app, pods)
		s.expectNeverBelow(app, pods)
	}
	if s.fewestServing("opted-out") != 0 {
		t.Error("the pod that opted out was waited for")
	}
	s.waitMetric(agent, 7, "surges_total", "outcome=replaced")
	s.waitMetric(agent, 7, "surge_duration_seconds")
}

func TestSurgeLeavesSomePodsAndNoticesAlone(t *testing.T) {
	t.Parallel()
	claim := func(mode corev1.PersistentVolumeAccessMode) func(*scene) func(*appsv1.Deployment) {
		return func(s *scene) func(*appsv1.Deployment) { return s.withClaim(mode) }
	}
	deployment := func(change func(*appsv1.Deployment)) func(*scene) func(*appsv1.Deployment) {
		return func(*scene) func(*appsv1.Deployment) { return change }
	}
	plain := deployment(func(*appsv1.Deployment) {})
	spot := func(_ *scene, node *lab.Node) { spotNotice(node, 2*time.Minute) }
	for name, test := range map[string]struct {
		change func(*scene) func(*appsv1.Deployment)
		notice func(*scene, *lab.Node)
		flags  []string
		surges bool
	}{
		"Recreate": {deployment(func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }), spot, nil, false},
		"maxSurge 0": {deployment(func(d *appsv1.Deployment) {
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("0%")), MaxUnavailable: new(intstr.FromInt32(1))}
		}), spot, nil, false},
		"a claim for one node":   {claim(corev1.ReadWriteOnce), spot, nil, false},
		"a claim for many nodes": {claim(corev1.ReadWriteMany), spot, nil, true},
		"a grace that needs all": {deployment(template(lab.Grace(10 * time.Minute))), spot, nil, false},
		"turned off":             {plain, spot, []string{"--surge=false"}, false},
		"under a minute":         {plain, func(_ *scene, node *lab.Node) { spotNotice(node, 58*time.Second) }, nil, false},
		"no known deadline":      {plain, func(_ *scene, node *lab.Node) { node.IMDS.SetTargetState("Terminated") }, nil, false},
		"a request":              {plain, func(s *scene, node *lab.Node) { s.request(node, 0) }, nil, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node, _ := s.node("a"), s.node("b")
			s.service("web", 1, node, test.change(s))
			s.agent(node, test.flags...)
			test.notice(s, node)
			if old := s.waitSignalled(node, "web"); surge.IsMarked(old.Pod) != test.surges || (s.fewestServing("web") == 1) != test.surges {
				t.Errorf("the pod was evicted with the annotations %v, leaving %d", old.Pod.Annotations, s.fewestServing("web"))
			}
		})
	}
}

func TestSurgeOfTwoNodesAtOnceCountsOnNeitherOldPod(t *testing.T) {
	s := newScene(t)
	a, b, spare := s.node("a"), s.node("b"), s.node("spare")
	s.setFull(spare, true)
	s.service("web", 2, a, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: d.Spec.Selector,
			NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
		}}
	})
	s.agent(a)
	s.agent(b)

	spotNotice(a, 2*time.Minute)
	spotNotice(b, 2*time.Minute)
	s.waitNode(a, "the mark", spotMarked)
	s.waitNode(b, "the mark", spotMarked)
	s.setFull(spare, false)
	s.waitFinished(a)
	s.waitFinished(b)
	s.waitSettled("web", 2)
	s.expectNeverBelow("web", 2)
}

func TestSurgeFollowsAHorizontalAutoscaler(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a"), s.node("b")
	s.service("web", 1, node)
	s.agent(node)
	s.setFull(spare, true)
	s.request(node, 0)
	s.waitSurged("web", 2)

	// With no metrics, the real autoscaler still enforces its minimum.
	_, err := s.Client.AutoscalingV2().HorizontalPodAutoscalers(s.namespace).Create(s.ctx, &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"}, MinReplicas: new(int32(3)), MaxReplicas: 5,
		},
	}, metav1.CreateOptions{})
	must(t, err)
	s.waitSurged("web", 4)
	s.setFull(spare, false)
	s.waitFinished(node)
	s.waitSettled("web", 3)
	s.expectNeverBelow("web", 3)
}

func TestSurgeInTheMiddleOfARollout(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 2, node)
	s.agent(node)

	// The new version never gets ready, so the rollout stays halfway.
	s.patchDeployment("web", `{"spec":{"template":{"metadata":{"annotations":{"lab.nodesteward.dev/ready-after":"1h"}}}}}`)
	s.eventually("the first new pod", func() error { return lab.Want(len(s.livePods("web")) == 3, "there is none") })
	spotNotice(node, 2*time.Minute)
	if p := s.waitFinished(node).Progress; p.Outcome != departure.Drained {
		t.Errorf("got %+v", p)
	}
	s.expectNeverBelow("web", 2)
}

func TestSurgeEndsAtTheLastSafeMomentWithTheWholeGrace(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.service("web", 1, node, template(lab.Grace(35*time.Second)))
	agent := s.agent(node)

	deadline := spotNotice(node, 85*time.Second)
	s.waitRecord(node, "the scheduler's words", func(r departure.Record) bool {
		return strings.Contains(fmt.Sprint(r.Progress.Surges), "is unschedulable: 0/")
	})
	old := s.waitSignalled(node, "web")
	spotSignalledInTime(t, old, deadline)
	if left := deadline.Sub(old.Signalled); old.Grace < 30*time.Second || left > time.Minute {
		t.Errorf("the pod was signalled %s before the deadline, with a grace of %s", left, old.Grace)
	}
	s.waitMetric(agent, 1, "surges_total", "outcome=timed-out")
}

func TestSurgeEndsEarlyEnoughForASlowWebhook(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.service("web", 1, node)
	s.deadWebhook(registrationv1.Create, "pods/eviction", 25*time.Second)
	s.deadWebhook(registrationv1.Delete, "pods", 25*time.Second)
	s.agent(node)

	deadline := spotNotice(node, 2*time.Minute)
	spotSignalledInTime(t, s.waitSignalled(node, "web"), deadline)
}

func TestSurgeTimeoutKeepsALastPodUnlessDowntimeIsAllowed(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a"), s.node("b")
	s.service("web", 1, node)
	s.agent(node, "--surge-timeout=15s", "--on-rebalance=drain", "--rebalance-min-age=0")
	spare.StopKubelet()

	node.IMDS.SetRebalance(time.Now())
	s.waitSurged("web", 2)
	s.failPull("web")
	s.waitEvent(node, "gave-up", "last ready pod", "ImagePullBackOff", "image not found")
	must(t, spare.StartKubelet(s.ctx))
	asgWaitInService(s, node)
	s.waitSettled("web", 1)
	must(t, lab.Want(node.Run("web").Serving(), "the last pod was signalled"))

	s.setFull(spare, true)
	requestWaitExit(s, requestStart(s, node, "--allow-downtime"), 0, "drained")
}

func TestSurgeThatIsRefusedEvictsAndSaysWhy(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node)
	agent, _ := s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/pods/") {
			http.Error(w, "a policy forbids it", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})

	s.signalledBy(node, "web", spotNotice(node, 2*time.Minute).Add(-80*time.Second))
	s.waitEvent(node, "SurgeFailed", "refused", "a policy forbids it")
	s.waitMetric(agent, 1, "surges_total", "outcome=refused")
}

func TestStatefulSetWithNoBudgetLosesOnePodAtATime(t *testing.T) {
	s := newScene(t)
	nodes := []*lab.Node{s.node("a"), s.node("b"), s.node("c")}
	spec := lab.Deployment("db", 3, s.pinned(lab.ReadyAfter(slowStart))...).Spec
	spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: spec.Selector,
		NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
	}}
	_, err := s.Client.AppsV1().StatefulSets(s.namespace).Create(s.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec:       appsv1.StatefulSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template, PodManagementPolicy: appsv1.ParallelPodManagement},
	}, metav1.CreateOptions{})
	must(t, err)
	s.waitSettled("db", 3)
	for _, node := range nodes[:2] {
		s.agent(node, "--max-concurrent=2")
	}

	for _, node := range nodes[:2] {
		s.request(node, 0)
	}
	for _, node := range nodes[:2] {
		s.waitFinished(node)
	}
	s.waitSettled("db", 3)
	s.expectNeverBelow("db", 2)
}
