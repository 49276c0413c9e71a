package deploy_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func renderedRules(t *testing.T, args ...string) []alertRule {
	t.Helper()
	type prometheusRule struct {
		metav1.PartialObjectMetadata
		Spec ruleFile
	}
	return find[prometheusRule](t, render(t, append(args, "--set=prometheusRule.enabled=true")...), "PrometheusRule", "nodesteward").Spec.rules()
}

func TestTheChartCarriesTheRules(t *testing.T) {
	shipped := shippedRules(t)
	if diff := cmp.Diff(shipped, renderedRules(t)); diff != "" {
		t.Error(diff)
	}

	rules := renderedRules(t, "--set=prometheusRule.disabled={"+shipped[0].Alert+"}",
		"--set=prometheusRule.alertLabels.team=platform,prometheusRule.runbookURL=https://wiki.example.com/nodes")
	want := shipped[1]
	want.Labels["team"], want.Annotations["runbook_url"] = "platform", "https://wiki.example.com/nodes#"+strings.ToLower(want.Alert)
	if diff := cmp.Diff(want, rules[0]); diff != "" || len(rules) != len(shipped)-1 {
		t.Errorf("%d of %d rules, and the first differs by %s", len(rules), len(shipped), diff)
	}

	if _, refusal := tryRender(t, "--set=prometheusRule.enabled=true,prometheusRule.disabled={Typo}"); !strings.Contains(refusal, `"Typo" is not an alert`) {
		t.Errorf("an unknown alert gives %q", refusal)
	}
}

func TestTheChartCarriesTheDashboard(t *testing.T) {
	got := find[corev1.ConfigMap](t, render(t, "--set=dashboard.enabled=true,dashboard.namespace=grafana"), "ConfigMap", "nodesteward-dashboard")
	text := got.Data["nodesteward.json"]
	if !json.Valid([]byte(text)) || strings.TrimSpace(text) != strings.TrimSpace(fileText(t, "chart/files/dashboard.json")) {
		t.Errorf("the ConfigMap holds:\n%s", text)
	}
	if got.Namespace != "grafana" || got.Labels["grafana_dashboard"] != "1" {
		t.Errorf("Grafana's sidecar would not find %+v", got.ObjectMeta)
	}
}

// By default, kube-prometheus-stack takes only the objects that carry its release label, and mutes info alerts.
func TestKubePrometheusStackWouldPassOnEveryAlert(t *testing.T) {
	m := render(t, "--set=webhook.enabled=true,podMonitor.enabled=true,prometheusRule.enabled=true",
		"--set=podMonitor.labels.release=stack,prometheusRule.labels.release=stack")
	type object struct {
		metav1.PartialObjectMetadata
		Spec json.RawMessage
	}
	for name, kind := range map[string]string{"nodesteward-agent": "PodMonitor", "nodesteward-webhook": "PodMonitor", "nodesteward": "PrometheusRule"} {
		if got := find[object](t, m, kind, name).Labels; got["release"] != "stack" {
			t.Errorf("%s %s has the labels %v", kind, name, got)
		}
	}
	for _, rule := range shippedRules(t) {
		if severity := rule.Labels["severity"]; severity != "warning" && severity != "critical" {
			t.Errorf("%s has the severity %q", rule.Alert, severity)
		}
	}
}
