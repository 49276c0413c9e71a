//go:build integration

package integration

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// withClaim gives a Deployment's pods a bound claim.
func (s *scene) withClaim(mode corev1.PersistentVolumeAccessMode) func(*appsv1.Deployment) {
	s.t.Helper()
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{mode}
	_, err := s.Client.CoreV1().PersistentVolumes().Create(s.ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: s.namespace},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.invalid", Path: "/"}},
			ClaimRef: &corev1.ObjectReference{Namespace: s.namespace, Name: "data"},
		},
	}, metav1.CreateOptions{})
	must(s.t, err)
	_, err = s.Client.CoreV1().PersistentVolumeClaims(s.namespace).Create(s.ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: s.namespace, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{})
	must(s.t, err)
	return func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Volumes = []corev1.Volume{{
			Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}},
		}}
	}
}

// failPull gives an app's Pending pods the status that a kubelet gives one whose image is gone.
func (s *scene) failPull(app string) {
	s.t.Helper()
	const status = `{"status":{"containerStatuses":[{"name":"app","state":{"waiting":{"reason":"ImagePullBackOff","message":"image not found"}}}]}}`
	for _, pod := range s.livePods(app) {
		if pod.Status.Phase == corev1.PodPending {
			_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, pod.Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
			must(s.t, err)
		}
	}
}

// surgeUnderWay leaves a single pod surged, with a replacement that cannot start until the spare node has room.
func surgeUnderWay(t *testing.T) (s *scene, node, spare *lab.Node, agent *lab.Agent) {
	s = newScene(t)
	node, spare = s.node("a"), s.node("b")
	s.service("web", 1, node)
	s.budget("web", 1)
	s.setFull(spare, true)
	agent = s.agent(node)
	s.request(node, 0)
	s.waitSurged("web", 2)
	return s, node, spare, agent
}

func TestSurgeKeepsAHardSpreadWhole(t *testing.T) {
	t.Parallel()
	for policy, surges := range map[corev1.NodeInclusionPolicy]bool{corev1.NodeInclusionPolicyIgnore: false, corev1.NodeInclusionPolicyHonor: true} {
		t.Run(string(policy), func(t *testing.T) {
			s := newScene(t)
			zone := func(name, zone string) *lab.Node { return s.node(name, lab.NodeLabel(corev1.LabelTopologyZone, zone)) }
			node, _, _ := zone("a", "a"), zone("b", "b"), zone("c", "c")
			s.service("web", 3, node, func(d *appsv1.Deployment) {
				d.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
					MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: d.Spec.Selector, NodeTaintsPolicy: &policy,
				}}
			})
			sameZone := zone("a2", "a")
			s.agent(node)

			spotNotice(node, 2*time.Minute)
			old := s.waitSignalled(node, "web")
			s.waitSettled("web", 3)
			if surge.IsMarked(old.Pod) != surges || !sameZone.Run("web").Serving() {
				t.Errorf("the old pod had %v, and its zone has %d pods", old.Pod.Annotations, len(sameZone.RunsOf("web")))
			}
		})
	}
}

func TestSurgeStopsWaitingWhenAQuotaShowsThePodInTheWay(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node)
	quotas := s.Client.CoreV1().ResourceQuotas(s.namespace)
	_, err := quotas.Create(s.ctx, &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "one"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}},
	}, metav1.CreateOptions{})
	must(t, err)
	s.eventually("the quota to count", func() error {
		quota, err := quotas.Get(s.ctx, "one", metav1.GetOptions{})
		must(t, err)
		return lab.Want(len(quota.Status.Used) > 0, "it does not")
	})
	s.agent(node)

	s.signalledBy(node, "web", spotNotice(node, 2*time.Minute).Add(-70*time.Second))
	s.waitEvent(node, "SurgeFailed", "blocked", "exceeded quota")
	if owner := metav1.GetControllerOf(node.Run("web").Pod); owner.Kind != "ReplicaSet" {
		t.Errorf("the pod was evicted under its %s, so its end does not wake the ReplicaSet", owner.Kind)
	}
	s.waitSettled("web", 1)
}

func TestSurgeStopsWaitingWhenAntiAffinityShowsThePodInTheWay(t *testing.T) {
	s := newScene(t)
	inZone := lab.NodeLabel(corev1.LabelTopologyZone, s.namespace)
	node, _ := s.node("a", inZone), s.node("b", inZone)
	s.service("web", 1, node, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone, LabelSelector: d.Spec.Selector}},
		}
	})
	s.agent(node)

	s.signalledBy(node, "web", spotNotice(node, 2*time.Minute).Add(-70*time.Second))
	s.waitEvent(node, "SurgeFailed", "blocked", "anti-affinity")
	s.waitSettled("web", 1)
}

func TestSurgedPodIsScaledToZeroWithItsDeployment(t *testing.T) {
	s, node, _, _ := surgeUnderWay(t)
	s.patchDeployment("web", `{"spec":{"replicas":0}}`)
	s.waitSettled("web", 0)
	s.waitFinished(node)
}

func TestSurgedPodIsDeletedWithItsDeployment(t *testing.T) {
	s, node, _, _ := surgeUnderWay(t)
	must(t, s.Client.AppsV1().Deployments(s.namespace).Delete(s.ctx, "web", metav1.DeleteOptions{}))
	s.waitSettled("web", 0)
	s.waitFinished(node)
}

func TestSurgedPodServesUntilTheEndOfARollout(t *testing.T) {
	s, node, spare, _ := surgeUnderWay(t)
	s.patchDeployment("web", `{"spec":{"template":{"metadata":{"labels":{"version":"2"}}}}}`)
	s.waitSurged("web", 3)
	s.setFull(spare, false)
	s.waitFinished(node)
	s.waitSettled("web", 1)
	s.expectNeverBelow("web", 1)
	if version := s.livePods("web")[0].Labels["version"]; version != "2" {
		t.Errorf("version %q serves", version)
	}
}

