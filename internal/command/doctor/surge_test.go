package doctor

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
)

func agentFlags(flags ...string) func(*cluster) {
	return func(c *cluster) { c.agent.Spec.Containers[0].Args = flags }
}

// surging leaves one web pod, on the node whose agent surges.
func surging(c *cluster) {
	agentFlags("--surge=true")(c)
	c.web, *c.deployment.Spec.Replicas = c.web[:1], 1
}

func wantingOne(c *cluster) {
	status := &c.budget.Status
	status.DisruptionsAllowed, status.DesiredHealthy, status.CurrentHealthy, status.ExpectedPods = 0, 1, 1, 1
}

func detach(p *corev1.Pod) {
	p.OwnerReferences, p.Annotations[surge.MarkAnnotation] = ownedBy("Deployment", "web"), `{"version":1}`
}

// midSurge has the first web pod wait for a replacement on the other node.
func midSurge(c *cluster) {
	detach(c.web[0])
	replacement := c.addWebPods(1)[0]
	replacement.Spec.NodeName, replacement.Status.Conditions = "b", nil
	c.node.Spec.Unschedulable, c.budget.Status.ExpectedPods = true, int32(len(c.web))
	c.more = append(c.more, spareNode("c"))
}

func claiming(modes ...corev1.PersistentVolumeAccessMode) func(*cluster) {
	return func(c *cluster) {
		c.web[0].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
		c.more = append(c.more, &corev1.PersistentVolumeClaim{ObjectMeta: named("shop", "data"), Spec: corev1.PersistentVolumeClaimSpec{AccessModes: modes}})
	}
}

func surgeVariants() []variant {
	const single, closed = "single-replica warning Deployment shop/web", "budget-closed serious PodDisruptionBudget shop/web"
	one := variant{"one replica that surges", surging, ""}
	held := one.but("under a closed budget", wantingOne, "")
	recreate := func(c *cluster) { c.deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }
	leftover := variant{"a surged pod with no drain", func(c *cluster) { detach(c.web[0]) }, "surge-leftover warning Pod shop/web-1-0"}
	return []variant{
		one,
		one.but("the agent has it off", agentFlags("--surge=false"), single),
		one.but("by default", agentFlags(), ""),
		one.but("Recreate", recreate, single),
		one.but("opted out", func(c *cluster) { c.web[0].Annotations[surge.OptOutAnnotation] = "false" }, single),
		one.but("unready", func(c *cluster) { c.web[0].Status.Conditions = nil }, single),
		one.but("with a disk", claiming(corev1.ReadWriteOnce), single),
		one.but("with a shared volume", claiming(corev1.ReadWriteMany), ""),
		one.but("of another controller", func(c *cluster) { c.replicaSet.OwnerReferences, *c.replicaSet.Spec.Replicas = nil, 1 }, "single-replica warning ReplicaSet shop/web-1"),
		held,
		held.but("Recreate", recreate, closed+"\n"+single),
		held.but("pinned", selectHost, closed+"\npinned warning Deployment shop/web\n"+single),
		held.but("it wants two", func(c *cluster) { c.budget.Status.DesiredHealthy = 2 }, closed),
		held.but("in mid-surge", midSurge, ""),
		held.but("it wants two in mid-surge", func(c *cluster) { midSurge(c); c.budget.Status.DesiredHealthy, c.budget.Status.CurrentHealthy = 2, 2 }, closed),
		held.but("it wants two and one is unready", func(c *cluster) {
			midSurge(c)
			*c.deployment.Spec.Replicas, c.budget.Status.DesiredHealthy = 2, 2
		}, "budget-closed warning PodDisruptionBudget shop/web"),
		held.but("a quota refuses the extra pod", func(c *cluster) {
			detach(c.web[0])
			c.node.Spec.Unschedulable = true
			c.more = append(c.more, spareNode("c"))
			c.replicaSet.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "exceeded quota: pods"}}
		}, ""),
		{"surged pods beside crashing ones", func(c *cluster) {
			for _, p := range c.addWebPods(2) {
				detach(p)
			}
			waiting(c.web[1], "CrashLoopBackOff")
			c.node.Spec.Unschedulable = true
			c.more = append(c.more, spareNode("c"))
		}, ""},
		leftover,
		leftover.but("a drain", func(c *cluster) {
			c.node.Annotations[departure.RecordAnnotation] = `{"version":1,"action":"drain","progress":{"leaving":"2026-01-01T00:00:00Z"}}`
		}, ""),
		{"an unreadable mark", func(c *cluster) { c.web[0].Annotations[surge.MarkAnnotation] = "{" }, leftover.want},
	}
}

