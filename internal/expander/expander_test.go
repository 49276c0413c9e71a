package expander

import (
	"cmp"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

const groupLabel = "eks.amazonaws.com/nodegroup"

// nodeOf reads "TYPE ZONE spot|on-demand [GROUP]".
func nodeOf(text string) *corev1.Node {
	words := append(strings.Fields(text), "")
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
			corev1.LabelInstanceTypeStable: words[0], corev1.LabelTopologyZone: words[1],
			"eks.amazonaws.com/capacityType": strings.ToUpper(words[2]), groupLabel: words[3],
		}},
		Status: corev1.NodeStatus{Capacity: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}},
	}
}

func withCPUs(cpus string, n *corev1.Node) *corev1.Node {
	n.Status.Capacity[corev1.ResourceCPU] = resource.MustParse(cpus)
	return n
}

func request() Request {
	return Request{Groups: []string{"arm-a", "arm-b", "arm-steady", "x86-a"}, Templates: map[string]*corev1.Node{
		"arm-a": nodeOf("arm a spot cheap"), "arm-b": nodeOf("arm b spot"),
		"arm-steady": nodeOf("arm a on-demand steady"), "x86-a": nodeOf("x86 a spot"),
	}}
}

type rig struct {
	*testing.T
	*Expander
	api kubefake.Client
}

func newRig(t *testing.T, shares string, nodes ...*corev1.Node) rig {
	api := kubefake.New()
	for i, n := range nodes {
		n.Name = strconv.Itoa(i)
		if err := api.Tracker().Add(n); err != nil {
			t.Fatal(err)
		}
	}
	e := New(Config{AvoidFor: 30 * time.Minute, SharesFile: "unread"}, api.Leases("system"), api.Nodes(), slog.New(slog.DiscardHandler))
	e.shares.Store(mustParse(t, shares))
	return rig{t, e, api}
}

func (r rig) start() rig {
	go r.Expander.Run(r.Context())
	synctest.Wait()
	return r
}

func (r rig) record(source departure.Source, instanceType, zone string) string {
	record := history.Record{
		Node: instanceType + zone, Started: time.Now(), Updated: time.Now(),
		Instance: departure.Instance{Type: instanceType, Zone: zone}, Notices: []history.Notice{{Source: source, Seen: time.Now()}},
	}
	lease, err := record.Lease(history.DefaultTTL)
	if err == nil {
		_, err = r.api.Leases("system").Create(r.Context(), lease, metav1.CreateOptions{})
	}
	if err != nil {
		r.Fatal(err)
	}
	return lease.Name
}

func (r rig) expect(reason Reason, groups string) {
	r.Helper()
	synctest.Wait()
	if choice := r.Choose(request()); choice.Reason != reason || strings.Join(choice.Groups, " ") != groups {
		r.Errorf("got %+v, want %s: %s", choice, reason, groups)
	}
}

const all = "arm-a arm-b arm-steady x86-a"

func TestANoticeDropsTheSpotGroupsOfItsPoolForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "")
		r.record(departure.Spot, "arm", "a")
		r.expect(HistoryUnreadable, all)
		r.start().expect(Avoided, "arm-b arm-steady x86-a")

		time.Sleep(20 * time.Minute)
		r.record(departure.Maintenance, "x86", "a")
		later := r.record(departure.Rebalance, "ARM", "b")
		r.expect(Avoided, "arm-steady x86-a")
		time.Sleep(10 * time.Minute)
		r.expect(Avoided, "arm-a arm-steady x86-a")
		if err := r.api.Leases("system").Delete(t.Context(), later, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		r.expect(Passed, all)
	})
}

func TestTheAnswerIsNeverEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "instanceTypes: {x86: 100%}")
		r.record(departure.Spot, "arm", "a")
		r.record(departure.Spot, "x86", "a")
		r.start()
		for groups, want := range map[string]string{"arm-a": "arm-a", "arm-a x86-a": "x86-a"} {
			choice := r.Choose(Request{Groups: strings.Fields(groups), Templates: request().Templates})
			if choice.Reason != AllAvoided || strings.Join(choice.Groups, " ") != want {
				t.Errorf("of %s: got %+v, want %s", groups, choice, want)
			}
		}
	})
}

