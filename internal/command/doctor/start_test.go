package doctor

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// oneSurgingReplica leaves web one pod, which only a surge protects.
func oneSurgingReplica(c *cluster) {
	c.agent.Spec.Containers[0].Args, c.web = nil, c.web[:1]
	c.deployment.Spec.Replicas, c.replicaSet.Spec.Replicas = new(int32(1)), new(int32(1))
	c.budget.Status.DesiredHealthy, c.budget.Status.CurrentHealthy, c.budget.Status.ExpectedPods = 0, 1, 1
}

func withVolume(c *cluster, zone string) {
	c.node.Labels[corev1.LabelTopologyZone], c.other.Labels[corev1.LabelTopologyZone] = "a", zone
	c.web[0].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	volume, claim := &corev1.PersistentVolume{ObjectMeta: named("", "pv")}, &corev1.PersistentVolumeClaim{ObjectMeta: named("shop", "data")}
	claim.Spec.AccessModes, volume.Spec.ClaimRef = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, &corev1.ObjectReference{Namespace: "shop", Name: "data"}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{"a"}}},
	}}}}
	c.more = append(c.more, volume, claim)
}

// withProxy adds a container that has a probe, and points the Service at a port.
func withProxy(c *cluster, target int32) {
	c.webService.Spec.Ports = []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(target)}}
	c.web[0].Spec.Containers = append(c.web[0].Spec.Containers,
		corev1.Container{Name: "proxy", ReadinessProbe: &corev1.Probe{}, Ports: []corev1.ContainerPort{{ContainerPort: 15001}}})
}

func startVariants() []variant {
	const slow = "slow-start warning Deployment shop/web"
	onSpot := variant{"one replica on spot", func(c *cluster) { oneSurgingReplica(c); c.report.Instance.LifeCycle = "spot" }, ""}
	delayed := onSpot.but("with a late probe", func(c *cluster) { c.web[0].Spec.Containers[0].ReadinessProbe = &corev1.Probe{InitialDelaySeconds: 100} }, slow)
	seen := onSpot.but("seen to be slow", func(c *cluster) {
		c.web[0].CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
		c.web[0].Status.Conditions[0].LastTransitionTime = metav1.NewTime(c.web[0].CreationTimestamp.Add(90 * time.Second))
	}, slow)
	unprobed := variant{"one replica with no probe", func(c *cluster) {
		oneSurgingReplica(c)
		c.web[0].Spec.ReadinessGates, c.bindings = nil, nil
	}, "no-readiness-probe warning Deployment shop/web"}
	unclear := variant{"surge: maybe", func(c *cluster) { c.web[0].Annotations["nodesteward.dev/surge"] = "maybe" }, "annotation-value warning Deployment shop/web"}
	terminated := variant{"a group at its maximum", func(c *cluster) { c.report.LaunchFirst = &departure.Check{Problem: "it is full"} }, "launch-first warning Node a"}
	return []variant{
		onSpot, delayed, seen, unprobed, unclear, terminated,
		delayed.but("on demand", func(c *cluster) { c.report.Instance.LifeCycle = "on-demand" }, ""),
		delayed.but("accepted by its pod", func(c *cluster) { c.web[0].Annotations[AcceptAnnotation] = "local-data, Slow-Start" }, ""),
		delayed.but("accepted by its Deployment", func(c *cluster) { c.deployment.Annotations[AcceptAnnotation] = "slow-start" }, ""),
		delayed.but("another is accepted", func(c *cluster) { c.deployment.Annotations[AcceptAnnotation] = "local-data" }, slow),
		seen.but("it has been restarted", func(c *cluster) { c.web[0].Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1}} }, ""),
		onSpot.but("with minReadySeconds", func(c *cluster) { c.deployment.Spec.MinReadySeconds = 120 }, slow),
		onSpot.but("on a notice of 30 s", func(c *cluster) {
			c.report.SpotNotice, c.web[0].Spec.TerminationGracePeriodSeconds = departure.Duration(30*time.Second), new(int64(5))
			for _, p := range []*corev1.Pod{c.autoscaler, c.hookPod} {
				p.Spec.TerminationGracePeriodSeconds = new(int64(5))
			}
		}, slow),
		unprobed.but("no Service selects it", func(c *cluster) { c.webService.Spec.Selector = nil }, ""),
		unprobed.but("beside a probed sidecar", func(c *cluster) { withProxy(c, 8080) }, unprobed.want),
		unprobed.but("behind a probed proxy", func(c *cluster) { withProxy(c, 15001) }, ""),
		unprobed.but("with minReadySeconds", func(c *cluster) { c.deployment.Spec.MinReadySeconds = 10 }, ""),
		unclear.but("surge: off", func(c *cluster) { c.web[0].Annotations["nodesteward.dev/surge"] = "Off" }, ""),
		{"a mistyped acceptance", func(c *cluster) { c.deployment.Annotations[AcceptAnnotation] = "slow-stat" }, unclear.want},
		terminated.but("by choice", func(c *cluster) { c.report.LaunchFirst.Problem = departure.LaunchFirstOff }, ""),
		{"a volume in a zone of one node", func(c *cluster) { withVolume(c, "b") }, "volume-zone warning Deployment shop/web"},
		{"a volume in a zone of two nodes", func(c *cluster) { withVolume(c, "a") }, ""},
	}
}

