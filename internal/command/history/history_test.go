package history

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

var now = at(6 * 3600)

func at(seconds int) time.Time { return time.Date(2031, 3, 4, 3, 0, seconds, 0, time.UTC) }

func spot() history.Record {
	return history.Record{
		Node: "ip-10-0-1-7", Instance: departure.Instance{ID: "i-0abc", Type: "m5.large", LifeCycle: "spot", Zone: "us-east-1a", Group: "workers"},
		Action: "retire", Cause: departure.Spot, Deadline: at(120), Started: at(0), DrainStarted: at(0), Updated: at(75),
		Notices: []history.Notice{{Source: departure.Spot, Kind: "terminate", Seen: at(0), At: at(120)}},
		Counts:  history.Counts{Stopped: 2, GraceCut: 1, Overridden: 1},
		Pods: []history.Pod{{
			Namespace: "shop", Name: "web-5d8-x2k", Workload: history.Workload{Kind: "Deployment", Name: "web"}, Selector: "hash=5d8",
			HeldBy:    "the disruption budget web needs 1 healthy pods and has 1 currently",
			Signalled: at(40), How: history.Overridden, GraceAsked: 600, GraceGiven: 60, Gone: at(52),
			Replacement: history.Replacement{Ready: at(70), Name: "web-5d8-m9z", Node: "ip-10-0-2-9"},
		}, {
			Namespace: "batch", Name: "report-32171220-q7w", Workload: history.Workload{Kind: "Job", Name: "report-32171220"}, Selector: "uid=1",
			Signalled: at(1), How: history.Evicted, GraceAsked: 30, GraceGiven: 30,
		}},
	}
}

