package deploy_test

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/nodesteward/nodesteward/internal/startup"
)

func TestAgentsMayWatchOnlyTheDaemonSetsThatTheyWaitFor(t *testing.T) {
	t.Parallel()
	// The second is as after `helm upgrade --reuse-values` from a release without these values.
	for _, values := range []string{"dryRun=false", "startup=null"} {
		m := render(t, "--set="+values)
		watches := slices.ContainsFunc(find[rbacv1.ClusterRole](t, m, "ClusterRole", "nodesteward").Rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Contains(rule.Resources, "daemonsets") && !slices.Equal(rule.Verbs, []string{"get"})
		})
		if watches || strings.Contains(string(m), "nodesteward-startup") {
			t.Errorf("%s: the chart grants more than get on DaemonSets", values)
		}
	}
	m := render(t, "--set=startup.waitForDaemonSets={kube-system/dns,storage/csi}")
	rules := find[rbacv1.ClusterRole](t, m, "ClusterRole", "nodesteward-startup").Rules
	if len(rules) != 1 || !slices.Equal(rules[0].ResourceNames, []string{"dns", "csi"}) {
		t.Errorf("the rules are %v", rules)
	}
	if args := agentPod(t, m).Containers[0].Args; !slices.Contains(args, "--wait-for-daemonset=storage/csi") {
		t.Errorf("the arguments are %q", args)
	}
}

func TestTheChartReadsADaemonSetAsTheAgentDoes(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"kube-system/node-local.dns", "dns", "/dns", "a/b/c", "A/b", "a.b/c", "a/b-"} {
		_, err := startup.ParseDaemonSet(text)
		if _, refusal := tryRender(t, "--set=startup.waitForDaemonSets={"+text+"}"); (refusal == "") != (err == nil) {
			t.Errorf("%q: the agent says %v, and the chart %q", text, err, refusal)
		}
	}
	wantVerdict(t, "startup.timeout", "0s", false)
}
