package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// allObjects turns on the objects that everything leaves out.
const allObjects = "--set=createNamespace=true,priorityClassQuota=true,prometheusRule.enabled=true,dashboard.enabled=true"

// object is what these tests read of any kind.
type object struct {
	metav1.PartialObjectMetadata
	Subjects []rbacv1.Subject
	Spec     struct{ Template *corev1.PodTemplateSpec }
}

func (o object) String() string { return o.Kind + " " + o.Name }

func objects(t *testing.T, m manifest) (all []object) {
	t.Helper()
	for doc := range strings.SplitSeq(string(m), "\n---\n") {
		var o object
		// Only the strict reader refuses a key that is given twice.
		if _, err := yaml.YAMLToJSONStrict([]byte(doc)); err != nil {
			t.Fatalf("%v:\n%s", err, doc)
		}
		if err := yaml.Unmarshal([]byte(doc), &o); err != nil {
			t.Fatal(err)
		}
		all = append(all, o)
	}
	return all
}

func TestTheDaemonSetIsNamedAsInOtherCharts(t *testing.T) {
	for values, want := range map[string]string{
		"nameOverride=drainer":                         "nodesteward-drainer",
		"nameOverride=steward":                         "nodesteward",
		"nameOverride=drainer,fullnameOverride=keeper": "keeper",
		"fullnameOverride=" + strings.Repeat("a", 70):  strings.Repeat("a", 50),
	} {
		// doctor, top and pause look for this label.
		labels := find[appsv1.DaemonSet](t, render(t, "--set="+values), "DaemonSet", want).Spec.Template.Labels
		if labels["app.kubernetes.io/name"] != "nodesteward" {
			t.Errorf("%s: the agents' labels are %v", values, labels)
		}
	}
}

// A release of another name in another namespace shows every place that depends on them.
func TestOverridesReachEveryPlaceThatNamesAnObject(t *testing.T) {
	for _, certificates := range []string{"--set=webhook.certManager.enabled=false", "--set=webhook.certManager.enabled=true"} {
		render := func(args ...string) string {
			return string(render(t, append(args, everything, allObjects, certificates)...))
		}
		want := render("--name-template=nodesteward-a", "--namespace=elsewhere")
		want = regexp.MustCompile(`(/instance(: "?|=))nodesteward-a`).ReplaceAllString(want, "${1}nodesteward")
		want = strings.ReplaceAll(want, "nodesteward-a-", "nodesteward-b-")
		want = regexp.MustCompile(`nodesteward-a\b`).ReplaceAllString(want, "nodesteward-b")
		if diff := cmp.Diff(want, render("--set=fullnameOverride=nodesteward-b,namespaceOverride=elsewhere")); diff != "" {
			t.Errorf("-renamed +overridden:\n%s", diff)
		}
	}
}

func TestAlertsFindTheJobsOfARenamedChart(t *testing.T) {
	m := render(t, everything, allObjects, "--set=fullnameOverride=keeper,namespaceOverride=ops")
	var matched []string
	for _, job := range regexp.MustCompile(`job=~"(.*?)"`).FindAllStringSubmatch(string(m), -1) {
		for _, o := range objects(t, m) {
			if o.Kind == "PodMonitor" && regexp.MustCompile("^(?:"+job[1]+")$").MatchString(o.Namespace+"/"+o.Name) {
				matched = append(matched, o.Name)
			}
		}
	}
	slices.Sort(matched)
	if want := []string{"keeper-agent", "keeper-expander", "keeper-webhook"}; !slices.Equal(slices.Compact(matched), want) {
		t.Errorf("the alerts watch %v, want %v", matched, want)
	}
}

func TestCommonLabelsAndAnnotationsAreOnEveryObjectAndDisplaceNothing(t *testing.T) {
	const common = `--set-json=commonLabels={"cost":"42","team":"all","app.kubernetes.io/name":"x","app.kubernetes.io/component":"x"},` +
		`commonAnnotations={"owner":"ops","eks.amazonaws.com/role-arn":"x"}`
	for _, certificates := range []string{"--set=webhook.certManager.enabled=false", "--set=webhook.certManager.enabled=true"} {
		plain := objects(t, render(t, everything, allObjects, certificates))
		for i, o := range objects(t, render(t, everything, allObjects, certificates, common)) {
			expect := func(what string, got, before map[string]string, key, value string) {
				for key, value := range before {
					if got[key] != value {
						t.Errorf("%s: of its %s, %s has become %q", o, what, key, got[key])
					}
				}
				if got[key] != value {
					t.Errorf("%s: its %s are %v", o, what, got)
				}
			}
			expect("labels", o.Labels, plain[i].Labels, "cost", "42")
			expect("annotations", o.Annotations, plain[i].Annotations, "owner", "ops")
			if pod := o.Spec.Template; pod != nil {
				expect("pods' labels", pod.Labels, plain[i].Spec.Template.Labels, "cost", "42")
			}
		}
	}
}

