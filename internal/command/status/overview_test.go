package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

const eksNames = "ip-10-128-104-%d.ap-southeast-2.compute.internal"

func healthyNode(t *testing.T, name string) *corev1.Node {
	t.Helper()
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, CreationTimestamp: metav1.NewTime(at(-day)),
			Labels:      map[string]string{"karpenter.sh/nodepool": "general", corev1.LabelInstanceTypeStable: "m7i-flex.12xlarge"},
			Annotations: map[string]string{departure.ReportAnnotation: encoded(t, departure.Report{Release: "v1.0.0"})},
		},
		Status: readyStatus(),
	}
}

func readyStatus() corev1.NodeStatus {
	return corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}
}

func departing(t *testing.T, plan departure.Plan, progress departure.Progress) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Annotations[departure.RecordAnnotation] = encoded(t, departure.Record{Plan: plan, Progress: progress})
	}
}

func lost(n *corev1.Node) {
	n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = corev1.ConditionUnknown, metav1.NewTime(at(-12*time.Minute))
}

func unreported(n *corev1.Node) { delete(n.Annotations, departure.ReportAnnotation) }

var (
	replacing = departure.Plan{Action: departure.Replace, Cause: departure.Expiry}
	retiring  = departure.Plan{Action: departure.Retire, Cause: departure.Spot, Deadline: at(95 * time.Second)}
	evicting  = departure.Progress{Leaving: at(0), Step: departure.StepEvict, PodsLeft: 3}
)

// largeFleet has 300 nodes, of which the last few by name are the ones that matter.
func largeFleet(t *testing.T, names string, each func(*corev1.Node)) Fleet {
	t.Helper()
	changes := []func(*corev1.Node){
		departing(t, replacing, departure.Progress{Waiting: departure.ForPause}),
		departing(t, replacing, departure.Progress{Leaving: at(0), Waiting: departure.ForWorkloads}),
		departing(t, retiring, evicting),
		departing(t, replacing, departure.Progress{Waiting: departure.Blocked, Blockers: []departure.Blocker{{Pod: "payments/ledger-0\x1b[2J"}, {Pod: "b"}}}),
		lost,
	}
	cluster := fake.NewClientset()
	for i := range 300 {
		n := healthyNode(t, fmt.Sprintf(names, 100+i))
		n.Annotations[lifespan.StateAnnotation] = encoded(t, lifespan.State{
			Version: lifespan.Version, Mode: lifespan.Prefer, Born: at(-time.Duration(i) * time.Hour), Ends: at(14*day - time.Duration(i)*time.Hour), Policy: lifespan.DefaultPolicy(),
		})
		if at := i - 300 + len(changes); at >= 0 {
			changes[at](n)
		} else if each != nil {
			each(n)
		}
		if err := cluster.Tracker().Add(n); err != nil {
			t.Fatal(err)
		}
	}
	fleet, err := read(t, cluster)
	if err != nil {
		t.Fatal(err)
	}
	return fleet
}

func TestOverview(t *testing.T) {
	fleet := largeFleet(t, eksNames, nil)
	fleet.Pauses = []Pause{{Namespace: "nodesteward", Reason: "incident 7", Since: at(-20 * time.Minute), Until: at(time.Hour)}}
	expectFile(t, "testdata/overview.txt", fleet.Lines(Query{}, cli.Screen{Width: 80, Height: 26}))
}

func TestEveryScreenIsKeptToAndNoNodeGoesUncounted(t *testing.T) {
	for _, names := range []string{eksNames, "gke-production-europe-general-purpose-pool-1a2b3c4d-x%d", strings.Repeat("x", 200) + "%d", "10.0.0.%d"} {
		fleet := largeFleet(t, names, nil)
		for _, screen := range []cli.Screen{{Width: 40, Height: 12}, {Width: 80, Height: 24}, {Width: 80}, {Width: 200, Height: 70}} {
			lines := fleet.Lines(Query{}, screen)
			text := strings.Join(lines, "\n")
			if screen.Height > 0 && len(lines) > screen.Height || slices.ContainsFunc(lines, func(line string) bool {
				return utf8.RuneCountInString(line) > screen.Width || cli.Escape(line) != line
			}) {
				t.Errorf("on %+v:\n%s", screen, text)
			}
			counted := strings.Count(text, "\n"+names[:3])
			_, note, _ := strings.Cut(text, "Not shown")
			for word := range strings.FieldsSeq(note) {
				var hidden int
				_, _ = fmt.Sscan(word, &hidden) // any other word counts as 0
				counted += hidden
			}
			if counted != 300 {
				t.Errorf("%d nodes are shown or counted on %+v:\n%s", counted, screen, text)
			}
		}
	}
}

