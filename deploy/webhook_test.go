package deploy_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

func TestWhatTheWebhookDoesUnderEachValue(t *testing.T) {
	t.Parallel()
	type does struct{ runs, holds, mutates, patchesPods bool }
	for values, want := range map[string]does{
		"dryRun=false":                  {runs: true, holds: true, patchesPods: true},
		"lifespan.mode=prefer":          {runs: true, holds: true, patchesPods: true},
		"webhook.enabled=true":          {runs: true, holds: true, mutates: true, patchesPods: true},
		"surge.enabled=false":           {runs: true},
		"dryRun=true":                   {runs: true},
		"policy.enabled=false":          {},
		"evictionWebhook.enabled=false": {},
		"evictionWebhook.enabled=false,webhook.enabled=true": {runs: true, mutates: true, patchesPods: true},
		// As after `helm upgrade --reuse-values` from v0.2.0.
		"evictionWebhook=null,surge.onCordon=true": {runs: true, holds: true, patchesPods: true},
	} {
		m := render(t, "--set="+values)
		has := func(text string) bool { return strings.Contains(string(m), text) }
		got := does{runs: has("nodesteward-webhook"), holds: has(otherdrain.WebhookName), mutates: has("kind: MutatingWebhookConfiguration")}
		if got.patchesPods = got.runs && mayOnPods(t, m, "nodesteward-webhook", "patch"); got != want {
			t.Errorf("%s: got %+v, want %+v", values, got, want)
		}
		if !got.runs {
			continue
		}
		// Only the lifespan's webhook is worth a budget that can block a drain, or a priority that preempts.
		pod := find[appsv1.Deployment](t, m, "Deployment", "nodesteward-webhook").Spec.Template.Spec
		lifespan := []bool{has("kind: PodDisruptionBudget"), pod.PriorityClassName != "", !slices.Contains(pod.Containers[0].Args, "--lifespan=off")}
		if slices.Contains(lifespan, !want.mutates) || !has("name: is-webhook") {
			t.Errorf("%s: its budget, priority and lifespan mode are %v, and its policy is %t", values, lifespan, has("name: is-webhook"))
		}
	}
}