func TestTheAgentsRightsAndLimitsFollowTheirAccount(t *testing.T) {
	for values, want := range map[string]struct {
		account string
		created bool
	}{
		"serviceAccount.name=mine":                             {"mine", true},
		"serviceAccount.name=mine,serviceAccount.create=false": {"mine", false},
		"serviceAccount.create=false":                          {"nodesteward", false},
	} {
		m := render(t, everything, "--set=serviceAccount.labels.role=agent,"+values)
		var created bool
		var bound []string
		for _, o := range objects(t, m) {
			created = created || o.Kind == "ServiceAccount" && o.Name == want.account && o.Labels["role"] == "agent"
			if len(o.Subjects) == 1 && o.Subjects[0].Name == want.account {
				bound = append(bound, o.String())
			}
		}
		slices.Sort(bound)
		bindings := []string{"ClusterRoleBinding nodesteward", "ClusterRoleBinding nodesteward-startup", "RoleBinding nodesteward"}
		runsAs := agentPod(t, m).ServiceAccountName
		if runsAs != want.account || created != want.created || !slices.Equal(bound, bindings) {
			t.Errorf("%s: the agent runs as %s; the account is created: %t, and has %v", values, runsAs, created, bound)
		}
		// The admission policy, the two entries of the webhook's configuration, and the webhook's flag.
		if places := strings.Count(string(m), "system:serviceaccount:nodesteward:"+want.account+`"`); places != 4 {
			t.Errorf("%s: %d places confine the account", values, places)
		}
	}
}

func TestWithoutRBACOnlyTheRolesAndBindingsGo(t *testing.T) {
	for _, policy := range []string{"--set=policy.enabled=true", "--set=policy.enabled=false"} {
		isRBAC := func(o object) bool { return strings.Contains(o.Kind, "Role") }
		want := slices.DeleteFunc(objects(t, render(t, everything, policy)), isRBAC)
		if diff := cmp.Diff(want, objects(t, render(t, everything, policy, "--set=rbac.create=false"))); diff != "" {
			t.Errorf("%s:\n%s", policy, diff)
		}
	}
}

func TestNamesThatWouldNotWorkAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"fullnameOverride=My_Agent":               "fullnameOverride",
		"nameOverride=a.b":                        "nameOverride",
		"namespaceOverride=kube-system":           "namespace of its own",
		"serviceAccount.name=a:b":                 "serviceAccount",
		"serviceAccount.name=nodesteward-webhook": "account of the chart's webhook",
		"commonLabels.cost=42":                    "commonLabels",
		"image.tag=v0.0.1-build-0123456789ab":     "image.tag is a build of v0.0.1",
	} {
		if _, refusal := tryRender(t, "--set="+values); !strings.Contains(refusal, want) {
			t.Errorf("%s: got %q, want a refusal with %q", values, refusal, want)
		}
	}
}

// With --reuse-values, Helm puts the old chart's defaults in place of the new chart's.
func TestTheValuesOfTheLastReleaseGiveTheSameObjectsAndTheNewImage(t *testing.T) {
	chart := t.TempDir()
	old, err := os.ReadFile("testdata/values-v0.2.0.yaml")
	if err == nil {
		err = os.CopyFS(chart, os.DirFS("chart"))
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(chart, "values.yaml"), old, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, values := range []string{allObjects, everything} {
		upgraded, refusal := tryRenderChart(t, chart, values)
		if refusal != "" {
			t.Fatal(refusal)
		}
		sameName := func(a, b object) bool { return a.String() == b.String() }
		if got, want := objects(t, upgraded), objects(t, render(t, values)); !slices.EqualFunc(got, want, sameName) {
			t.Errorf("%s: an upgrade has %v, and an install %v", values, got, want)
		}
		cleanup := find[batchv1.Job](t, upgraded, "Job", "nodesteward-cleanup").Spec.Template.Spec
		for _, pod := range []corev1.PodSpec{agentPod(t, upgraded), cleanup} {
			// The charts of v0.1.0 and v0.2.0 both used this tag.
			if image := pod.Containers[0].Image; strings.HasSuffix(image, ":v0.1.0") {
				t.Errorf("the nodes would keep their %s", image)
			}
		}
	}
}
