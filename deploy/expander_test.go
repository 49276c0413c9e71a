package deploy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

const withExpander = "--set=expander.enabled=true"

func expanderPod(t *testing.T, m manifest) corev1.PodSpec {
	t.Helper()
	return find[appsv1.Deployment](t, m, "Deployment", "nodesteward-expander").Spec.Template.Spec
}

func TestTheExpanderReadsNodesOnlyForShares(t *testing.T) {
	t.Parallel()
	for values, configMap := range map[string]string{
		"dryRun=false":                     "",
		"expander.shares.groups.batch=25%": "nodesteward-expander-shares",
		"expander.sharesConfigMap=mix":     "mix",
	} {
		m := render(t, withExpander, "--set="+values)
		pod := expanderPod(t, m)
		got := []bool{
			strings.Contains(string(m), "kind: ClusterRole\nmetadata:\n  name: nodesteward-expander\n"),
			slices.Contains(pod.Containers[0].Args, "--shares-file=/etc/nodesteward/shares/shares.yaml"),
			len(pod.Volumes) == 1 && pod.Volumes[0].ConfigMap.Name == configMap,
		}
		if slices.Contains(got, configMap == "") {
			t.Errorf("%s: the role, the flag and the volume are %v", values, got)
		}
	}
}

// After `helm upgrade --reuse-values` from a release without the expander, only what the user sets is there.
func TestTheExpanderHasTheSameDefaultsAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	unset := "--set=expander.replicas=null,expander.autoscalerNamespace=null,expander.resources=null,expander.nodeSelector=null," +
		"expander.shares=null,expander.sharesConfigMap=null,expander.groupLabel=null,expander.tolerations=null"
	if diff := cmp.Diff(render(t, withExpander), render(t, withExpander, unset)); diff != "" {
		t.Error(diff)
	}
	if m := render(t, "--set=expander=null,podMonitor.enabled=true"); strings.Contains(string(m), "expander") {
		t.Error("the expander is on without its values")
	}
}

func TestBadSharesAreRefusedByTheChart(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		"expander.shares.groups.a=60%,expander.shares.groups.b=50%",
		"expander.shares.groups.a=60",
		"expander.shares.zones.a=60%",
		"expander.shares.groups.a=1%,expander.shares.instanceTypes.b=1%",
		"expander.shares.groups.a=1%,expander.sharesConfigMap=mix",
	} {
		if _, refusal := tryRender(t, withExpander, "--set="+values); !strings.Contains(refusal, "shares") {
			t.Errorf("%s: got %q", values, refusal)
		}
	}
}
