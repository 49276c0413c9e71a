//go:build integration

package integration

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/test/lab"
)

func TestLabKubeletRunsAndFinishesPods(t *testing.T) {
	s := newScene(t)
	a, _ := s.node("a"), s.node("b")
	s.deployment("web", 3, lab.PreferNode(a))
	s.budget("web", 2)
	if got := len(a.RunsOf("web")); got != 3 {
		t.Errorf("the preferred node has %d of 3 pods", got)
	}

	s.pod("slow", lab.OnNode(a), lab.ExitAfter(time.Hour), lab.Grace(2*time.Second))
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "slow", metav1.DeleteOptions{}))
	run := s.waitExited(a, "slow")
	if took := run.Exited.Sub(run.Signalled); run.Grace != 2*time.Second || took < run.Grace {
		t.Errorf("the pod had %v of grace and exited after %v, want 2s of each", run.Grace, took)
	}

	before := s.getNode(a).UID
	a.StopKubelet()
	must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, a.Name, metav1.DeleteOptions{}))
	must(t, a.StartKubelet(s.ctx))
	if s.getNode(a).UID == before {
		t.Error("the restarted kubelet did not register a new Node")
	}
}

// Every other test relies on this: its agent is held by the shipped rules, and its calls are counted.
func TestLabAgentsRunUnderTheShippedRules(t *testing.T) {
	s := newScene(t)
	own, other := s.node("own"), s.node("other")
	config := rest.CopyConfig(s.Config)
	var err error
	config.BearerToken, err = own.AgentToken(s.ctx, s.namespace)
	must(t, err)
	agent := kubernetes.NewForConfigOrDie(config).CoreV1()
	cordon := func(node *lab.Node) error {
		_, err := agent.Nodes().Patch(s.ctx, node.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	s.eventually("its own Node to be open to it", func() error { return cordon(own) })
	s.eventually("the policy to refuse another Node", func() error {
		err := cordon(other)
		return lab.Want(apierrors.IsForbidden(err), "the patch gives the error %v", err)
	})
	s.eventually("the audit log to have the calls", func() error { return lab.Want(len(s.requests(own)) >= 2, "it has not") })
	if got := s.requests(other); len(got) != 0 {
		t.Errorf("a node without an agent has the requests %v", got)
	}
}
