//go:build integration

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

const (
	lifespanDay               = 24 * time.Hour
	lifespanScaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

// lifespanNode adds a machine that was launched so many days ago.
func lifespanNode(s *scene, name string, days float64, options ...lab.NodeOption) *lab.Node {
	node := s.node(name, options...)
	node.IMDS.SetLaunched(time.Now().Add(-time.Duration(days * float64(lifespanDay))))
	return node
}

func lifespanAsk(days string) lab.PodOption { return lab.Label(lifespan.DefaultRequestLabel, days) }

// lifespanShown lists what a Node shows the scheduler of its life.
func lifespanShown(n *corev1.Node) (shown []string) {
	for _, taint := range n.Spec.Taints {
		if taint.Key == lifespan.DefaultTaintKey {
			shown = append(shown, taint.Value+":"+string(taint.Effect))
		}
	}
	if days, has := n.Labels[lifespan.RemainingLabel]; has {
		shown = append(shown, days+":")
	}
	return shown
}

// lifespanWaitShown waits until the Node is in that mode, with its mark and no other.
func lifespanWaitShown(s *scene, node *lab.Node, mode lifespan.Mode, days string) *corev1.Node {
	s.t.Helper()
	left, err := strconv.Atoi(days)
	must(s.t, err)
	return s.waitNode(node, fmt.Sprintf("%s days under %s", days, mode), func(n *corev1.Node) bool {
		state, _ := lifespan.Read(n)
		return state.Mode == mode && slices.Equal(lifespanShown(n), []string{days + ":" + string(state.Effect(lifespan.Days(left)))})
	})
}

func lifespanWaitPublished(s *scene, node *lab.Node) {
	s.t.Helper()
	s.waitNode(node, "the lifespan to be published", func(n *corev1.Node) bool { return n.Annotations[lifespan.StateAnnotation] != "" })
}

func lifespanWaitProtected(s *scene, node *lab.Node, want bool) *corev1.Node {
	s.t.Helper()
	return s.waitNode(node, fmt.Sprintf("protection to be %t", want), func(n *corev1.Node) bool {
		_, promised := n.Annotations[lifespan.ProtectedUntilAnnotation]
		return promised == want && (n.Annotations[departure.DoNotDisruptAnnotation] == "true") == want
	})
}

func TestLifespanTaintStaysCurrent(t *testing.T) {
	s := newScene(t)
	node := lifespanNode(s, "a", 3.5)
	agent := s.agent(node, "--lifespan=enforce")
	start := lifespanWaitShown(s, node, lifespan.Enforce, "10")
	age, ageErr := agent.Metric(s.ctx, "nodesteward_node_age_seconds")
	left, leftErr := agent.Metric(s.ctx, "nodesteward_node_remaining_seconds")
	if err := errors.Join(ageErr, leftErr); err != nil || int(age/3600) != 84 || int(left/3600) != 251 {
		t.Errorf("age %v s and %v s left: %v", age, left, err)
	}
	versions, err := s.Client.CoreV1().Nodes().Watch(s.ctx, metav1.SingleObject(start.ObjectMeta))
	must(t, err)
	defer versions.Stop()

	// Another writer adds taints while a scheduled stop lowers the value.
	node.IMDS.SetMaintenance(imdsfake.Event{ID: "stop", Code: "instance-stop", NotBefore: time.Now().Add(2*lifespanDay + time.Hour)})
	added := 0
	s.eventually("the value to fall", func() error {
		must(t, node.Update(s.ctx, func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: fmt.Sprint("example.com/other-", added), Effect: corev1.TaintEffectPreferNoSchedule})
		}))
		added++
		shown := lifespanShown(s.getNode(node))
		return lab.Want(slices.Equal(shown, []string{"2:NoSchedule"}), "it shows %v", shown)
	})
	if taints := s.getNode(node).Spec.Taints; len(taints) != added+1 {
		t.Errorf("%d taints were added beside the lifespan, and there are %v", added, taints)
	}

	// A restart after a stop and start of the instance neither raises the value nor makes the node younger.
	node.IMDS.SetLaunched(time.Now())
	must(t, agent.Restart(s.ctx))
	must(t, agent.WaitReady(s.ctx))
	node.IMDS.SetMaintenance()
	end := lifespanWaitShown(s, node, lifespan.Enforce, "10")
	var history []string
	for event := range versions.ResultChan() {
		version, ok := event.Object.(*corev1.Node)
		if !ok {
			t.Fatalf("the watch gave %v", event)
		}
		if history = append(history, strings.Join(lifespanShown(version), " ")); version.ResourceVersion == end.ResourceVersion {
			break
		}
	}
	if history = slices.Compact(history); !slices.Equal(history, []string{"10:PreferNoSchedule", "2:NoSchedule", "10:PreferNoSchedule"}) {
		t.Errorf("the Node showed %q in turn", history)
	}

	must(t, node.Update(s.ctx, func(n *corev1.Node) { n.Spec.Taints = nil }))
	lifespanWaitShown(s, node, lifespan.Enforce, "10")

	// Longer than the agent's tick, and through changes of its pods.
	since := time.Now()
	s.pod("web", lab.OnNode(node))
	s.consistently(6*time.Second, "an unchanged value to cause no write", func() error {
		writes := slices.DeleteFunc(s.requests(node), func(r lab.Request) bool { return !r.IsWrite() || r.Resource != "nodes" || r.At.Before(since) })
		return lab.Want(len(writes) == 0, "there were %v", writes)
	})
}

