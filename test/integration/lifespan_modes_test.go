//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestLifespanOfTheDefaultInstallLeavesSpreadingAlone(t *testing.T) {
	s := newScene(t)
	var set appsv1.DaemonSet
	rendered, err := installHelm(s, "template", "nodesteward", installChart, "--show-only=templates/daemonset.yaml")
	must(t, err)
	must(t, yaml.Unmarshal([]byte(rendered), &set))
	flags := slices.DeleteFunc(set.Spec.Template.Spec.Containers[0].Args, func(arg string) bool { return !strings.HasPrefix(arg, "--lifespan") })

	for i := range 5 {
		node := s.node(fmt.Sprint(i))
		s.agent(node, flags...)
		lifespanWaitPublished(s, node)
	}
	bare := s.node("no-agent")
	s.waitNode(bare, "the node to be ready for pods", func(n *corev1.Node) bool { return len(n.Spec.Taints) == 0 })
	s.deployment("web", 12)
	if got := len(bare.RunsOf("web")); got > 3 {
		t.Fatalf("%d of 12 replicas are on the one node of six that has no agent", got)
	}

	s.pod("job", lifespanAsk("3"), lab.OnNode(s.nodes[0]))
	if got := s.exec("can-retire", s.nodes[0].Name); got.Code != 1 || !strings.Contains(got.Stdout, "/job") {
		t.Errorf("with a promise: %s", got)
	}
}

func TestLifespanOffLetsANodeRetire(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("job", lifespanAsk("3"))
	agent := s.agent(node, "--lifespan=off")
	s.eventually("can-retire to say yes", func() error {
		got := s.exec("can-retire", node.Name)
		return lab.Want(got.Code == 0, "it gives %s", got)
	})

	agent.Kill()
	for _, spoil := range []func(map[string]string){
		func(a map[string]string) { // as after a cleanup that AWS refused
			a[lifespan.StateAnnotation] = strings.Replace(a[lifespan.StateAnnotation], `"own":{}`, `"own":{"scaleIn":true}`, 1)
		},
		func(a map[string]string) { a[lifespan.StateAnnotation] = "{" },
		func(a map[string]string) { delete(a, lifespan.StateAnnotation) },
	} {
		must(t, node.Update(s.ctx, func(n *corev1.Node) { spoil(n.Annotations) }))
		if got := s.exec("can-retire", node.Name); got.Code != 1 || !strings.Contains(got.Stderr, "cannot tell") {
			t.Errorf("with the state %q: %s", s.getNode(node).Annotations[lifespan.StateAnnotation], got)
		}
	}
}
