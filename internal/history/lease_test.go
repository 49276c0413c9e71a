package history

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func at(seconds float64) time.Time {
	return time.Date(2031, 3, 4, 3, 0, 0, 0, time.UTC).Add(time.Duration(seconds * float64(time.Second)))
}

// sample sets every field of format 1.
func sample() Record {
	return Record{
		Node: "ip-10-0-1-7.ec2.internal",
		Instance: departure.Instance{
			ID: "i-0123456789abcdef0", Type: "m5.large", Region: "us-east-1", Zone: "us-east-1a", LifeCycle: "spot", Launched: at(-86400), Group: "workers",
		},
		Action: "retire", Cause: departure.Spot, Deadline: at(120),
		Notices: []Notice{{Source: departure.Spot, ID: "terminate", Kind: "terminate", Detail: "no capacity", Seen: at(0), At: at(120)}},
		Started: at(0), DrainStarted: at(0.25),
		Steps:   []Step{{departure.StepEvict, departure.StepResult{State: departure.Failed, At: at(115), Reason: "pods left: 1"}}},
		Outcome: departure.Incomplete, Reason: "pods left: 1", NodeDeleted: at(116), Finished: at(117), Ended: at(118), Next: departure.Rebalance, Updated: at(119),
		Counts: Counts{Pods: 2, Stopped: 2, GraceCut: 1, Overridden: 1, PromisesBroken: 1, Omitted: 1},
		Pods: []Pod{{
			Namespace: "shop", Name: "web-5d8f7c9b6-x2k4q", ID: "0123456789",
			Workload:   Workload{"apps/v1", "Deployment", "web", "7b1f6c1e-3f0a-4c59-9d55-0c8f1e2a4b6d"},
			Controller: "web-5d8f7c9b6", Selector: "pod-template-hash=5d8f7c9b6",
			Surged: at(1), SurgeFailed: "its replacement is starting", HeldBy: "the disruption budget web needs 1 healthy pods and has 1 currently",
			Signalled: at(40), How: Overridden, Cause: departure.Spot, GraceAsked: 600, GraceGiven: 60, PromisedUntil: at(7200),
			Gone: at(52.5), Replacement: Replacement{at(70), "web-5d8f7c9b6-m9zt7", "ip-10-0-2-9.ec2.internal"},
		}},
	}
}

func mustLease(t testing.TB, record Record) *coordinationv1.Lease {
	t.Helper()
	lease, err := record.Lease(DefaultTTL)
	if err != nil {
		t.Fatal(err)
	}
	lease.Namespace = "nodesteward"
	if errs := validation.ValidateObjectMeta(&lease.ObjectMeta, true, validation.NameIsDNSSubdomain, field.NewPath("metadata")); len(errs) > 0 {
		t.Fatal(errs)
	}
	return lease
}

