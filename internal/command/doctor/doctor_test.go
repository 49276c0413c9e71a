package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
)

func variants() []variant {
	healthy := variant{name: "a healthy cluster", change: func(*cluster) {}}
	return slices.Concat([]variant{healthy}, agentVariants(), leavingVariants(), balancerVariants(), returningVariants(), scalingVariants(), surgeVariants(), placementVariants(), workloadVariants(), startupVariants(), expanderVariants(), otherDrainVariants(), startVariants())
}

func brief(report Report) string {
	var lines []string
	for _, f := range report.Findings {
		lines = append(lines, fmt.Sprint(f.Check, " ", f.Severity, " ", f.Object))
	}
	return strings.Join(lines, "\n")
}

func statusOf(report Report, check string) Status {
	return report.Checks[slices.IndexFunc(report.Checks, func(c Result) bool { return c.Name == check })].Status
}

func TestEachVariantGivesItsFindingAndNoOther(t *testing.T) {
	for _, v := range variants() {
		t.Run(v.name, func(t *testing.T) {
			c := v.cluster()
			report := Examine(t.Context(), c.server(t).clients(t), Options{Groups: c.groups})
			if err := report.Incomplete(); err != nil {
				t.Fatal(err)
			}
			if got := brief(report); got != v.want {
				t.Errorf("got %q, want %q", got, v.want)
			}
			if want := !strings.Contains(v.want, " serious "); report.Passes(Serious) != want {
				t.Errorf("Passes() = %t, want %t", report.Passes(Serious), want)
			}
			for _, f := range report.Findings {
				if f.Problem == "" || f.Remedy == "" {
					t.Errorf("no problem or no remedy in %+v", f)
				}
			}
		})
	}
}

// This also holds each check's needs to what it really reads.
func TestADeniedListNeverTurnsAFaultIntoAPass(t *testing.T) {
	for _, check := range checks() {
		at := slices.IndexFunc(variants(), func(v variant) bool { return strings.Contains("\n"+v.want, "\n"+check.name+" ") })
		if at < 0 {
			t.Fatalf("no variant has the fault that %s looks for", check.name)
		}
		c := variants()[at].cluster()
		for resource := range emptyLists() {
			server := c.server(t)
			server.denied = resource
			report := Examine(t.Context(), server.clients(t), Options{Groups: c.groups})
			if statusOf(report, check.name) == Passed {
				t.Errorf("%s passed without %s", check.name, resource)
			}
			if report.Passes(Serious) && resource != string(claims) && (resource != string(bindings) || c.bindings != nil) {
				t.Errorf("healthy without %s", resource)
			}
		}
	}
}

func TestEveryPageIsRead(t *testing.T) {
	c := healthyCluster()
	c.addWebPods(2200)[2199].OwnerReferences = nil
	server := c.server(t)
	const want = "no-controller serious Pod shop/web-1-2201\nno-room warning Node a\nno-room warning Node b"
	if got := brief(Examine(t.Context(), server.clients(t), Options{})); got != want {
		t.Errorf("got %q, want %q", got, want)
	}

	server = c.server(t)
	server.denied, server.deniedFrom = "pods", 2000
	if got := statusOf(Examine(t.Context(), server.clients(t), Options{}), "no-controller"); got != NotRun {
		t.Errorf("with the last page refused, the check is %s", got)
	}
}

func TestSkippedChecksAreNamedAndTheirListsNotRead(t *testing.T) {
	server := healthyCluster().server(t)
	server.denied = "persistentvolumes"
	report := Examine(t.Context(), server.clients(t), Options{Skip: []string{"local-volume", "volume-zone"}})
	if statusOf(report, "local-volume") != Skipped || statusOf(report, "group-zone-tag") != Skipped || !report.Passes(Serious) {
		t.Errorf("got %+v", report)
	}
	const skipped, discovery = 1, 1
	if got, want := int(server.requests.Load()), len(emptyLists())-skipped+discovery; got != want {
		t.Errorf("%d requests, want %d", got, want)
	}
	if err := (Options{Skip: []string{"local"}}).Validate(); err == nil || !strings.Contains(err.Error(), "local-volume") {
		t.Errorf("an unknown check gives %v", err)
	}
}

