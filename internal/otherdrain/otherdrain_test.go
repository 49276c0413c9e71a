package otherdrain

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const longest = 10 * time.Minute

var t0 = time.Date(2031, 3, 4, 3, 0, 0, 0, time.UTC)

func noSchedule(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

func tainted(keys ...string) *corev1.Node {
	n := &corev1.Node{}
	for _, key := range keys {
		n.Spec.Taints = append(n.Spec.Taints, noSchedule(key))
		n.Spec.Unschedulable = n.Spec.Unschedulable || key == corev1.TaintNodeUnschedulable
	}
	return n
}

func stamped(t *testing.T, stamp Stamp) *corev1.Pod {
	text, err := json.Marshal(stamp)
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{departure.StampAnnotation: string(text)}}}
}

// The file sets every field of format version 1. It is never edited.
func TestStoredStampOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/stamp.json")
	if err != nil {
		t.Fatal(err)
	}
	stamp := ReadStamp(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{departure.StampAnnotation: string(stored)}}})
	if again, err := json.Marshal(stamp); string(again) != strings.TrimSpace(string(stored)) {
		t.Errorf("it is written back as %s (%v)", again, err)
	}
}

func TestWhenAPodGetsANewStamp(t *testing.T) {
	cordon := noSchedule(corev1.TaintNodeUnschedulable)
	earlier, later := cordon, tainted(cordon.Key)
	earlier.TimeAdded, later.Spec.Taints[0].TimeAdded = &metav1.Time{Time: t0.Add(-time.Hour)}, &metav1.Time{Time: t0}
	tolerant := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}}}
	for name, c := range map[string]struct {
		node       *corev1.Node
		pod        *corev1.Pod
		has, isNew bool
	}{
		"a node that takes pods":     {tainted(), &corev1.Pod{}, false, false},
		"a taint that it tolerates":  {tainted("gpu"), tolerant, false, false},
		"one that it does not":       {tainted("gpu"), &corev1.Pod{}, true, true},
		"a cordon before its taint":  {&corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}, &corev1.Pod{}, true, true},
		"a second try":               {tainted(cordon.Key), stamped(t, Stamp{At: t0.Add(-longest), Taint: cordon}), true, false},
		"a drain that was abandoned": {tainted(cordon.Key), stamped(t, Stamp{At: t0.Add(-time.Hour), Taint: cordon}), true, true},
		"but only once":              {tainted(cordon.Key), stamped(t, Stamp{At: t0.Add(-time.Hour), Taint: cordon, Renewed: true}), true, false},
		"a later cordon":             {later, stamped(t, Stamp{At: t0.Add(-time.Minute), Taint: earlier}), true, true},
		"a tool after an old taint":  {tainted("gpu", karpenterTaint), stamped(t, Stamp{At: t0, Taint: noSchedule("gpu")}), true, true},
		"a forged time":              {tainted(cordon.Key), stamped(t, Stamp{At: t0.Add(time.Hour), Taint: cordon}), true, true},
	} {
		if stamp, isNew := StampFor(c.node, c.pod, longest, t0); (stamp != nil) != c.has || isNew != c.isNew {
			t.Errorf("%s: got %+v, and new is %t", name, stamp, isNew)
		}
	}
}

func TestAHoldEndsBeforeTheToolGivesUp(t *testing.T) {
	eks := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{eksTaint: "workers"}}}
	for node, patience := range map[*corev1.Node]time.Duration{tainted(autoscalerTaint): 2 * time.Minute, eks: 15 * time.Minute} {
		if hold := LongestHold(node, time.Hour); hold+30*time.Second > patience || LongestHold(node, time.Minute) != time.Minute {
			t.Errorf("a tool that waits %s is kept waiting for %s", patience, hold)
		}
	}
}

type claimText string

func (c claimText) NodeClaim(context.Context, string) (*kube.NodeClaim, error) {
	if c == "" {
		return nil, errors.New("etcd is down")
	}
	claim := &kube.NodeClaim{}
	return claim, json.Unmarshal([]byte(c), claim)
}

func TestKarpentersDeadline(t *testing.T) {
	const period = `"spec":{"terminationGracePeriod":"1h"}}`
	for claim, want := range map[claimText]time.Time{
		`{}`:         {},
		`{` + period: t0.Add(time.Hour),
		`{"metadata":{"deletionTimestamp":"2031-03-04T02:30:00Z"},` + period:                             t0.Add(30 * time.Minute),
		`{"metadata":{"annotations":{"` + terminationAnnotation + `":"2031-03-04T03:01:00Z"}},` + period: t0.Add(time.Minute),
	} {
		if got, err := ReadDeadline(t.Context(), claim, "a", t0); err != nil || !got.Equal(want) {
			t.Errorf("%s: got %s (%v)", claim, got, err)
		}
	}
	if _, err := ReadDeadline(t.Context(), claimText(""), "a", t0); err == nil {
		t.Error("a failed read passes for no deadline")
	}
}

func TestHowADrainIsSeenToEnd(t *testing.T) {
	node := tainted(karpenterTaint)
	pods := []*corev1.Pod{stamped(t, Stamp{At: t0, By: "karpenter", Taint: node.Spec.Taints[0]})}
	if f := (Follower{}); f.Look(node, []*corev1.Pod{{}}, false, t0) != nil || !f.Drain.IsZero() {
		t.Errorf("a taint alone begins %+v", f.Drain)
	}
	for name, c := range map[string]struct {
		node  *corev1.Node
		pods  []*corev1.Pod
		own   bool
		after time.Duration
		want  departure.Outcome
	}{
		"the taint goes":          {tainted(), pods, false, time.Second, departure.Cancelled},
		"it goes once empty":      {tainted(), nil, false, time.Second, departure.Drained},
		"the Node goes":           {nil, nil, false, time.Second, departure.Drained},
		"it goes under its pods":  {nil, pods, false, time.Second, departure.Incomplete},
		"the agent takes over":    {node, pods, true, time.Second, departure.Cancelled},
		"nothing more is evicted": {node, pods, false, time.Hour, departure.Incomplete},
	} {
		var f Follower
		if f.Look(node, pods, false, t0); f.Drain != (departure.OtherDrain{Tool: "karpenter", By: "karpenter", Started: t0}) {
			t.Fatalf("the drain is %+v", f.Drain)
		}
		if end := f.Look(c.node, c.pods, c.own, t0.Add(c.after)); end == nil || end.Outcome != c.want {
			t.Errorf("%s: got %+v", name, end)
		}
		if f.Look(node, pods, false, t0.Add(c.after)); !f.Drain.IsZero() {
			t.Errorf("%s: the same stamp begins another drain", name)
		}
	}
}