func TestAFaultOfEveryAgentHidesNoNodeThatIsDownOrLeaving(t *testing.T) {
	text := strings.Join(largeFleet(t, eksNames, unreported).Lines(Query{}, cli.Screen{Width: 80, Height: 24}), "\n")
	for _, want := range []string{"297 need attention", "NotReady for 12m", "drain blocked", "in 95s"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestStates(t *testing.T) {
	all := func(changes ...func(*corev1.Node)) func(*corev1.Node) {
		return func(n *corev1.Node) {
			for _, change := range changes {
				change(n)
			}
		}
	}
	label := func(key, value string) func(*corev1.Node) { return func(n *corev1.Node) { n.Labels[key] = value } }
	cordoned := func(n *corev1.Node) { n.Spec.Unschedulable = true }
	requestGaveUp := func(ago time.Duration) func(*corev1.Node) {
		return func(n *corev1.Node) {
			last := departure.Summary{Request: "roll", Outcome: departure.GaveUp, Ended: at(-ago)}
			n.Annotations[departure.PastAnnotation] = encoded(t, departure.Past{Last: last})
		}
	}
	overdue := retiring
	overdue.Deadline = at(-time.Second)
	for name, c := range map[string]struct {
		change func(*corev1.Node)
		want   string
	}{
		"healthy":           {all(), "in-service"},
		"lost":              {lost, "attention: NotReady"},
		"no conditions":     {func(n *corev1.Node) { n.Status.Conditions = nil }, "attention: NotReady"},
		"cordoned":          {cordoned, "attention: cordoned"},
		"draining":          {all(cordoned, departing(t, retiring, evicting)), "leaving"},
		"lost in mid-drain": {all(lost, departing(t, retiring, evicting)), "attention: NotReady"},
		"overdue":           {departing(t, overdue, evicting), "attention: past its deadline"},
		"incomplete":        {departing(t, overdue, departure.Progress{Outcome: departure.Incomplete}), "attention: drain incomplete"},
		"paused":            {departing(t, replacing, departure.Progress{Waiting: departure.ForPause}), "waiting"},
		"a failed step": {departing(t, replacing, departure.Progress{
			Steps: map[departure.Step]departure.StepResult{departure.StepReplace: {State: departure.Failed}},
		}), "attention: step replace failed"},
		"a roll failed here": {requestGaveUp(8 * time.Hour), "attention: last drain gave up"},
		"and long ago":       {requestGaveUp(2 * day), "in-service"},
		"no agent":           {unreported, "attention: no report from an agent"},
		"just joined":        {all(unreported, func(n *corev1.Node) { n.CreationTimestamp.Time = at(-time.Minute) }), "in-service"},
		"Fargate":            {all(unreported, label("eks.amazonaws.com/compute-type", "fargate")), "in-service"},
		"Windows":            {all(unreported, label(corev1.LabelOSStable, "windows")), "in-service"},
	} {
		n := healthyNode(t, "a")
		c.change(n)
		if fleet, err := read(t, fake.NewClientset(n)); err != nil || fleet.Nodes[0].stateAndProblems() != c.want {
			t.Errorf("%s: got %+v, %v; want %q", name, fleet.Nodes, err, c.want)
		}
	}
}

func TestARebootIsNotShownAsADrainThatHasEnded(t *testing.T) {
	n := Node{Departure: &departure.Record{Progress: departure.Progress{
		Outcome: departure.Drained, Finished: at(0), Rebooting: "boot",
		Steps: map[departure.Step]departure.StepResult{departure.StepReboot: {State: departure.Done}},
	}}}
	for rebooted, want := range map[bool]string{false: "rebooting", true: "rebooted, waiting to be Ready"} {
		if n.Departure.Rebooted = rebooted; n.step(at(0)) != want {
			t.Errorf("got %q, want %q", n.step(at(0)), want)
		}
	}
}

func TestFindTakesANameWithoutItsDomain(t *testing.T) {
	cluster := fake.NewClientset()
	for _, name := range []string{"ip-1.ec2.internal", "ip-10.ec2.internal", "ip-2.ec2.internal", "ip-2.example.com"} {
		if err := cluster.Tracker().Add(healthyNode(t, name)); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{"ip-1": "ip-1.ec2.internal <nil>", "ip-2": "give the whole name", "ip": "found no node"} {
		source := sourceOf(cluster)
		source.Nodes = byName{source.Nodes}
		_, query, err := Find(t.Context(), source, Query{Name: name}, at(0))
		if got := fmt.Sprint(query.Name, " ", err); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

// byName applies the field selector, which client-go's fake ignores.
type byName struct{ kube.Nodes }

func (b byName) List(ctx context.Context, opts metav1.ListOptions) (*corev1.NodeList, error) {
	list, err := b.Nodes.List(ctx, opts)
	if name, ok := strings.CutPrefix(opts.FieldSelector, "metadata.name="); ok && err == nil {
		list.Items = slices.DeleteFunc(list.Items, func(n corev1.Node) bool { return n.Name != name })
	}
	return list, err
}
