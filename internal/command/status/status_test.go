package status

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

const day = 24 * time.Hour

func at(offset time.Duration) time.Time {
	return time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC).Add(offset)
}

func encoded[T any](t *testing.T, doc T) string {
	t.Helper()
	text, err := json.Marshal(doc)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func sampleCluster(t *testing.T) *fake.Clientset {
	t.Helper()
	node := func(name, purchase string, age time.Duration, key, value string) *corev1.Node {
		n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(at(-age + time.Minute))}}
		n.Status, n.Labels = readyStatus(), map[string]string{"karpenter.sh/nodepool": purchase}
		n.Annotations = map[string]string{
			departure.ReportAnnotation: encoded(t, departure.Report{
				Release:  "v1.0.0",
				Instance: departure.Instance{ID: "i-0" + name, Type: "m6i.large", LifeCycle: purchase, Zone: "us-east-1a"},
				Checks:   []departure.Check{{Name: "api", OK: true}, {Name: "systemd", OK: name != "b", Problem: "no such unit\x1b[2J"}},
			}),
			lifespan.StateAnnotation: encoded(t, lifespan.State{
				Version: lifespan.Version, Mode: lifespan.Prefer, Born: at(-age), Ends: at(14*day - age), Policy: lifespan.DefaultPolicy(),
			}),
			key: value,
		}
		return n
	}
	spot := departure.Plan{Action: departure.Retire, Cause: departure.Spot, Deadline: at(95 * time.Second)}
	historyLease := func(name, uid string, ago time.Duration) *coordinationv1.Lease {
		return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
			Namespace: "system", Name: departure.DepartedLeasePrefix + name, CreationTimestamp: metav1.NewTime(at(-ago)),
			Labels: map[string]string{departure.KeepUntilLabel: strconv.FormatInt(at(day-ago).Unix(), 10)},
			Annotations: map[string]string{
				departure.NodeAnnotation:   name,
				departure.RecordAnnotation: encoded(t, departure.Record{Plan: spot, NodeUID: uid, Progress: departure.Progress{Outcome: departure.Drained, Evicted: 9}}),
			},
		}}
	}
	return fake.NewClientset(
		node("a", "on-demand", 2*day, lifespan.ProtectedUntilAnnotation, at(5*day).Format(time.RFC3339)),
		node("b", "spot", 9*day, departure.RecordAnnotation, encoded(t, departure.Record{
			Plan:    spot,
			Notices: []departure.Notice{{Source: departure.Spot, Kind: "terminate", Seen: at(-25 * time.Second)}},
			Progress: departure.Progress{
				Leaving: at(0), Surges: []departure.Blocker{{Pod: "shop/report-x", Reason: "it waits for its Job to finish"}},
				Step: departure.StepEvict, Steps: map[departure.Step]departure.StepResult{departure.StepMark: {State: departure.Done}},
				PodsLeft: 3, Evicted: 6, Blockers: []departure.Blocker{{Pod: "shop/web-1", Reason: "budget\tweb"}},
			},
		})),
		node("c", "on-demand", 15*day, departure.RecordAnnotation, encoded(t, departure.Record{
			Plan: departure.Plan{Action: departure.Replace, Cause: departure.Expiry}, Progress: departure.Progress{Waiting: departure.ForSlot},
		})),
		node("d", "on-demand", 16*day, departure.PastAnnotation, encoded(t, departure.Past{RetryAt: at(20 * time.Minute)})),
		node("e", "on-demand", time.Hour, departure.RecordAnnotation, "{"),
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: "f", CreationTimestamp: metav1.NewTime(at(-time.Minute)), Labels: map[string]string{corev1.LabelInstanceTypeStable: "c7g.large"},
		}},
		historyLease("gone", "gone", 3*time.Hour), historyLease("forgotten", "forgotten", 25*time.Hour),
		historyLease("a", "a", time.Hour), historyLease("f", "an earlier f", 5*time.Hour),
		&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "slot-0"}},
	)
}

func read(t *testing.T, cluster *fake.Clientset) (Fleet, error) {
	t.Helper()
	return Read(t.Context(), sourceOf(cluster), Query{}, at(0))
}

func TestTableAndDetail(t *testing.T) {
	fleet, err := read(t, sampleCluster(t))
	if err != nil {
		t.Fatal(err)
	}
	expectFile(t, "testdata/status.txt", paragraphs(fleet.Lines(Query{}, cli.Screen{}), fleet.Nodes[1].detail(cli.Screen{Width: 60}, fleet.Time)))
}

func expectFile(t *testing.T, path string, lines []string) {
	t.Helper()
	got := strings.Join(lines, "\n") + "\n"
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs:\n%s\ngot:\n%s", path, diff, got)
	}
}

func TestNodesKeepTheirOrderForScripts(t *testing.T) {
	fleet, err := read(t, sampleCluster(t))
	var names []string
	for _, n := range fleet.Nodes {
		names = append(names, n.Name)
	}
	if got, want := strings.Join(names, " "), "a b c d e f gone f"; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestASelectorLeavesOutDeletedNodes(t *testing.T) {
	cluster := sampleCluster(t)
	fleet, err := Read(t.Context(), sourceOf(cluster), Query{Selector: "karpenter.sh/nodepool=spot"}, at(0))
	if err != nil || len(fleet.Nodes) != 1 || fleet.Nodes[0].Name != "b" {
		t.Errorf("got %+v, %v", fleet.Nodes, err)
	}
}

func TestAFailedListIsNeverAnEmptyOne(t *testing.T) {
	deny := func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("forbidden") }
	cluster := sampleCluster(t)

	cluster.PrependReactor("list", "leases", deny)
	if fleet, err := read(t, cluster); err != nil || len(fleet.Nodes) != 6 || !strings.Contains(fleet.Incomplete, "forbidden") || !strings.Contains(fleet.PauseUnknown, "forbidden") {
		t.Errorf("without Leases: %d nodes, incomplete %q, error %v", len(fleet.Nodes), fleet.Incomplete, err)
	}
	cluster.PrependReactor("list", "nodes", deny)
	if _, err := read(t, cluster); err == nil {
		t.Error("no error without Nodes")
	}
}

// sourceOf has no pods to go by.
func sourceOf(cluster *fake.Clientset) Source {
	return Source{cluster.CoreV1().Nodes(), cluster.CoordinationV1().Leases(""), func(context.Context) (*OwnPods, error) { return nil, nil }}
}