func TestLifespanModesCleanUpAfterEachOther(t *testing.T) {
	s := newScene(t)
	node := lifespanNode(s, "a", 20)
	for _, mode := range []lifespan.Mode{lifespan.Enforce, lifespan.Prefer, lifespan.Label, lifespan.Enforce} {
		agent := s.agent(node, "--lifespan="+string(mode))
		lifespanWaitShown(s, node, mode, "0")
		agent.Stop()
	}
	s.agent(node, "--lifespan=off")
	s.waitNode(node, "the taint to go", func(n *corev1.Node) bool { return lifespanShown(n) == nil })
}

func TestLifespanPromiseHoldsTheNode(t *testing.T) {
	s := newScene(t)
	node := lifespanNode(s, "a", 1)
	must(t, node.Update(s.ctx, func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, lifespanScaleDownDisabled, "true") }))
	for _, name := range []string{node.Name, "no-such-node"} {
		if got := s.exec("can-retire", name); got.Code != 1 || got.Stdout != "" || !strings.Contains(got.Stderr, name) {
			t.Errorf("with nothing to go by: %s", got)
		}
	}
	agent := s.agent(node, "--lifespan-protect")
	lifespanWaitShown(s, node, lifespan.Prefer, "12")
	if got := s.exec("can-retire", node.Name); got.Code != 0 {
		t.Errorf("with no promise: %s", got)
	}

	job := s.pod("job", lifespanAsk("36h"))
	until := job.Status.StartTime.Add(2 * lifespanDay).UTC().Format(time.RFC3339)
	if got := lifespanWaitProtected(s, node, true).Annotations[lifespan.ProtectedUntilAnnotation]; got != until {
		t.Errorf("protected until %s, want %s", got, until)
	}
	if got := s.exec("can-retire", node.Name); got.Code != 1 || !containsAll(got.Stdout, s.namespace+"/job", until) {
		t.Errorf("with a promise: %s", got)
	}
	var answer struct{ Promises []lifespan.Promise }
	var status struct {
		Lifespan struct {
			Ends     time.Time
			Promises []lifespan.Promise
		}
	}
	must(t, errors.Join(json.Unmarshal([]byte(s.exec("can-retire", node.Name, "-o", "json").Stdout), &answer), agent.Status(s.ctx, &status)))
	if len(answer.Promises) != 1 || !slices.Equal(answer.Promises, status.Lifespan.Promises) || time.Until(status.Lifespan.Ends).Round(lifespanDay) != 13*lifespanDay {
		t.Errorf("can-retire gives %+v, and /v1/status %+v", answer, status)
	}

	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "job", metav1.DeleteOptions{}))
	if n := lifespanWaitProtected(s, node, false); n.Annotations[lifespanScaleDownDisabled] != "true" {
		t.Error("the admin's annotation went with the agent's")
	}
	s.waitMetric(agent, 1, "promises_total", "outcome=kept", "cause=deleted")

	s.pod("evicted", lifespanAsk("1"), lab.ExitAfter(time.Second))
	lifespanWaitProtected(s, node, true)
	must(t, s.Client.CoreV1().Pods(s.namespace).EvictV1(s.ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "evicted"}}))
	s.waitMetric(agent, 1, "promises_total", "outcome=broken", "cause=evicted")

	s.pod("reclaimed", lifespanAsk("1"))
	lifespanWaitProtected(s, node, true)
	node.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	s.waitSignalled(node, "reclaimed")
	s.waitMetric(agent, 1, "promises_total", "outcome=broken", "cause=spot")
}
