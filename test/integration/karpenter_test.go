//go:build integration && karpenter

package integration

import (
	"context"
	"errors"
	"flag"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/otherdrains"
)

var (
	karpenterPath = flag.String("karpenter", "", "a Karpenter binary with the kwok provider")
	karpenterCRDs = flag.String("karpenter-crds", "", "the folder with its CRDs")
)

// The cases share one Karpenter, and each has a NodePool of its own.
func TestKarpenter(t *testing.T) {
	if *karpenterPath == "" {
		t.Fatal("run make test-karpenter KARPENTER=path CRDS=folder; docs/testing.md says what to build")
	}
	must(t, lab.RequireIsolation())
	must(t, lab.RaiseLoopback())
	s := newPrivateScene(t, lab.Options{})
	k, err := otherdrains.StartKarpenter(s.ctx, s.Cluster, *karpenterPath, *karpenterCRDs)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("Karpenter's log ends:\n%s", lab.Tail(k.Logs(), 25))
		}
	})
	run := func(name string, test func(*testing.T, context.Context)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, t.Context())
		})
	}
	newPool := func(t *testing.T, terminationGracePeriod time.Duration, flags ...string) *otherdrains.Pool {
		p, err := k.NewPool(t.Context(), otherdrains.Options{Protected: true, Flags: flags}, terminationGracePeriod)
		must(t, err)
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("the agent's log ends:\n%s", lab.Tail(p.Agents[0].Logs(), 25))
			}
		})
		return p
	}
	// stall keeps Karpenter from buying the node that a replacement needs.
	stall := func(t *testing.T, p *otherdrains.Pool) {
		must(t, s.Client.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath("/apis/karpenter.sh/v1/nodepools", p.Name).
			SetHeader("Accept", "application/json").Body([]byte(`{"spec":{"limits":{"cpu":"1m"}}}`)).Do(t.Context()).Error())
	}

	for _, c := range otherdrains.Cases() {
		run(c.Name, func(t *testing.T, ctx context.Context) {
			if result, err := k.Run(ctx, c, otherdrains.Options{Protected: true}); err != nil || result.Short > 0 || result.Bought != c.Needed {
				t.Errorf("got %+v (%v), want no time short and %d nodes bought", result, err, c.Needed)
			}
		})
	}
	run("the agent's own drain buys one node", func(t *testing.T, ctx context.Context) {
		p := newPool(t, 0)
		must(t, s.ApplyBudget(ctx, p.Name, lab.Budget(otherdrains.App, 1)))
		must(t, p.Notify(ctx))
		if result, err := p.WaitMoved(ctx); err != nil || result.Short > 0 || result.Bought != 1 {
			t.Errorf("got %+v (%v)", result, err)
		}
	})
	run("the history outlasts the node", func(t *testing.T, ctx context.Context) {
		p := newPool(t, 0)
		must(t, errors.Join(p.DeleteNode(ctx), p.WaitGone(ctx)))
		result, err := s.Exec(ctx, "history", "--node", p.Old[0].Name)
		if err != nil || !containsAll(result.Stdout, "drained by system:serviceaccount:kube-system:karpenter", "Drain finished", "before the signal") || containsAll(result.Stdout, "not seen") {
			t.Errorf("%v: %s", err, result)
		}
		t.Log(result.Stdout)
	})
	run("a held pod keeps its grace before the deadline", func(t *testing.T, ctx context.Context) {
		p := newPool(t, 80*time.Second)
		stall(t, p)
		must(t, p.DeleteNode(ctx))
		must(t, p.WaitGone(ctx))
		if old := p.Old[0].Run(otherdrains.App); !surge.IsMarked(old.Pod) || old.Grace != 30*time.Second {
			t.Errorf("the pod had %v, and got a grace of %s", old.Pod.Annotations, old.Grace)
		}
	})
	run("the node goes although the agent dies", func(t *testing.T, ctx context.Context) {
		p := newPool(t, 0, "--surge-timeout=30s")
		stall(t, p)
		must(t, p.DeleteNode(ctx))
		lab.Eventually(t, "the surge", func() error { return lab.Want(surge.IsDetached(p.Old[0].Run(otherdrains.App).Pod), "there is none") })
		p.Agents[0].Kill()
		must(t, p.WaitGone(ctx))
		if pods, err := s.Client.CoreV1().Pods(p.Name).List(ctx, metav1.ListOptions{}); err != nil || len(pods.Items) != 1 {
			t.Errorf("the pods left are %v (%v)", pods, err)
		}
	})
}
