package startup

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// world stands in for the API server and the rest of the agent.
type world struct {
	mu      sync.Mutex
	changed wake.Signal

	node                      *corev1.Node
	agentErr, writeErr, check error
	writes                    int
	events                    []string
}

// start runs a gate on a Node of that age, whose agent is not ready.
func start(t *testing.T, age time.Duration) *world {
	w := &world{agentErr: errors.New("no metadata"), node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{UID: "first", CreationTimestamp: metav1.NewTime(time.Now().Add(-age))},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{Taint}},
	}}
	life := lifespan.State{Version: lifespan.Version, Mode: lifespan.Off, Born: time.Now(), Ends: time.Now(), Policy: lifespan.DefaultPolicy()}
	if err := node.MarkLife(w.node, node.Life{State: life}); err != nil {
		t.Fatal(err)
	}
	go New(Config{}, Host{
		Node: w, AgentChanged: w.Changed, Log: slog.New(slog.DiscardHandler),
		AgentReady: func() (err error) { w.locked(func() { err = w.agentErr }); return err },
		Check:      func(err error) { w.locked(func() { w.check = err }) },
		Event:      func(_, reason, _ string) { w.locked(func() { w.events = append(w.events, reason) }) },
	}).Run(t.Context())
	synctest.Wait()
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// change lets the gate answer a change, and no time pass.
func (w *world) change(do func()) {
	w.locked(func() {
		w.node = w.node.DeepCopy()
		do()
	})
	w.changed.Fire()
	synctest.Wait()
}

func (w *world) Node() (n *corev1.Node)      { w.locked(func() { n = w.node }); return n }
func (w *world) Pods() ([]*corev1.Pod, bool) { return nil, true }
func (w *world) Changed() <-chan struct{}    { return w.changed.Next() }

func (w *world) Update(_ context.Context, change func(*corev1.Node) error) (err error) {
	wanted := w.Node().DeepCopy()
	if err := change(wanted); err != nil || equality.Semantic.DeepEqual(w.Node(), wanted) {
		return err
	}
	w.locked(func() {
		if err, w.writes = w.writeErr, w.writes+1; err == nil {
			w.node = wanted
		}
	})
	w.changed.Fire()
	return err
}

func (w *world) expect(t *testing.T, after time.Duration, gated bool, problem string, events ...string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if Gated(w.node) != gated || !slices.Equal(w.events, events) || (w.check == nil) != (problem == "") || w.check != nil && !strings.Contains(w.check.Error(), problem) {
		t.Fatalf("gated %t, check %v, Events %q; want %t, %q, %q", Gated(w.node), w.check, w.events, gated, problem, events)
	}
}

const timedOut, lifted = "StartupTimedOut", "StartupTaintLifted"

func TestTheTimeoutCountsFromRegistrationAndEndsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, 4*time.Minute)
		w.expect(t, 6*time.Minute-time.Second, true, "")
		w.expect(t, time.Second, true, "no metadata", timedOut)
		w.change(func() { w.agentErr = errors.New("another machine") })
		w.expect(t, 24*time.Hour, true, "another machine", timedOut)
		w.change(func() { w.agentErr = nil })
		w.expect(t, 0, false, "", timedOut, lifted)
	})
}

func TestAnAgentThatStartsOnAnOldNodeHasTimeForItsChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, time.Hour)
		w.expect(t, leastWait-time.Second, true, "")
		w.expect(t, time.Second, true, "no metadata", timedOut)
		// An admin lifts it.
		w.change(func() { w.node.Spec.Taints = nil })
		w.expect(t, 0, false, "", timedOut)
	})
}

func TestTheGateWaitsForTheLifespanAndForRegistration(t *testing.T) {
	for name, hold := range map[string]func(*corev1.Node){
		"lifespan": func(n *corev1.Node) { n.Annotations = nil },
		"karpenter.sh/unregistered": func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "karpenter.sh/unregistered"})
		},
		"node.cluster.x-k8s.io/uninitialized": func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "node.cluster.x-k8s.io/uninitialized"})
		},
		"uninitialized": func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized"})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := start(t, 0)
			ready := w.Node()
			w.change(func() { hold(w.node); w.agentErr = nil })
			w.expect(t, DefaultTimeout, true, name, timedOut)
			w.change(func() { w.node = ready })
			w.expect(t, 0, false, "", timedOut, lifted)
		})
	}
}

func TestATaintThatIsPutBackGoesAtOnceButANewNodeWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, 0)
		registered := w.Node().DeepCopy()
		w.change(func() { w.agentErr = nil })
		first := LiftedAt(w.Node())
		w.expect(t, time.Minute, false, "", lifted)

		w.change(func() { w.node.Spec.Taints, w.agentErr = []corev1.Taint{Taint}, errors.New("no metadata") })
		w.expect(t, 0, false, "", lifted, lifted)
		if at := LiftedAt(w.Node()); first.IsZero() || !at.Equal(first) {
			t.Errorf("lifted at %v, and then at %v", first, at)
		}

		registered.UID = "second"
		w.change(func() { w.node = registered })
		w.expect(t, time.Minute, true, "", lifted, lifted)
	})
}

func TestARefusedWriteIsReportedAndRetriedSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := start(t, 0)
		w.change(func() { w.agentErr, w.writeErr = nil, errors.New("denied by a policy") })
		for range DefaultTimeout / time.Second {
			time.Sleep(time.Second)
			w.change(func() {})
		}
		w.expect(t, 0, true, "denied by a policy", timedOut)
		w.change(func() {
			if w.writeErr = nil; w.writes > 70 {
				t.Errorf("%d writes in %v", w.writes, DefaultTimeout)
			}
		})
		w.expect(t, 2*writeBackoff.Max, false, "", timedOut, lifted)
	})
}

func TestTheFrozenAnnotationOpens(t *testing.T) {
	var n corev1.Node
	text, err := os.ReadFile("testdata/v1/annotations.json")
	if err = errors.Join(err, json.Unmarshal(text, &n.Annotations)); err != nil {
		t.Fatal(err)
	}
	if at := LiftedAt(&n); !at.Equal(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)) {
		t.Errorf("lifted at %v", at)
	}
}