func mustRead(t testing.TB, lease *coordinationv1.Lease) *Record {
	t.Helper()
	record, err := Read(lease)
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func frozenLease(t *testing.T, path string) *coordinationv1.Lease {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var frozen coordinationv1.Lease
	if err := json.Unmarshal(text, &frozen); err != nil {
		t.Fatal(err)
	}
	return &frozen
}

// The file is frozen. A new format gets a new one.
func TestFormat1OpensWhole(t *testing.T) {
	frozen := frozenLease(t, "testdata/format-1.json")
	if diff := cmp.Diff(sample(), *mustRead(t, frozen)); diff != "" {
		t.Errorf("the record (-want +got):\n%s", diff)
	}
	// A new agent goes on with the record under the same name, and others select it by its labels.
	if today := mustLease(t, sample()); today.Name != frozen.Name || !cmp.Equal(today.Labels, frozen.Labels) {
		t.Errorf("it is now stored as %s with %v", today.Name, today.Labels)
	}
}

func size(lease *coordinationv1.Lease) int {
	return len(lease.Annotations[summaryAnnotation]) + len(lease.Annotations[podsAnnotation])
}

// withPods gives a record pods whose names, IDs and times compress as badly as real ones.
func withPods(count, workloads int) Record {
	record := sample()
	record.Pods, record.Counts = nil, Counts{}
	var w Workload
	var hash string
	for i := range count {
		if i%(count/workloads) == 0 {
			w, hash = Workload{"apps/v1", "Deployment", "service-" + rand.String(6), uuid.NewUUID()}, rand.String(10)
		}
		name, signalled := w.Name+"-"+hash+"-", at(float64(rand.Intn(60_000))/1000)
		record.Pods = append(record.Pods, Pod{
			Namespace: "shop", Name: name + rand.String(5), ID: fmt.Sprintf("%010x", rand.Int63nRange(0, 1<<40)), Workload: w,
			Controller: w.Name + "-" + hash, Selector: "pod-template-hash=" + hash,
			Surged: stamp(at(float64(rand.Intn(3000)) / 1000)), Signalled: stamp(signalled), How: Evicted, Cause: departure.Spot, GraceAsked: 30, GraceGiven: 30,
			Gone:        stamp(signalled.Add(time.Duration(rand.Intn(30_000)) * time.Millisecond)),
			Replacement: Replacement{stamp(signalled.Add(-7 * time.Millisecond)), name + rand.String(5), fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", rand.Intn(4), rand.Intn(256))},
		})
	}
	return record
}

func TestAFullNodeFitsInOneRecord(t *testing.T) {
	for _, node := range [][2]int{{30, 15}, {110, 110}, {250, 25}} {
		lease := mustLease(t, withPods(node[0], node[1]))
		t.Logf("%d pods of %d workloads take %d bytes", node[0], node[1], size(lease))
		if record := mustRead(t, lease); len(record.Pods) != node[0] || record.Counts.Omitted != 0 {
			t.Errorf("of %d pods, %d are named and %d omitted", node[0], len(record.Pods), record.Counts.Omitted)
		}
	}
}

func TestALargeRecordKeepsTheHurtPodsAndEveryWorkload(t *testing.T) {
	record := withPods(1100, 55)
	hurt := &record.Pods[1099]
	hurt.GraceGiven = 5
	lease := mustLease(t, record)
	got := mustRead(t, lease)
	t.Logf("%d pods are named in %d bytes", len(got.Pods), size(lease))
	if size(lease) > MaxSize || got.Counts.Omitted == 0 || len(got.Pods)+got.Counts.Omitted != 1100 {
		t.Errorf("%d bytes name %d pods, with %+v", size(lease), len(got.Pods), got.Counts)
	}
	if !slices.ContainsFunc(got.Pods, func(p Pod) bool { return p.Name == hurt.Name }) || len(affectedBy(got)) != 55 {
		t.Errorf("the hurt pod or a workload is missing: there are %d workloads", len(affectedBy(got)))
	}
}

func TestLongNamesAndTextsStillMakeAValidLease(t *testing.T) {
	record, long := sample(), strings.Repeat("<\x00é", 5000)
	record.Node, record.Reason = strings.Repeat("a", 191)+"."+strings.Repeat("b", 61), long
	record.Notices = slices.Repeat([]Notice{{ID: long, Kind: long, Detail: long}}, maxNotices)
	record.Steps = slices.Repeat([]Step{{departure.StepEvict, departure.StepResult{Reason: long}}}, maxSteps)
	lease := mustLease(t, record)
	if got := mustRead(t, lease); len(lease.Annotations[summaryAnnotation]) > maxSummary || got.Node != record.Node || !strings.HasSuffix(got.Reason, "…") {
		t.Errorf("%d bytes hold %+v", size(lease), got)
	}
	if record.Notices[0].Detail != long {
		t.Error("the caller's record was shortened")
	}
}

func TestUnreadableLeasesSayWhy(t *testing.T) {
	packed := func(text string) string {
		var zipped bytes.Buffer
		zipper := gzip.NewWriter(&zipped)
		_, _ = zipper.Write([]byte(text))
		zipper.Close()
		return base64.StdEncoding.EncodeToString(zipped.Bytes())
	}
	for want, change := range map[string][2]string{
		"holds no record":     {summaryAnnotation, ""},
		"unexpected end":      {summaryAnnotation, `{"version":1`},
		"no format version":   {summaryAnnotation, `{}`},
		"format version is 2": {summaryAnnotation, `{"version":2,"node":{}}`},
		"its pods: illegal":   {podsAnnotation, "not base64!"},
		"over 4 MiB":          {podsAnnotation, packed(strings.Repeat(" ", 2*maxUnpacked))},
		"not a list":          {podsAnnotation, packed(`[{"name":"web-0"},`)},
	} {
		lease := mustLease(t, sample())
		lease.Annotations[change[0]] = change[1]
		if _, err := Read(lease); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), lease.Name) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// The file is frozen.
func TestAnotherToolsDrainOpensWhole(t *testing.T) {
	want := Record{Node: "ip-10-0-1-7.ec2.internal", Updated: at(46), Counts: Counts{Pods: 1}}
	want.follow(asDeparture(departure.OtherDrain{Tool: "cordon", By: "maria", Started: at(0), Emptied: at(45)}))
	want.Pods = []Pod{{Namespace: "shop", Name: "web-5d8f7c9b6-x2k4q", ID: "0123456789", AskedBy: "maria"}}
	got := mustRead(t, frozenLease(t, "testdata/format-1-other-drain.json"))
	if diff := cmp.Diff(want, *got); diff != "" || got.DrainedBy() != "maria" {
		t.Errorf("it was drained by %q, and the record differs (-want +got):\n%s", got.DrainedBy(), diff)
	}
}

// The file is frozen.
func TestARecordWithDamageOpensWhole(t *testing.T) {
	want := Record{
		Node: "ip-10-0-1-7.ec2.internal", Action: "replace", Cause: departure.Requested, AskedBy: "maria", Roll: "ami-7",
		Started: at(0), Updated: at(46), Harm: Harm{Dark: 1, Short: 2, JobsFailed: 3, Lost: 4, Killed: 5},
		Pods: []Pod{{
			Namespace: "shop", Name: "report-x2k4q", ID: "0123456789", GraceAsked: 30,
			Unready: true, Replicas: 2, ExitCode: 137, JobFailure: "BackoffLimitExceeded",
		}},
	}
	if diff := cmp.Diff(want, *mustRead(t, frozenLease(t, "testdata/format-1-damage.json"))); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// The file is frozen.
func TestARecordWithASparePodOpensWhole(t *testing.T) {
	want := []Pod{{Namespace: "shop", Name: "web-x2k4q", ID: "0123456789", GraceAsked: 30, Spare: true}}
	if diff := cmp.Diff(want, mustRead(t, frozenLease(t, "testdata/format-1-spare.json")).Pods); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func BenchmarkReadOneWorkloadsPods(b *testing.B) {
	record := withPods(30, 15)
	lease := mustLease(b, record)
	for b.Loop() {
		if pods, err := ReadPods(lease, record.Pods[9].Controller); len(pods) != 2 {
			b.Fatalf("%d pods (%v)", len(pods), err)
		}
	}
}
