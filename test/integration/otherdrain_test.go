//go:build integration

package integration

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// pastAnswer is a start that a stamp alone does not cover.
var pastAnswer = template(lab.ReadyAfter(otherdrain.AnswerTime + 7*time.Second))

func TestKubectlDrainLeavesNoServiceShort(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("one", 1, node, pastAnswer)
	s.service("guarded", 1, node)
	s.budget("guarded", 1)
	s.service("three", 3, node)
	s.budget("three", 2)
	s.service("recreated", 1, node, func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
	agent, webhook := s.protect(node)

	s.cordon(node, true)
	s.waitDrained(s.kubectlDrain(node, "--dry-run=server", "--pod-selector=app=one"))
	if pod := s.livePods("one")[0]; otherdrain.IsStamped(&pod) {
		t.Error("a dry run has stamped a pod")
	}
	s.waitDrained(s.kubectlDrain(node, "--grace-period=17"))
	for app, pods := range map[string]int{"one": 1, "guarded": 1, "three": 3} {
		s.waitSettled(app, pods)
		s.expectNeverBelow(app, pods)
	}
	if old := node.Run("recreated"); surge.IsMarked(old.Pod) || node.Run("one").Grace != 17*time.Second {
		t.Errorf("the pod that may not surge has %v, and the other got a grace of %s", old.Pod.Annotations, node.Run("one").Grace)
	}
	if n := s.getNode(node); n.Annotations[departure.RecordAnnotation] != "" || lab.HasTaint(n, departure.DrainingTaint) ||
		slices.ContainsFunc(s.requests(node), func(r lab.Request) bool { return r.Resource == "leases" && containsAll(r.Name, "slot") }) {
		t.Errorf("the agent has made the drain its own: %v", n)
	}

	s.waitMetric(agent, 1, "other_drains_total", "tool=cordon")
	s.waitMetric(agent, 5, "surges_total", "outcome=replaced")
	if held, err := lab.Scrape(s.ctx, webhook.Metrics, "nodesteward_webhook_requests_total", "hook=other-drains", "result=denied"); held < 6 {
		t.Errorf("the webhook counts %v refusals (%v)", held, err)
	}
	s.waitEvent(node, "OtherDrainStarted", "admin")
	s.waitEvent(node, "OtherDrainFinished", "drained")
	s.waitSays([]string{"status", node.Name}, "leaving", "Drained by: admin", "empty since")
	s.waitSays([]string{"history", "--pod", s.namespace + "/" + node.Run("one").Pod.Name}, "was evicted", "drained by admin", "before the signal")
	s.waitSays([]string{"history", "--workload", s.namespace + "/recreated"}, "other-tool (admin)")

	s.cordon(node, false)
	s.waitSays([]string{"status", node.Name}, "in-service")
	s.waitSays([]string{"history", "--node", node.Name}, "drained by admin", "6 stopped", "Back in service")
}

func (s *scene) waitSays(command []string, words ...string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%v to say %q", command, words), func() error {
		result := s.exec(command...)
		return lab.Want(containsAll(result.Stdout, words...), "it gives %s", result)
	})
}

func TestACordonAloneMovesNothingAndAnAbandonedDrainIsUndone(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a"), s.node("b")
	s.service("web", 1, node)
	s.budget("web", 1)
	s.setFull(spare, true)
	agent, _ := s.protect(node)

	s.cordon(node, true)
	s.consistently(3*time.Second, "the pod to be left alone", func() error { return lab.Want(len(s.livePods("web")) == 1, "it has surged") })
	kubectl := s.kubectlDrain(node)
	s.waitSurged("web", 2)
	s.waitEvent(node, "OtherDrainStarted")
	s.waitSays([]string{"status", node.Name}, "Drained by")
	must(t, agent.Restart(s.ctx))
	kubectl.Kill()
	s.cordon(node, false)
	s.waitSettled("web", 1)
	must(t, lab.Want(node.Run("web").Serving(), "the pod was signalled"))
	s.waitEvent(node, "OtherDrainFinished", "cancelled", "admin")

	s.setFull(spare, false)
	s.waitDrained(s.kubectlDrain(node))
	s.expectNeverBelow("web", 1)
}

// An update of an EKS node group may only taint the node. The descheduler marks none, and tries once.
func TestATaintIsEnoughAndOneTryToo(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node)
	s.service("unmarked", 1, node)
	agent, _ := s.protect(node)

	if s.isPutOff(node, "unmarked") {
		t.Error("an eviction from a node that takes pods was put off")
	}
	s.taint(node, "eks.amazonaws.com/nodegroup", true)
	if !s.isPutOff(node, "web") {
		t.Fatal("the eviction went through")
	}
	s.waitSignalled(node, "web")
	s.expectNeverBelow("web", 1)
	s.waitMetric(agent, 1, "other_drains_total", "tool=eks")
}

func TestAPodThatTheAgentsOwnDrainHasSurgedIsHeldAgainstAnyEvictor(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a"), s.node("b")
	s.service("web", 1, node)
	s.setFull(spare, true)
	s.protect(node)

	s.request(node, 0)
	s.waitSurged("web", 2)
	s.consistently(otherdrain.AnswerTime+time.Second, "the hold", func() error { return lab.Want(s.isPutOff(node, "web"), "the eviction went through") })
	s.setFull(spare, false)
	s.waitFinished(node)
	s.expectNeverBelow("web", 1)
}