func selectHost(c *cluster) {
	c.web[0].Spec.NodeSelector = map[string]string{corev1.LabelHostname: "a"}
}

func placementVariants() []variant {
	const pinned = "pinned warning Deployment shop/web"
	ask := func(p *corev1.Pod, name corev1.ResourceName, amount string) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{name: quantity.MustParse(amount)}
	}
	affinity := func(key string) func(*cluster) {
		return func(c *cluster) {
			c.web[0].Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: requiring(key, "a")}}
		}
	}
	large := variant{"a pod too large for the other node", func(c *cluster) { ask(c.web[0], corev1.ResourceCPU, "4001m") }, "no-room warning Node a"}
	fits := variant{"a pod that just fits", func(c *cluster) { ask(c.web[0], corev1.ResourceCPU, "4") }, ""}
	tainted := variant{"a taint on the other node", func(c *cluster) {
		c.other.Spec.Taints = []corev1.Taint{{Key: "node.kubernetes.io/not-ready", Effect: corev1.TaintEffectNoSchedule}}
	}, large.want}
	together := variant{"both replicas on one node", func(c *cluster) { c.web[1].Spec.NodeName = "a" }, "same-node warning Deployment shop/web"}
	return []variant{
		large,
		large.but("its replacement is placed", midSurge, ""),
		large.but("its replacement is unscheduled", func(c *cluster) { midSurge(c); c.web[2].Spec.NodeName = "" }, large.want),
		fits,
		fits.but("the room is taken", func(c *cluster) { ask(c.web[1], corev1.ResourceCPU, "1m") }, large.want),
		fits.but("its neighbour needs room too", func(c *cluster) { ask(c.hookPod, corev1.ResourceCPU, "1m") }, large.want),
		fits.but("a daemon stays behind", func(c *cluster) { ask(c.agent, corev1.ResourceCPU, "1") }, ""),
		{"a GPU that no other node has", func(c *cluster) { ask(c.web[0], "nvidia.com/gpu", "1") }, large.want},
		{"too many pods", func(c *cluster) { c.other.Status.Allocatable[corev1.ResourcePods] = quantity.MustParse("3") }, large.want},
		{"a cordon on the other node", func(c *cluster) { c.other.Spec.Unschedulable = true }, large.want},
		tainted,
		tainted.but("a soft one", func(c *cluster) { c.other.Spec.Taints[0].Effect = corev1.TaintEffectPreferNoSchedule }, ""),
		tainted.but("tolerated", func(c *cluster) {
			for _, p := range []*corev1.Pod{c.web[0], c.hookPod, c.autoscaler} {
				p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			}
		}, ""),
		{"a pool of one node", affinity("pool"), large.want},
		{"a host name in the selector", selectHost, pinned},
		{"a host name in the affinity", affinity(corev1.LabelHostname), pinned},
		{"a nodeName in the template", func(c *cluster) { c.deployment.Spec.Template.Spec.NodeName = "a" }, pinned},
		together,
		together.but("pinned", selectHost, pinned),
		together.but("it is one replica's rollout", func(c *cluster) { agentFlags("--surge")(c); *c.deployment.Spec.Replicas = 1 }, ""),
	}
}

func TestAFindingSaysWhyItsPodsCannotSurge(t *testing.T) {
	c := healthyCluster()
	surging(c)
	wantingOne(c)
	*c.deployment.Spec.Replicas = 2
	c.deployment.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule}}
	found := Examine(t.Context(), c.server(t).clients(t), Options{}).Findings
	if len(found) != 1 || !strings.Contains(found[0].Problem, "cannot surge: its DoNotSchedule") || !strings.Contains(found[0].Remedy, "nodeTaintsPolicy: Honor") {
		t.Errorf("got %+v", found)
	}
}

func TestClaimsThatCannotBeListedClearNoFinding(t *testing.T) {
	c := healthyCluster()
	surging(c)
	claiming(corev1.ReadWriteMany)(c)
	server := c.server(t)
	server.denied = string(claims)
	report := Examine(t.Context(), server.clients(t), Options{})
	if len(report.Findings) != 1 || !strings.Contains(report.Findings[0].Problem, "claim data could not be read") || !report.Passes(Serious) {
		t.Errorf("got %+v", report)
	}
}