func stored(t *testing.T, record history.Record) *coordinationv1.Lease {
	t.Helper()
	lease, err := record.Lease(history.DefaultTTL)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

func ask(t *testing.T, query Query, leases ...runtime.Object) (*Result, string) {
	t.Helper()
	api := kubefake.New(leases...)
	result, err := Read(t.Context(), api.Leases(""), api.Nodes(), query, now)
	var text strings.Builder
	if err != nil || result.Print(&text) != nil {
		t.Fatal(err)
	}
	return result, text.String()
}

func name(t *testing.T, text string) cli.Name {
	t.Helper()
	n, err := cli.ParseName(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func expect(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("want %q in:\n%s", word, text)
		}
	}
}

func TestTheManualsTimelineIsWhatTheCommandPrints(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/history.md")
	if err != nil {
		t.Fatal(err)
	}
	_, want, _ := strings.Cut(string(manual), "$ nodesteward history --pod shop/web-5d8-x2k\n")
	want, _, _ = strings.Cut(want, "```")
	if _, got := ask(t, Query{Pod: name(t, "shop/web-5d8-x2k")}, stored(t, spot())); got != want {
		t.Errorf("(-manual +printed):\n%s", cmp.Diff(want, got))
	}
}

func TestAPodsAnswerBeginsWithWhatItsWorkloadSuffered(t *testing.T) {
	record := spot()
	record.Pods[0].Replicas, record.Pods[1].JobFailure = 2, "BackoffLimitExceeded"
	record.Pods = append(record.Pods, record.Pods[0])
	record.Pods[2].Name, record.Pods[2].Replacement.Name = "web-5d8-bbb", "web-5d8-ccc"
	_, text := ask(t, Query{Pod: name(t, "web-5d8-x2k")}, stored(t, record))
	if !strings.HasPrefix(text, "DAMAGE: Deployment shop/web had no ready pod for 30s.\n\nPod shop/web-5d8-x2k") {
		t.Error(text)
	}
}

func TestNamesAsPeopleTypeThem(t *testing.T) {
	lease := stored(t, spot())
	for text, found := range map[string]bool{
		"web-5d8-x2k": true, "Shop/WEB-5d8-x2k": true, "pod/web-5d8-x2k": true, "shop/pods/web-5d8-x2k": true,
		"web-5d8-m9z": false, "batch/web-5d8-x2k": false, "web-5d8": false,
	} {
		if result, out := ask(t, Query{Pod: name(t, text)}, lease); (len(result.Departures) == 1) != found {
			t.Errorf("--pod %s gives:\n%s", text, out)
		}
	}
	for text, found := range map[string]bool{
		"web": true, "shop/web": true, "deploy/web": true, "deployment.apps/web": true, "report": true, "batch/cronjob/report": true, "job/report-32171220": true,
		"sts/web": false, "batch/web": false, "we": false,
	} {
		if result, out := ask(t, Query{Workload: name(t, text)}, lease); (len(result.Departures) == 1 && len(result.Departures[0].Pods) == 1) != found {
			t.Errorf("--workload %s gives:\n%s", text, out)
		}
	}
}

func TestSince(t *testing.T) {
	for _, text := range []string{"6h", "6 Hours ago", "0.25d", "2031-03-04 03:00", "2031-03-04 03:00:00 UTC", "2031-03-04T03:00:00Z", "2031-03-04t04:00+01:00"} {
		if got, err := ParseSince(text, now); err != nil || !got.Equal(at(0)) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"6", "-1h", "03:00", "03/04/2031", "2031-03-04 10:00", "2031-03-04 03:00 CET"} {
		if got, err := ParseSince(text, now); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
	// A drain that began before that time and went on after it counts.
	if result, _ := ask(t, Query{Since: at(60)}, stored(t, spot())); len(result.Departures) != 1 {
		t.Error("the drain is missing")
	}
	_, text := ask(t, Query{Since: at(76)}, stored(t, spot()))
	expect(t, text, "No departure is recorded since 2031-03-04 03:01:16 UTC.", "goes back to 2031-03-04 03:00:00 UTC (6h ago)")
}

func TestAReplacementThatWasNotSeenIsSaidSo(t *testing.T) {
	_, text := ask(t, Query{Pod: name(t, "report-32171220-q7w")}, stored(t, spot()))
	expect(t, text, "was not seen gone", "No replacement was seen ready before the node went.")
}

func TestTotalsCountANoticeOnce(t *testing.T) {
	drain, marked, expired := spot(), spot(), spot()
	rebalance := history.Notice{Source: departure.Rebalance, Seen: at(-60)}
	drain.Notices = append(drain.Notices, rebalance)
	marked = history.Record{Node: marked.Node, Instance: marked.Instance, Action: "mark", Cause: departure.Rebalance, Started: at(-60), Updated: at(0), Notices: []history.Notice{rebalance}}
	expired.Node, expired.Updated = "expired", now.Add(-history.DefaultTTL-time.Second)
	result, _ := ask(t, Query{}, stored(t, drain), stored(t, marked), stored(t, expired))
	want := Totals{
		ByCause:    []CauseTotal{{Cause: "rebalance", Departures: 1}, {Cause: "spot", Departures: 1, Drains: 1, Stopped: 2, GraceCut: 1, Overridden: 1}},
		ByInstance: []InstanceTotal{{Type: "m5.large", Zone: "us-east-1a", Departures: 2, Spot: 1, Rebalance: 1}},
	}
	if diff := cmp.Diff(want, result.Totals); diff != "" {
		t.Error(diff)
	}
}

// v0.1.0 copied these annotations of the Node to the Lease.
func TestALeaseOfTheLastReleaseOpens(t *testing.T) {
	text, err := os.ReadFile("../../../test/integration/testdata/b41775e/spot-stopping-kubelet.json")
	var node struct{ Annotations map[string]string }
	if err := errors.Join(err, json.Unmarshal(text, &node)); err != nil {
		t.Fatal(err)
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "departed-old", Labels: map[string]string{departure.KeepUntilLabel: "9999999999"}, Annotations: node.Annotations,
	}}
	result, out := ask(t, Query{Node: "old"}, lease)
	expect(t, out, "Node old began to drain at 2026-12-25 16:07:37 UTC because of a spot interruption", "m7i.4xlarge, spot, eu-west-1a, group workers", "Step evict done", "names none of its")

	// Today's agent writes both kinds of Lease.
	same := *result.Departures[0].Record
	same.Updated = now
	if result, out := ask(t, Query{}, lease, stored(t, same)); len(result.Departures) != 1 {
		t.Error(out)
	}
}

func TestADamagedRecordHidesNoOtherAndTextStaysText(t *testing.T) {
	odd := spot()
	odd.Reason, odd.Pods[0].HeldBy, odd.Instance.Type = "\x1b[2J", "one\ntwo", "a\tb"
	damaged := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "damaged", Labels: map[string]string{history.Label: "drain"}}}
	result, text := ask(t, Query{Pod: name(t, "web-5d8-x2k")}, damaged, stored(t, odd))
	expect(t, text, `\x1b[2J`, `one\ntwo`, `a\tb`)
	expect(t, strings.Join(result.Unreadable, ""), "damaged")
}

func TestAFailedListIsNotAnEmptyHistory(t *testing.T) {
	api := kubefake.New()
	api.PrependReactor("list", "leases", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("down") })
	if result, err := Read(t.Context(), api.Leases(""), api.Nodes(), Query{}, now); err == nil {
		t.Errorf("got %+v", result)
	}
}

func TestUnreadableRecordsAreNotAnEmptyHistory(t *testing.T) {
	newer := stored(t, spot())
	newer.Annotations["nodesteward.dev/history-summary"] = `{"version":2}`
	_, text := ask(t, Query{Pod: name(t, "web-5d8-x2k")}, newer)
	if expect(t, text, "1 record that cannot be read"); strings.Contains(text, "is empty") {
		t.Error(text)
	}
}

func TestAPodDidNotStayJustBecauseItsMachineCameBack(t *testing.T) {
	record := spot()
	record.Ended, record.Updated = at(3600), at(3600)
	record.Pods = []history.Pod{{Namespace: "shop", Name: "db-0"}}
	for _, query := range []Query{{Pod: name(t, "db-0")}, {Node: record.Node}} {
		_, text := ask(t, query, stored(t, record))
		expect(t, text, "never finished", "unknown (record unfinished)")
		if strings.Contains(text, "was not stopped") || strings.Contains(text, "stayed") || strings.Contains(text, "Last write") {
			t.Error(text)
		}
	}
}
