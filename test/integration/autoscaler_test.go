//go:build integration && autoscaler

package integration

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/startup"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/otherdrains"
)

func TestAutoscalerBringsANodeFromAnotherPoolWhileTheOldPodServes(t *testing.T) {
	// Left to itself, least-waste would choose the smaller machine.
	a := newAutoscaled(t, pair("same"), machines{name: "other", zone: "elsewhere", cpus: "4"})
	old := a.launch("same")
	a.service("web", 1, old, template(fillsNode))
	a.budget("web", 1)
	a.agent(old)
	expander := newExpanderRig(a.scene)
	authority := filepath.Join(t.TempDir(), "ca.crt")
	must(t, os.WriteFile(authority, []byte(expander.configMap("default", expander.name+"-ca")["ca.crt"]), 0o600))
	a.startAutoscaler("--expander=grpc,least-waste", "--grpc-expander-url="+expander.address, "--grpc-expander-cert="+authority)

	noticed := time.Now()
	spotNotice(old, 2*time.Minute)
	a.waitBought("other")
	t.Logf("the autoscaler asked for a node %s after the notice", time.Since(noticed).Round(100*time.Millisecond))
	if !old.Run("web").Serving() {
		t.Fatal("the old pod has stopped already")
	}
	a.launch("other")
	a.waitSignalled(old, "web")
	a.expectNeverBelow("web", 1)
	a.expectBought("other")
}

func TestAutoscalerBuysAGatedNodeOnce(t *testing.T) {
	gated := pair("gated")
	gated.taints = []corev1.Taint{startup.Taint}
	a := newAutoscaled(t, pair("first"), gated)
	a.launch("first") // the autoscaler does nothing in a cluster with no Ready node
	flags := startupFlags(a.scene, "credentials")
	startupDaemonSet(a.scene, "credentials", toleratesStartup, lab.ReadyAfter(20*time.Second))
	a.startAutoscaler("--scale-down-enabled=false")
	_, err := a.Client.AppsV1().Deployments(a.namespace).Create(a.ctx, lab.Deployment("web", 1, fillsNode, lab.Select(nodeGroupLabel, "gated")), metav1.CreateOptions{})
	must(t, err)

	a.waitBought("gated")
	node := a.launch("gated")
	a.agent(node, flags...)
	a.waitSettled("web", 1)
	if web, daemon := node.Run("web"), node.Run("credentials"); daemon.Started.IsZero() || web.Started.Before(daemon.Started) {
		t.Errorf("the pod started at %s, and its daemon at %s", web.Started, daemon.Started)
	}
	a.waitScans(2)
	a.expectBought("gated")
}

func TestAutoscalerScalesPastTheLifespanTaintAndKeepsAPromise(t *testing.T) {
	a := newAutoscaled(t, pair("workers"))
	promised, busy := a.launch("workers"), a.launch("workers")
	a.deployment("job", 1, lab.PreferNode(promised), lifespanAsk("3"), lab.TolerateAll())
	a.deployment("web", 1, lab.PreferNode(busy), fillsNode)
	for _, node := range a.nodes {
		a.agent(node, "--lifespan=prefer", "--lifespan-protect")
		a.waitNode(node, "the taint", func(n *corev1.Node) bool { return lab.HasTaint(n, lifespan.DefaultTaintKey) })
	}
	lifespanWaitProtected(a.scene, promised, true)
	a.startAutoscaler()
	a.expectKept(promised)

	must(t, a.Client.AppsV1().Deployments(a.namespace).Delete(a.ctx, "job", metav1.DeleteOptions{}))
	a.waitRemoved(promised)
	a.patchDeployment("web", `{"spec":{"replicas":2}}`)
	a.waitBought("workers")
}

func TestAutoscalerLeavesARebootingNodeToItsRoll(t *testing.T) {
	a := newAutoscaled(t, pair("workers"))
	a.service("web", 1, a.launch("workers"), template(fillsNode))
	p := poolOf(a.scene)
	old := a.nodes[0]
	a.startAutoscaler()

	command := p.roll(old.Name, "--reboot", "--yes")
	a.waitBought("workers")
	added := a.launch("workers")
	down := p.waitDown()
	a.expectKept(old)
	p.bringUp(down)
	requestWaitExit(a.scene, command, 0, "Rebooted 1 of 1 node.")
	a.expectNeverBelow("web", 1)

	// Back in service and empty, it is the autoscaler's again.
	a.waitRemoved(old)
	if slices.Contains(a.cloud.Deleted(), added.Name) {
		t.Error("the node with the pod was scaled down")
	}
}

func TestAutoscalerIsNotHeldBackByADeletedNode(t *testing.T) {
	a := newAutoscaled(t, pair("workers"))
	old, other := a.launch("workers"), a.launch("workers")
	a.deployment("web", 1, lab.PreferNode(old), fillsNode, lab.Annotation("nodesteward.dev/surge", "false"))
	a.deployment("db", 1, lab.PreferNode(other), fillsNode)
	teardownAgent(a.scene, old, teardownBus(a.scene, old), "")
	a.startAutoscaler()

	// The node is empty within a second, and with no --lb-linger nothing else keeps its Node.
	noticed := time.Now()
	deadline := spotNotice(old, time.Minute)
	a.waitBought("workers")
	t.Logf("the autoscaler asked for a node %s after the notice", time.Since(noticed).Round(100*time.Millisecond))
	if a.waitNodeDeleted(old); time.Now().After(deadline) {
		t.Error("the Node outlived its machine")
	}
}

func TestAutoscalerScalesDownWithoutLeavingAServiceShort(t *testing.T) {
	a := newAutoscaled(t, pair(otherdrains.Group))
	a.launch(otherdrains.Group)
	a.startAutoscaler()
	result, err := otherdrains.ScaleDown(a.ctx, a.Cluster, a.cloud, otherdrains.Options{Protected: true})
	if err != nil || result.Short > 0 || result.Bought > 0 {
		t.Errorf("got %+v (%v)", result, err)
	}
}