// The API server refuses a user before it looks whether the resource exists.
func TestAnAbsentCRDNeedsNoPermission(t *testing.T) {
	c := healthyCluster()
	c.bindings = nil
	server := c.server(t)
	server.denied = "targetgroupbindings"
	if report := Examine(t.Context(), server.clients(t), Options{}); !report.Passes(Serious) || statusOf(report, "ip-target") != Passed {
		t.Errorf("got %+v", report)
	}
}

func TestExamineNodeKeepsTheFindingsAboutItsPods(t *testing.T) {
	c := healthyCluster()
	c.other.Labels = nil
	waiting(c.web[1], "ErrImagePull")
	c.web[1].Spec.TerminationGracePeriodSeconds = new(int64(600))
	c.agent.Status.Conditions = nil
	clients := c.server(t).clients(t)
	for node, want := range map[string]string{
		"a": "image-pull serious Deployment shop/web",
		"b": "long-grace warning Deployment shop/web",
		"c": "",
	} {
		if got := brief(ExamineNodes(t.Context(), clients, []string{node}, nil, Shared{}).Report); got != want {
			t.Errorf("node %s: got %q, want %q", node, got, want)
		}
	}
}

// faultyFleet has twelve nodes with no agent, of which eleven fail one check for two causes, and seven bare pods.
func faultyFleet(t *testing.T) Report {
	t.Helper()
	c := healthyCluster()
	c.report.Checks = []departure.Check{{Name: departure.CheckListen, Problem: "in use\x1b[2J\n"}}
	for i := range 12 {
		n := &corev1.Node{ObjectMeta: named("", fmt.Sprintf("ip-10-0-0-%02d.ec2.internal", i))}
		n.Labels["eks.amazonaws.com/nodegroup"] = []string{"general", "gpu"}[i/10]
		cause := fmt.Sprintf("AccessDenied: role/node/i-0%x is not authorized, request %d-af", 4000+i, i)
		if i >= 9 {
			cause = "the group has no hook drain"
		}
		if i > 0 {
			n.Annotations[departure.ReportAnnotation] = fmt.Sprintf(`{"version":1,"checks":[{"name":%q,"problem":%q}]}`, departure.CheckASG, cause)
		}
		c.more = append(c.more, n)
	}
	for _, p := range c.addWebPods(7) {
		p.OwnerReferences = nil
	}
	server := c.server(t)
	server.denied = "services"
	return Examine(t.Context(), server.clients(t), Options{})
}

func TestLines(t *testing.T) {
	got := strings.Join(faultyFleet(t).Lines(cli.Screen{Width: 80}, false), "\n") + "\n"
	want, err := os.ReadFile("testdata/report.txt")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("testdata/report.txt differs:\n%s\ngot:\n%s", diff, got)
	}
}

func TestEachObjectKeepsItsFindingForScriptsAndForGrep(t *testing.T) {
	report := faultyFleet(t)
	merged := 0
	for _, f := range report.Faults {
		merged += len(f.Objects)
	}
	if want := 12 + 11 + 1 + 7; len(report.Findings) != want || merged != want {
		t.Errorf("%d findings, and %d objects in the faults; want %d", len(report.Findings), merged, want)
	}
	lines := report.Lines(cli.Screen{}, true)
	for _, f := range report.Findings {
		want := cli.Escape(fmt.Sprintf("%s %s [%s]", f.Object, f.Problem, f.Check))
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasSuffix(line, want) }) {
			t.Errorf("--all has no line %q", want)
		}
	}
}

func TestUnreadyAgentsAreOneFaultWhateverTheirPodsAreCalled(t *testing.T) {
	c := healthyCluster()
	second := agentPod("agent-xzbcd")
	second.Spec.NodeName, second.Status.Conditions, c.agent.Status.Conditions = c.other.Name, nil, nil
	c.more = append(c.more, second)
	if faults := Examine(t.Context(), c.server(t).clients(t), Options{}).Faults; len(faults) != 1 || len(faults[0].Objects) != 2 {
		t.Errorf("got %+v", faults)
	}
}

func TestEveryCheckIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/doctor.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range checks() {
		if !strings.Contains(string(page), "| `"+c.name+"` |") {
			t.Errorf("docs/doctor.md has no row for %s", c.name)
		}
	}
}
