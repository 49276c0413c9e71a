//go:build integration && autoscaler

package integration

import (
	"flag"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/autoscalerfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
	"github.com/nodesteward/nodesteward/test/lab/nodegroups"
)

var autoscalerPath = flag.String("autoscaler", "", "a cluster-autoscaler binary with the externalgrpc provider")

// autoscaled is a private cluster whose node groups the real cluster-autoscaler manages.
type autoscaled struct {
	*scene
	cloud     *nodegroups.Cloud
	templates map[string]*corev1.Node
}

// machines is a group of spot machines with so many CPUs.
type machines struct {
	name, zone, cpus string
	taints           []corev1.Taint
}

func newAutoscaled(t *testing.T, kinds ...machines) *autoscaled {
	t.Helper()
	if *autoscalerPath == "" {
		t.Fatal("run make test-autoscaler AUTOSCALER=path; docs/testing.md says what to build")
	}
	// Built with another provider, the autoscaler would call a real cloud.
	must(t, lab.RequireIsolation())
	must(t, lab.RaiseLoopback())
	a := &autoscaled{scene: newPrivateScene(t, lab.Options{}), templates: map[string]*corev1.Node{}}
	var groups []nodegroups.Group
	for _, kind := range kinds {
		n := autoscalerfake.Template("m7i.4xlarge", kind.zone, "SPOT")
		maps.Copy(n.Labels, map[string]string{sceneLabel: a.namespace, nodeGroupLabel: kind.name, corev1.LabelOSStable: "linux"})
		room := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(kind.cpus), corev1.ResourceMemory: resource.MustParse("8Gi"), corev1.ResourcePods: resource.MustParse("30")}
		n.Name, n.Spec.Taints, n.Status.Capacity, n.Status.Allocatable = "template", kind.taints, room, room
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		a.templates[kind.name], groups = n, append(groups, nodegroups.Group{Name: kind.name, Max: 5, Template: n})
	}
	var err error
	a.cloud, err = nodegroups.Start(groups...)
	must(t, err)
	t.Cleanup(a.cloud.Close)
	return a
}

// pair is machines in the zone of the lab's metadata.
func pair(name string) machines { return machines{name: name, zone: imdsfake.Zone, cpus: "2"} }

// launch starts a machine of a group.
func (a *autoscaled) launch(group string) *lab.Node {
	a.t.Helper()
	template := a.templates[group]
	return a.node(group+"-"+lab.RandomSuffix(), func(n *corev1.Node) {
		maps.Copy(n.Labels, template.Labels)
		n.Spec.Taints, n.Status.Capacity, n.Status.Allocatable = template.Spec.Taints, template.Status.Capacity, template.Status.Allocatable
		a.cloud.Add(group, n.Spec.ProviderID)
	})
}

// startAutoscaler waits until it has run once.
func (a *autoscaled) startAutoscaler(flags ...string) {
	a.t.Helper()
	process, err := a.cloud.StartAutoscaler(a.Cluster, *autoscalerPath, flags...)
	must(a.t, err)
	a.t.Cleanup(func() {
		if process.Kill(); a.t.Failed() {
			a.t.Logf("the autoscaler's log ends:\n%s", lab.Tail(process.Logs(), 25))
		}
	})
	a.waitScans(1)
}

// waitScans waits until the autoscaler has looked at the cluster so many more times.
func (a *autoscaled) waitScans(count int) {
	a.t.Helper()
	var last string
	a.eventually("the autoscaler to look", func() error {
		status, err := a.Client.CoreV1().ConfigMaps("kube-system").Get(a.ctx, "cluster-autoscaler-status", metav1.GetOptions{})
		if err == nil && status.ResourceVersion != last && containsAll(status.Data["status"], "autoscalerStatus: Running") {
			last, count = status.ResourceVersion, count-1
		}
		return lab.Want(count <= 0, "it has %d looks to go: %v", count, err)
	})
}

func (a *autoscaled) waitBought(groups ...string) {
	a.t.Helper()
	a.eventually("a scale-up", func() error { return lab.Want(len(a.cloud.Bought()) >= len(groups), "there is none") })
	a.expectBought(groups...)
}

func (a *autoscaled) expectBought(groups ...string) {
	a.t.Helper()
	if got := a.cloud.Bought(); !slices.Equal(got, groups) {
		a.t.Fatalf("the autoscaler has asked for nodes in %q, want %q", got, groups)
	}
}

// waitRemoved waits until the autoscaler has ended the machine, and deletes its Node as a cloud controller would.
func (a *autoscaled) waitRemoved(node *lab.Node) {
	a.t.Helper()
	a.eventually(node.Name+" to be scaled down", func() error { return lab.Want(slices.Contains(a.cloud.Deleted(), node.Name), "it is not") })
	must(a.t, node.Remove(a.ctx))
}

func (a *autoscaled) expectKept(node *lab.Node) {
	a.t.Helper()
	if a.waitScans(8); slices.Contains(a.cloud.Deleted(), node.Name) {
		a.t.Fatalf("%s was scaled down", node.Name)
	}
}

// fillsNode leaves no room for another such pod on a machine of 2 CPUs.
func fillsNode(pod *corev1.PodTemplateSpec) {
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m")}
}
