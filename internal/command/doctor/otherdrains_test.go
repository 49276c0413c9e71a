package doctor

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

func takingStamps(c *cluster) {
	surging(c)
	c.report.TakesStamps, c.report.Namespace = true, "system"
}

func withEvictionWebhook(c *cluster) {
	c.probeWarning = "nodesteward: " + otherdrain.ProbeAnswer
	c.budget.Status.DesiredHealthy = 0
	c.more = append(c.more, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: named("", "nodesteward"), Webhooks: []admissionv1.ValidatingWebhook{{Name: otherdrain.WebhookName}},
	})
}

func underRollout(spec string) func(*cluster) {
	return func(c *cluster) {
		c.replicaSet.OwnerReferences = []metav1.OwnerReference{{APIVersion: kube.RolloutVersion, Kind: "Rollout", Name: "web", Controller: new(true)}}
		*c.replicaSet.Spec.Replicas, c.rollout = 1, spec
	}
}

func otherDrainVariants() []variant {
	const silent, single = "eviction-webhook warning ValidatingWebhookConfiguration nodesteward", "single-replica warning Rollout shop/web"
	absent := variant{"agents with no webhook", takingStamps, "eviction-webhook warning Namespace system"}
	works := absent.but("with it", withEvictionWebhook, "")
	return []variant{
		absent, works,
		works.but("which is silent", func(c *cluster) { c.probeWarning = "" }, silent),
		works.but("which may not read", func(c *cluster) { c.probeWarning = "nodesteward: allowed without a check: forbidden" }, silent),
		works.but("and a closed budget", wantingOne, "budget-needless warning PodDisruptionBudget shop/web"),
		works.but("in mid-surge under a taint", func(c *cluster) {
			midSurge(c)
			c.node.Spec.Unschedulable, c.node.Spec.Taints = false, []corev1.Taint{{Key: "leaving", Effect: corev1.TaintEffectNoSchedule}}
			c.web[0].Annotations[departure.StampAnnotation] = `{"version":1,"taint":{"key":"leaving"}}`
		}, ""),
		works.but("a Rollout", underRollout(`{"spec":{"strategy":{"blueGreen":{}}}}`), ""),
		works.but("one with no surge", underRollout(`{"spec":{"strategy":{"canary":{"maxSurge":0}}}}`), single),
		works.but("one that accepts that", underRollout(
			`{"metadata":{"annotations":{"nodesteward.dev/accept":"single-replica"}},"spec":{"strategy":{"canary":{"maxSurge":0}}}}`), ""),
		works.but("one that may not be read", underRollout(""), single),
	}
}

func TestAUserWhoMayOnlyReadStillPasses(t *testing.T) {
	c := healthyCluster()
	takingStamps(c)
	withEvictionWebhook(c)
	server := c.server(t)
	server.denied = "eviction"
	if report := Examine(t.Context(), server.clients(t), Options{}); !report.Passes(Serious) || statusOf(report, "eviction-webhook") != Skipped {
		t.Errorf("got %+v", report)
	}
}
