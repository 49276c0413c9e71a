//go:build integration

package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/cleanup"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// cleanupMarks is all of a Node that an agent can change.
type cleanupMarks struct {
	Labels, Annotations map[string]string
	Spec                corev1.NodeSpec
}

// It cleans every Node, with the flags and rights of the chart's Job, so it has a cluster of its own.
func TestCleanupLeavesOnlyWhatOthersSet(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	promised, drained, aws := s.node("promised"), s.node("drained"), awsfake.ForTest(t)
	aws.AddGroup(awsfake.Group{Name: "workers"}, promised.InstanceID)
	s.pod("job", lifespanAsk("3"), lab.OnNode(promised))
	// It keeps a drain under way, and with it a slot's Lease.
	s.pod("slow", lab.OnNode(drained), lab.Grace(time.Hour), lab.ExitAfter(time.Hour))
	must(t, promised.Update(s.ctx, func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "example.com/gpu", Effect: corev1.TaintEffectNoSchedule})
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, lifespanScaleDownDisabled, "true")
	}))
	leases := s.Client.CoordinationV1().Leases(s.namespace)
	_, err := leases.Create(s.ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "someone-elses"}}, metav1.CreateOptions{})
	must(t, err)
	marks := func() (all []cleanupMarks) {
		for _, node := range s.nodes {
			n := s.getNode(node)
			delete(n.Annotations, "node.alpha.kubernetes.io/ttl") // a controller adds it in its own time
			all = append(all, cleanupMarks{n.Labels, n.Annotations, n.Spec})
		}
		return all
	}
	matches := func(want []cleanupMarks) func() error {
		return func() error {
			diff := cmp.Diff(want, marks(), cmpopts.EquateEmpty())
			return lab.Want(diff == "", "they differ:\n%s", diff)
		}
	}
	before := marks()

	agents := []*lab.Agent{
		s.agentWith(promised, lab.AgentOptions{AWS: aws.URL, Flags: []string{"--lifespan=enforce", "--lifespan-protect", "--asg-protect"}}),
		s.agent(drained, "--lifespan=label"),
	}
	lifespanStartDrain(s, drained)
	s.waitSignalled(drained, "slow")
	lifespanWaitShown(s, drained, lifespan.Label, "13")
	s.waitNode(drained, "the cordon's taint", func(n *corev1.Node) bool { return lab.HasTaint(n, corev1.TaintNodeUnschedulable) })
	s.eventually("scale-in protection", func() error { return lab.Want(aws.Instance(promised.InstanceID).Protected, "there is none") })
	for _, agent := range agents {
		agent.Kill()
	}

	job := webhookRendered[batchv1.Job](s, webhookChart(s, s.namespace), "Job").Spec.Template.Spec
	args := append(job.Containers[0].Args, "--kubeconfig="+webhookKubeconfig(s, s.namespace, job.ServiceAccountName))
	run := func(flags ...string) lab.Result {
		result, err := lab.Exec(s.ctx, []string{"AWS_ENDPOINT_URL=" + aws.URL}, slices.Concat(args, flags)...)
		must(t, err)
		return result
	}

	marked := marks()
	var dry lab.Result
	s.eventually("the Job's rights to take effect", func() error { dry = run("--dry-run"); return lab.Want(dry.Code == 0, "%s", dry) })
	if !containsAll(dry.Stdout, "would remove taint "+lifespan.DefaultTaintKey, "would remove cordon", "would remove scale-in protection", "would remove the Lease") {
		t.Errorf("a dry run says: %s", dry)
	}
	must(t, matches(marked)())

	// AWS's refusal is an error, and does not keep the taint.
	aws.Fail("SetInstanceProtection", awsfake.Denied())
	if got := run(); got.Code != 1 || !containsAll(got.Stdout, promised.InstanceID, "still protected") || lab.HasTaint(s.getNode(promised), lifespan.DefaultTaintKey) {
		t.Errorf("while AWS refuses: %s", got)
	}
	aws.Fail("SetInstanceProtection", awsfake.Fault{})
	got := run("-o", "json")
	var report cleanup.Report
	must(t, json.Unmarshal([]byte(got.Stdout), &report))
	if got.Code != 0 || len(report.Entries) != 1 || aws.Instance(promised.InstanceID).Protected {
		t.Errorf("the second run: %s", got)
	}

	s.eventually("the Nodes to be as they were", matches(before))
	left, err := leases.List(s.ctx, metav1.ListOptions{})
	if err != nil || len(left.Items) != 1 || left.Items[0].Name != "someone-elses" {
		t.Errorf("the Leases left are %v: %v", left, err)
	}
	if got := run(); got.Code != 0 || !strings.HasPrefix(got.Stdout, "Nothing to clean up") {
		t.Errorf("the third run: %s", got)
	}
	s.pod("afterwards")
}

func TestCleanupRegistersWhatADrainDeregistered(t *testing.T) {
	s := newScene(t)
	node, aws := s.node("a"), awsfake.ForTest(t)
	own := []awsfake.Target{{ID: node.InstanceID, Port: 30080}}
	web := aws.AddTargetGroup("web", 0, own...)
	agent := asgAgent(s, node, aws, "--target-group=web")
	lifespanStartDrain(s, node)
	s.eventually("the node to leave its balancer", func() error { return lab.Want(len(aws.Registered(web)) == 0, "it has not") })
	agent.Kill()
	run := func() lab.Result {
		result, err := lab.Exec(s.ctx, []string{"KUBECONFIG=" + s.Kubeconfig, "AWS_ENDPOINT_URL=" + aws.URL},
			"cleanup", "--namespace="+s.namespace, "--selector="+sceneLabel+"="+s.namespace)
		must(t, err)
		return result
	}

	aws.Fail("RegisterTargets", awsfake.Denied())
	if got := run(); got.Code != 1 || s.getNode(node).Spec.Unschedulable {
		t.Errorf("while AWS refuses: %s", got)
	}
	aws.Fail("RegisterTargets", awsfake.Fault{})
	if got := run(); got.Code != 0 || !slices.Equal(aws.Registered(web), own) || !asgInService(s.getNode(node)) {
		t.Errorf("the targets are %v after the second run: %s", aws.Registered(web), got)
	}
}
