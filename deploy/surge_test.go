package deploy_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func mayOnPods(t *testing.T, m manifest, role, verb string) bool {
	t.Helper()
	return slices.ContainsFunc(find[rbacv1.ClusterRole](t, m, "ClusterRole", role).Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.Resources, "pods") && slices.Contains(rule.Verbs, verb)
	})
}

func TestTheRightToPatchPodsGoesWithThePolicy(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]struct{ surges, granted bool }{
		"dryRun=false":         {true, true},
		"policy.enabled=false": {false, false},
		// Pods that are surged at that moment have to be given back.
		"surge.enabled=false": {false, true},
		// As after `helm upgrade --reuse-values` from a release without these values.
		"surge=null":                             {true, true},
		"surge.enabled=null,surge.onCordon=true": {true, true},
	} {
		m := render(t, "--set="+values)
		if args := agentPod(t, m).Containers[0].Args; !slices.Contains(args, "--surge="+strconv.FormatBool(want.surges)) {
			t.Errorf("%s: want --surge=%t among %q", values, want.surges, args)
		}
		got := []bool{
			mayOnPods(t, m, "nodesteward", "patch"), mayOnPods(t, m, "nodesteward-cleanup", "patch"), mayOnPods(t, m, "nodesteward-cleanup", "delete"),
		}
		if slices.Contains(got, !want.granted) {
			t.Errorf("%s: the agent's patch, and the cleanup's patch and delete are %v, want all %t", values, got, want.granted)
		}
	}
}

func TestSurgeValuesOnWhichTheAgentWouldExitAreRefused(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"surge.timeout=0s":                     "surge.timeout",
		"surge.timeout=0s,surge.enabled=false": "surge.timeout",
	} {
		if _, refusal := tryRender(t, "--set="+values); !strings.Contains(refusal, want) {
			t.Errorf("%s: got %q, want a refusal with %q", values, refusal, want)
		}
	}
}

// Helm creates hooks by weight, and deletes them in that order or in its reverse. The right takes both the role and its binding.
func TestTheCleanupsPolicyOutlastsItsRights(t *testing.T) {
	t.Parallel()
	weights := map[string]int{}
	for doc := range strings.SplitSeq(string(render(t)), "\n---\n") {
		var head metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(doc), &head); err != nil {
			t.Fatal(err)
		}
		if head.Annotations["helm.sh/hook"] == "post-delete" {
			weights[head.Kind], _ = strconv.Atoi(head.Annotations["helm.sh/hook-weight"]) // Helm too reads none as 0
		}
	}
	for _, kind := range []string{"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"} {
		if weight, isHook := weights[kind]; !isHook || weight <= weights["ClusterRole"] || weight >= min(weights["ClusterRoleBinding"], weights["Job"]) {
			t.Errorf("the %s is not between the role and its binding: %v", kind, weights)
		}
	}
}
