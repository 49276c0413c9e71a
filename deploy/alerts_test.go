package deploy_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/test/lab/parts"
)

type alertRule struct {
	Alert, Expr, For    string
	Labels, Annotations map[string]string
}

type ruleFile struct {
	Groups []struct {
		Name  string
		Rules []alertRule
	}
}

func (f ruleFile) rules() (all []alertRule) {
	for _, group := range f.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func shippedRules(t *testing.T) []alertRule {
	t.Helper()
	var file ruleFile
	if err := yaml.UnmarshalStrict([]byte(fileText(t, "chart/files/alerts.yaml")), &file); err != nil || len(file.Groups) == 0 {
		t.Fatalf("%d groups, error %v", len(file.Groups), err)
	}
	return file.rules()
}

func TestAlertRules(t *testing.T) {
	promtool, err := parts.Find(t.Context(), "promtool")
	if err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"check", "rules", "chart/files/alerts.yaml"}, {"test", "rules", "testdata/alerts_test.yaml"}} {
		if out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args[0], err, out)
		}
	}
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	tests, runbook := fileText(t, "testdata/alerts_test.yaml"), fileText(t, "../docs/troubleshooting.md")
	for _, rule := range shippedRules(t) {
		if !strings.Contains(tests, `alertname="`+rule.Alert+`"`) {
			t.Errorf("no test expects %s to fire", rule.Alert)
		}
		if !strings.Contains(runbook, "\n### "+rule.Alert+"\n") || !strings.HasSuffix(rule.Annotations["runbook_url"], "/troubleshooting.md#"+strings.ToLower(rule.Alert)) {
			t.Errorf("%s does not link to a runbook entry of its own", rule.Alert)
		}
	}
}