// The lab's API server has OwnerReferencesPermissionEnforcement on.
func TestSurgeIsUndoneByACancel(t *testing.T) {
	s, node, _, _ := surgeUnderWay(t)
	requestWaitExit(s, requestStart(s, node, "--cancel"), 0, "back in service")
	s.waitSettled("web", 1)
	s.expectNeverBelow("web", 1)
}

func TestSurgeGoesOnAfterAKill(t *testing.T) {
	s, node, spare, agent := surgeUnderWay(t)
	must(t, agent.Restart(s.ctx))
	must(t, agent.WaitReady(s.ctx))
	s.setFull(spare, false)
	s.waitFinished(node)
	s.waitSettled("web", 1)
	s.expectNeverBelow("web", 1)
	if len(spare.RunsOf("web")) != 1 {
		t.Errorf("%d replacements were started", len(spare.RunsOf("web")))
	}
}

func TestSurgeIsFinishedIfCancelledAfterTheReplacementIsReady(t *testing.T) {
	s, node, spare, agent := surgeUnderWay(t)
	agent.Kill()
	s.setFull(spare, false)
	s.eventually("the budget to count both pods", func() error {
		budget, err := s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Get(s.ctx, "web", metav1.GetOptions{})
		must(t, err)
		return lab.Want(budget.Status.CurrentHealthy == 2, "it has %+v", budget.Status)
	})
	s.annotate(node, departure.RequestAnnotation, "")
	must(t, agent.Start(s.ctx))
	s.waitSettled("web", 1)
	must(t, lab.Want(spare.Run("web").Serving(), "the replacement was removed"))
	s.expectNeverBelow("web", 1)
}

func TestSurgeIsUndoneWithNoRecord(t *testing.T) {
	s, node, _, agent := surgeUnderWay(t)
	agent.Kill()
	s.annotate(node, departure.RequestAnnotation, "")
	s.annotate(node, departure.RecordAnnotation, "")
	must(t, agent.Start(s.ctx))
	s.waitSettled("web", 1)
	must(t, lab.Want(node.Run("web").Serving(), "the old pod was signalled"))
}

func TestSurgedPodGoesWithItsNode(t *testing.T) {
	s, node, spare, _ := surgeUnderWay(t)
	node.PowerOff()
	must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, node.Name, metav1.DeleteOptions{}))
	s.setFull(spare, false)
	s.waitSettled("web", 1)
}

func TestSurgeDoesNotRepeatForAReplacementThatLandsHere(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.service("web", 1, node, template(lab.TolerateAll()))
	s.agent(node)

	s.request(node, 0)
	s.waitFinished(node)
	if runs := node.RunsOf("web"); len(runs) > 8 || slices.ContainsFunc(runs[1:], func(r lab.PodRun) bool { return surge.IsMarked(r.Pod) }) {
		t.Errorf("%d pods ran, or a replacement surged in turn", len(runs))
	}
}

// Another node's agent may count on the pod from the moment that it is ready.
func TestSurgeHoldsAPodThatBecomesReadyWhileItsEvictionIsOnTheWay(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node)
	name := node.Run("web").Pod.Name
	setReady := func(status string) error {
		patch := `{"status":{"conditions":[{"type":"Ready","status":"` + status + `"}]}}`
		_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
		return err
	}
	must(t, setReady("False"))
	becomeReady := sync.OnceFunc(func() {
		if err := setReady("True"); err != nil {
			t.Error(err)
		}
	})
	s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/eviction") && !r.URL.Query().Has("dryRun") {
			becomeReady()
		}
		next.ServeHTTP(w, r)
	})

	spotNotice(node, 2*time.Minute)
	s.waitFinished(node)
	s.expectNeverBelow("web", 1)
}

// A Deployment that was renamed by an orphaning delete keeps the ReplicaSet with the old name.
func TestSurgeFindsTheDeploymentOfAnAdoptedReplicaSet(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node)
	deployments := s.Client.AppsV1().Deployments(s.namespace)
	old, err := deployments.Get(s.ctx, "web", metav1.GetOptions{})
	must(t, err)
	must(t, deployments.Delete(s.ctx, "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.eventually("the Deployment to go", func() error {
		left, err := deployments.List(s.ctx, metav1.ListOptions{})
		return errors.Join(err, lab.Want(err != nil || len(left.Items) == 0, "it is still there"))
	})
	must(t, s.RunDeployment(s.ctx, s.namespace, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "shop"}, Spec: old.Spec}))
	s.agent(node)

	spotNotice(node, 2*time.Minute)
	mark := surge.ReadMark(s.waitSignalled(node, "web").Pod)
	if mark == nil || mark.Deployment.Name != "shop" || !strings.HasPrefix(mark.ReplicaSet.Name, "web-") {
		t.Errorf("the pod's mark is %+v", mark)
	}
	s.expectNeverBelow("web", 1)
}

// The webhook's own pods have the annotation, and must not hold the termination of a cluster's last node for an hour.
func TestAPodThatAllowsDowntimeDoesNotWaitForRoomUnderADeadline(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("hook", 1, lab.Annotation("nodesteward.dev/allow-downtime", "yes"))
	aws := asgGroup(s, node)
	asgAgent(s, node, aws, "--asg-hook=ours")
	asgEnter(aws, node, "Terminated", "Terminating:Wait", "ours")
	asgWaitHeldBy(s, aws, node)
}
