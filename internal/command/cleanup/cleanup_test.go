package cleanup

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func newCleaner(api kubefake.Client) *Cleaner {
	return &Cleaner{
		API: api, Namespace: "system", TaintKey: lifespan.DefaultTaintKey,
		Nodes: labels.Everything(), Agents: labels.SelectorFromSet(labels.Set{"app": "agent"}), Wait: time.Minute,
	}
}

func printed(t *testing.T, report Report) string {
	t.Helper()
	var text strings.Builder
	if err := report.Print(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestAStuckAgentAndADamagedAnnotationStillFreeTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubefake.New(
			&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "stuck", Labels: labels.Set{"app": "agent"}}},
			&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{lifespan.StateAnnotation: "{"}},
				Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: lifespan.DefaultTaintKey, Value: "3", Effect: corev1.TaintEffectNoSchedule}}},
			})
		start := time.Now()
		report := newCleaner(api).Run(t.Context())
		if text := printed(t, report); report.Failed() || time.Since(start) != time.Minute || strings.Count(text, "note:") != 2 {
			t.Errorf("after %v:\n%s", time.Since(start), text)
		}
		if n, err := api.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{}); err != nil || len(n.Spec.Taints)+len(n.Annotations) > 0 {
			t.Errorf("the Node is %v: %v", n, err)
		}
	})
}

func TestAMachineThatIsGoingStaysCordoned(t *testing.T) {
	for name, tc := range map[string]struct {
		plan                      departure.Plan
		within                    time.Duration
		stays, fails, staysBeyond bool
	}{
		"a spot termination":         {plan: departure.Plan{Action: departure.Retire}, within: time.Minute, stays: true},
		"a scheduled reboot":         {plan: departure.Plan{Action: departure.Drain}, within: time.Minute, stays: true, fails: true},
		"a scale-in, at any time":    {plan: departure.Plan{Action: departure.Retire, TargetState: "Terminated"}, stays: true, staysBeyond: true},
		"a drain with no deadline":   {plan: departure.Plan{Action: departure.Drain, Voluntary: true}},
		"a deadline that only marks": {plan: departure.Plan{Action: departure.Mark}, within: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			record := &departure.Record{Plan: tc.plan, Progress: departure.Progress{Leaving: time.Now()}}
			if tc.within > 0 {
				record.Deadline = time.Now().Add(tc.within)
			}
			n, life := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, lifespan.State{
				Version: lifespan.Version, Mode: lifespan.Enforce, Born: time.Now(), Ends: time.Now(), Policy: lifespan.DefaultPolicy(),
			}
			if err := errors.Join(node.Mark(n, departure.State{Record: record}), node.MarkLife(n, node.Life{State: life})); err != nil {
				t.Fatal(err)
			}
			api := kubefake.New(n)
			expect := func(stays, fails bool) {
				report := newCleaner(api).Run(t.Context())
				n, err := api.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{})
				if err != nil {
					t.Fatal(err)
				}
				_, life := n.Annotations[lifespan.StateAnnotation]
				text := printed(t, report)
				if life || n.Spec.Unschedulable != stays || (len(n.Spec.Taints) == 1) != stays || strings.Contains(text, "stays cordoned") != stays || report.Failed() != fails {
					t.Errorf("%s: want stays %t, fails %t; got %+v after:\n%s", name, stays, fails, n.Spec, text)
				}
			}
			expect(tc.stays, tc.fails)
			time.Sleep(time.Minute)
			expect(tc.staysBeyond, false)
		})
	}
}

func TestAFailedListIsNotACleanCluster(t *testing.T) {
	api := kubefake.New()
	api.PrependReactor("list", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("etcd is down")
	})
	if report := newCleaner(api).Run(t.Context()); !report.Failed() || printed(t, report) != "nodes: FAILED: etcd is down\n" {
		t.Errorf("got %+v", report)
	}
}

func TestRegionOf(t *testing.T) {
	for providerID, want := range map[string]string{
		"aws:///eu-west-1a/i-0abc": "eu-west-1", "aws:///us-gov-east-1b/i-0abc": "us-gov-east-1", "aws:///us-west-2-lax-1a/i-0abc": "us-west-2", "i-0abc": "",
	} {
		if got := regionOf(&corev1.Node{Spec: corev1.NodeSpec{ProviderID: providerID}}); got != want {
			t.Errorf("%s: got %q, want %q", providerID, got, want)
		}
	}
}