func TestTheAgentsReportStandsInForLabels(t *testing.T) {
	instance := departure.Instance{Type: "arm", Zone: "a", LifeCycle: "spot", Group: "ASG"}
	report, err := departure.Encode(&departure.Report{Instance: instance})
	got := machineOf(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{departure.ReportAnnotation: report}}}, "")
	if want := (machine{pool: pool{"arm", "a"}, spot: true, cloudGroup: "asg"}); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTheOptionFurthestBelowItsShareWins(t *testing.T) {
	type nodes = []*corev1.Node
	leaving := nodeOf("x86 a spot")
	leaving.Spec.Taints = []corev1.Taint{{Key: departure.DrainingTaint}}
	const arms, halves = "arm-a arm-b arm-steady", "instanceTypes: {arm: 50%, x86: 50%}"
	for name, tc := range map[string]struct {
		shares  string
		nodes   nodes
		noticed string
		want    string
	}{
		"an empty cluster": {shares: "instanceTypes: {arm: 40%, x86: 60%}", want: "x86-a"},
		"CPUs count, and not nodes": {
			shares: halves, nodes: nodes{nodeOf("arm a spot"), nodeOf("arm b spot"), withCPUs("16", nodeOf("x86 a spot"))}, want: arms,
		},
		"a tie passes on": {shares: halves, nodes: nodes{nodeOf("arm a spot"), nodeOf("x86 a spot")}, want: all},
		"a leaving node":  {shares: halves, nodes: nodes{nodeOf("arm a spot"), leaving}, want: "x86-a"},
		"the rest has what is left": {
			shares: "instanceTypes: {arm: 30%}", nodes: nodes{nodeOf("arm a spot"), nodeOf("other a spot")}, want: "x86-a",
		},
		"the rest is over its share": {
			shares: "instanceTypes: {arm: 60%}", nodes: nodes{nodeOf("arm a spot"), nodeOf("other a spot")}, want: arms,
		},
		"a notice comes first": {shares: "instanceTypes: {x86: 100%}", noticed: "x86", want: arms},
		"groups by label": {
			shares: "groups: {cheap: 60%, steady: 40%}", nodes: nodes{nodeOf("arm a spot cheap")}, want: "arm-steady",
		},
		"an ID counts labelled nodes": {
			shares: "groups: {arm-a: 60%, x86-a: 40%}", nodes: nodes{nodeOf("arm a spot cheap")}, want: "x86-a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, tc.shares, tc.nodes...)
				r.record(departure.Spot, cmp.Or(tc.noticed, "other"), "a")
				r.start().expect(BelowShare, tc.want)
			})
		})
	}
}

func TestAGroupThatIsNoOptionKeepsItsOwnShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "groups: {arm-a: 50%, arm-steady: 10%}", nodeOf("arm a spot cheap")).start()
		// The rest has no CPUs yet, so x86-a is 40 points below its share.
		offered := request()
		offered.Groups = []string{"arm-steady", "x86-a"}
		if choice := r.Choose(offered); strings.Join(choice.Groups, " ") != "x86-a" {
			t.Errorf("with arm-a not offered: %+v", choice)
		}
		r.record(departure.Spot, "arm", "a")
		r.expect(BelowShare, "arm-b x86-a")
	})
}

func TestAnAbsentSharesFileIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	e := New(Config{SharesFile: t.TempDir() + "/shares.yaml"}, nil, nil, slog.New(slog.NewTextHandler(&log, nil)))
	if err := errors.Join(e.ReloadShares(), e.ReloadShares()); err != nil || strings.Count(log.String(), "no shares") != 1 {
		t.Errorf("the error is %v, and the log is %q", err, log.String())
	}
}

// breakable returns a switch that ends the watch of a resource, and fails its lists.
func (r rig) breakable(resource string) (set func(broken bool)) {
	var broken atomic.Bool
	var current atomic.Pointer[watch.FakeWatcher]
	r.api.PrependReactor("list", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		return broken.Load(), nil, errors.New("etcd is down")
	})
	r.api.PrependWatchReactor(resource, func(clienttesting.Action) (bool, watch.Interface, error) {
		current.Store(watch.NewFake())
		return true, current.Load(), nil
	})
	return func(on bool) {
		if broken.Store(on); on {
			current.Load().Stop()
		}
		time.Sleep(time.Minute)
	}
}

func TestWhatCannotBeReadIsLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "instanceTypes: {arm: 100%}")
		breakLeases, breakNodes := r.breakable("leases"), r.breakable("nodes")
		r.record(departure.Spot, "arm", "a")
		r.start().expect(BelowShare, "arm-b arm-steady")
		breakNodes(true)
		r.expect(Avoided, "arm-b arm-steady x86-a")
		breakLeases(true)
		r.expect(HistoryUnreadable, all)
		r.record(departure.Spot, "arm", "b")
		breakLeases(false)
		breakNodes(false)
		r.expect(BelowShare, "arm-steady")
	})
}