func TestAnotherToolsDrainEndsWhateverGoesWrong(t *testing.T) {
	t.Parallel()
	type parts struct {
		*scene
		node, spare *lab.Node
		agent       *lab.Agent
		webhook     *lab.Webhook
	}
	full := func(p parts) { p.setFull(p.spare, true) }
	for name, test := range map[string]struct {
		// timeout is --surge-timeout. Where it is long, the drain must not wait for it.
		timeout        string
		before, during func(parts)
	}{
		"the webhook is down":   {"1h", func(p parts) { p.webhook.Kill() }, nil},
		"the webhook hangs":     {"1h", func(p parts) { p.webhook.Signal(syscall.SIGSTOP) }, nil},
		"the webhook goes down": {"1h", full, func(p parts) { p.webhook.Kill() }},
		"the agent is dead":     {"1h", func(p parts) { p.agent.Kill() }, nil},
		"the agent is too old": {"1h", func(p parts) {
			p.agent.Kill()
			must(p.t, p.node.Update(p.ctx, func(n *corev1.Node) { n.Annotations[departure.ReportAnnotation] = `{"version":1,"release":"v0.1.0"}` }))
		}, nil},
		"the agent dies":          {"20s", full, func(p parts) { p.agent.Kill() }},
		"there is no room":        {"20s", full, func(parts) {}},
		"the replacement crashes": {"20s", func(p parts) { p.spare.StopKubelet() }, func(p parts) { p.failPull("web") }},
	} {
		t.Run(name, func(t *testing.T) {
			p := parts{scene: newScene(t)}
			p.node, p.spare = p.scene.node("a"), p.scene.node("b")
			p.service("web", 1, p.node)
			p.agent, p.webhook = p.protect(p.node, "--surge-timeout="+test.timeout)
			test.before(p)
			kubectl := p.kubectlDrain(p.node)
			if test.during != nil {
				p.waitSurged("web", 2)
				test.during(p)
			}
			p.waitDrained(kubectl)
			if grace := p.node.Run("web").Grace; grace != 30*time.Second {
				t.Errorf("the pod got a grace of %s", grace)
			}
			p.setFull(p.spare, false)
			must(t, p.spare.StartKubelet(p.ctx))
			p.waitSettled("web", 1)
		})
	}
}

func TestAForgedMarkHoldsAPodNoLongerThanTheLongestHold(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.evictionWebhook("--surge-timeout=1m")
	forge := func(app string, hold time.Duration) {
		s.service(app, 1, node)
		mark := fmt.Sprintf(`{"version":1,"holdUntil":%q}`, time.Now().Add(hold).Format(time.RFC3339))
		_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, node.Run(app).Pod.Name, types.MergePatchType,
			fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, surge.MarkAnnotation, mark), metav1.PatchOptions{})
		must(t, err)
	}
	forge("greedy", 24*time.Hour)
	forge("modest", time.Minute)
	if greedy, modest := s.isPutOff(node, "greedy"), s.isPutOff(node, "modest"); greedy || !modest {
		t.Errorf("a day is held: %t; a minute is held: %t", greedy, modest)
	}
	s.agent(node)
	s.waitSettled("modest", 1)
}

func TestCleanupEndsAHoldAndRemovesStamps(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a", lab.NodeLabel("karpenter.sh/nodepool", "default")), s.node("b")
	s.service("web", 1, node)
	s.service("own", 1, node, template(lab.Annotation(departure.DoNotDisruptAnnotation, "true")))
	s.service("declined", 1, node, func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
	manifest, _ := policyInstallCleanup(s, spare)
	s.setFull(spare, true)
	agent, _ := s.protect(node)

	s.taint(node, "karpenter.sh/disrupted", true)
	for _, app := range []string{"web", "own", "declined"} {
		must(t, lab.Want(s.isPutOff(node, app), "the eviction of %s went through", app))
	}
	s.waitSurged("web", 2)
	s.waitSurged("own", 2)
	s.eventually("Karpenter's annotation", func() error {
		_, err := time.ParseDuration(node.Run("web").Pod.Annotations[departure.DoNotDisruptAnnotation])
		return err
	})
	agent.Kill()

	job := webhookRendered[batchv1.Job](s, manifest, "Job").Spec.Template.Spec
	result, err := lab.Exec(s.ctx, nil, append(job.Containers[0].Args,
		"--kubeconfig="+webhookKubeconfig(s, s.namespace, job.ServiceAccountName), "--selector="+sceneLabel+"="+s.namespace)...)
	if err != nil || result.Code != 0 || !containsAll(result.Stdout, departure.StampAnnotation, departure.DoNotDisruptAnnotation) {
		t.Fatalf("%v: %s", err, result)
	}
	for app, want := range map[string]string{"web": "", "own": "true", "declined": ""} {
		s.waitSettled(app, 1)
		if pod := s.livePods(app)[0]; pod.Spec.NodeName != node.Name || pod.Annotations[departure.DoNotDisruptAnnotation] != want {
			t.Errorf("%s is on %s with %v", app, pod.Spec.NodeName, pod.Annotations)
		}
	}
}