func TestOneReplicaWithAVolumeIsNotToldToRunTwo(t *testing.T) {
	c := healthyCluster()
	oneSurgingReplica(c)
	withVolume(c, "a")
	findings := Examine(t.Context(), c.server(t).clients(t), Options{}).Findings
	if len(findings) != 1 || strings.Contains(findings[0].Remedy, "two replicas") || !strings.Contains(findings[0].Remedy, "ReadWriteMany") {
		t.Errorf("got %+v", findings)
	}
}

func TestAScopeGatesOnlyItsOwnWorkloads(t *testing.T) {
	c := healthyCluster()
	c.agent.Status.Conditions, c.hookPod.OwnerReferences = nil, nil
	c.web[0].Annotations["nodesteward.dev/surge"] = "maybe"
	for want, scope := range map[string]Scope{
		"agent-missing no-controller annotation-value, fails": {},
		"annotation-value, warns":                             {Namespace: "shop"},
		"no-controller, fails":                                {Selector: labels.SelectorFromSet(labels.Set{"app": "policy"})},
		", passes":                                            {Namespace: "system", Selector: labels.SelectorFromSet(labels.Set{"app": "cluster-autoscaler"})},
		", fails":                                             {Namespace: "shpo"},
	} {
		report := Examine(t.Context(), c.server(t).clients(t), Options{Scope: scope})
		var found []string
		for _, f := range report.Findings {
			found = append(found, f.Check)
		}
		verdict := []string{"passes", "warns", "fails"}[slices.Index([]bool{report.Passes(Warning), report.Passes(Serious), true}, true)]
		if got := strings.Join(found, " ") + ", " + verdict; got != want {
			t.Errorf("%+v gives %q, want %q", scope, got, want)
		}
	}
}

func TestAScopeDoesNotCallTheWebhookFine(t *testing.T) {
	report := Examine(t.Context(), healthyCluster().server(t).clients(t), Options{Scope: Scope{Namespace: "shop"}})
	if !slices.ContainsFunc(report.withStatus(Skipped), func(r Result) bool { return r.Name == "eviction-webhook" }) {
		t.Errorf("got %+v", report.Checks)
	}
}

func TestATenantsPodDoesNotStandInForADeadAgent(t *testing.T) {
	c := healthyCluster()
	forged := agentPod("forged")
	forged.Namespace, c.report.Namespace, c.agent.Status.Conditions = "shop", "system", nil
	c.more = append(c.more, forged)
	if found := Examine(t.Context(), c.server(t).clients(t), Options{}).Findings; len(found) != 1 || found[0].Check != "agent-missing" {
		t.Errorf("got %+v", found)
	}
}
