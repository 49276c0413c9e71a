//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// evictionCalls returns the agent's calls with this verb and resource, for one pod or, with no name, for all.
func evictionCalls(s *scene, node *lab.Node, verb, resource, name string) []lab.Request {
	s.t.Helper()
	return slices.DeleteFunc(s.requests(node), func(r lab.Request) bool {
		return r.Verb != verb || r.Resource != resource || name != "" && r.Name != name
	})
}

func evictionDisrupted(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
}

func TestEvictionOverridesABudgetOnlyAtTheLastSafeMoment(t *testing.T) {
	const grace, margin = 10 * time.Second, 20 * time.Second
	s := newScene(t)
	node := s.node("a")
	s.pod("held", lab.Grace(grace))
	s.budget("held", 1)
	s.pod("protected", lab.Annotation(departure.DoNotDisruptAnnotation, "true"), lab.Grace(grace))
	s.pod("endless", lab.Grace(time.Hour), lab.ExitAfter(time.Hour))
	agent := s.agent(node)

	deadline := spotNotice(node, 45*time.Second)
	held := s.waitExited(node, "held")
	if early := deadline.Add(-margin - grace).Sub(held.Signalled); early > time.Second {
		t.Errorf("the budget was overridden %v earlier than needed", early)
	}
	if held.Grace != grace || !evictionDisrupted(held.Pod) {
		t.Errorf("the pod had a grace of %v and the conditions %v", held.Grace, held.Pod.Status.Conditions)
	}
	for _, app := range []string{"held", "protected", "endless"} {
		spotSignalledInTime(t, s.waitSignalled(node, app), deadline)
	}
	s.waitEvent(node, "PodBlocked", s.namespace+"/held", "budget")
	s.waitMetric(agent, 1, "pods_total", "outcome=overridden")
	s.waitMetric(agent, 2, "pods_total", "outcome=evicted")
	evictions, deletes := evictionCalls(s, node, "create", "pods/eviction", "held"), evictionCalls(s, node, "delete", "pods", "")
	if len(evictions) < 3 || len(deletes) != 2 {
		t.Errorf("want repeated evictions, one dry run of a delete and one delete, got %v and %v", evictions, deletes)
	}
}

func TestEvictionDeletesThoughTheConditionCannotBeSet(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	must(t, s.Apply(s.ctx, strings.NewReader(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}]
  validations: [{expression: 'request.userInfo.username == "admin"'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, s.namespace)), "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"))
	s.pod("held", lab.Grace(5*time.Second))
	s.budget("held", 1)
	s.agent(node)

	deadline := spotNotice(node, 35*time.Second)
	held := s.waitSignalled(node, "held")
	spotSignalledInTime(t, held, deadline)
	if evictionDisrupted(held.Pod) {
		t.Error("the policy did not refuse the condition")
	}
}

func TestEvictionWithoutADeadlineNeverOverrides(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("held", lab.Grace(time.Second))
	s.budget("held", 1)
	s.agent(node)

	// Without a hook, nothing says how long the group will wait.
	node.IMDS.SetTargetState("Terminated")
	s.eventually("the eviction to be tried again and again", func() error {
		return lab.Want(len(evictionCalls(s, node, "create", "pods/eviction", "held")) >= 5, "too few")
	})
	must(t, lab.Want(node.Run("held").Serving(), "the pod was signalled"))

	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "held", metav1.DeleteOptions{}))
	if p := s.waitFinished(node).Progress; p.Evicted != 1 || p.Overridden != 0 {
		t.Errorf("got %+v, want one pod evicted", p)
	}
}

func TestEvictionNamesEachBlockerAndTheRestLeave(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("free")
	s.pod("one-budget")
	s.budget("one-budget", 1)
	s.pod("two-budgets")
	for _, name := range []string{"first", "second"} {
		budget := lab.Budget("two-budgets", 0)
		budget.Name = name
		must(t, s.ApplyBudget(s.ctx, s.namespace, budget))
	}
	s.pod("stopping", lab.Grace(time.Hour), lab.ExitAfter(time.Hour))
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "stopping", metav1.DeleteOptions{}))
	agent := s.agent(node)

	spotNotice(node, 2*time.Minute)
	s.waitExited(node, "free")
	s.waitEvent(node, "PodBlocked", "/one-budget", "disruption budget one-budget")
	s.waitEvent(node, "PodBlocked", "/two-budgets", "more than one")
	s.waitEvent(node, "PodBlocked", "/stopping", "ends after the deadline")
	s.waitMetric(agent, 3, "departure_pods_left")
	s.waitRecord(node, "three blockers", func(r departure.Record) bool { return len(r.Progress.Blockers) == 3 })
}

func TestEvictionTiersWaitForTheOneBeforeToExit(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app", lab.ExitAfter(3*time.Second), lab.Grace(10*time.Second))
	s.pod("dns", lab.Critical(), lab.ExitAfter(2*time.Second), lab.Grace(10*time.Second))
	s.daemonSet("logs", lab.Annotation(departure.StopOnDrainAnnotation, "true"), lab.TolerateAll(), lab.Grace(10*time.Second))
	s.daemonSet("cni", lab.TolerateAll())
	s.agent(node)

	spotNotice(node, 2*time.Minute)
	record := s.waitFinished(node)
	app, dns, logs := s.waitExited(node, "app"), s.waitExited(node, "dns"), s.waitExited(node, "logs")
	if dns.Signalled.Before(app.Exited) || logs.Signalled.Before(dns.Exited) {
		t.Errorf("app exited at %v; dns ran from %v to %v; logs was signalled at %v", app.Exited, dns.Signalled, dns.Exited, logs.Signalled)
	}
	must(t, lab.Want(record.Progress.Outcome == departure.Drained, "got %+v", record.Progress))

	s.eventually("the DaemonSet to make the pod again", func() error { return lab.Want(len(node.RunsOf("logs")) > 1, "it has not") })
	s.consistently(3*time.Second, "one SIGTERM for the daemon that asked, and none for the other", func() error {
		again := node.RunsOf("logs")[1:]
		return lab.Want(len(again) == 1 && again[0].Signalled.IsZero() && node.Run("cni").Serving(), "%d more logs pods", len(again))
	})
}

func TestEvictionSparesTheAgentAndMirrorPods(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("steward", lab.Annotation(departure.StopOnDrainAnnotation, "true"))
	s.pod("static", lab.OnNode(node), lab.Annotation(corev1.MirrorPodAnnotationKey, "hash"))
	elsewhere := s.namespace + "-other"
	must(t, s.CreateNamespace(s.ctx, elsewhere))
	_, err := s.RunPod(s.ctx, elsewhere, lab.Pod("steward", lab.OnNode(node), lab.Label(lab.AppLabel, "namesake")))
	must(t, err)
	s.agent(node, "--pod-name=steward")

	spotNotice(node, 2*time.Minute)
	s.waitFinished(node)
	s.waitSignalled(node, "namesake")
	if !node.Run("steward").Serving() || !node.Run("static").Serving() {
		t.Error("the agent's own pod or the mirror pod was signalled")
	}
}

func TestEvictionTakesLateArrivalsAndGivesUpOnReturningPods(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("boomerang", 1, lab.OnNode(node), lab.ExitAfter(time.Second))
	s.agent(node)

	deadline := spotNotice(node, 2*time.Minute)
	record := s.waitFinished(node)
	if runs := len(node.RunsOf("boomerang")); runs > 6 || !strings.Contains(record.Progress.Reason, "keep coming back") {
		t.Errorf("the pod ran %d times, and the drain ended with %+v", runs, record.Progress)
	}

	_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.ctx, lab.Pod("late", lab.OnNode(node)), metav1.CreateOptions{})
	must(t, err)
	spotSignalledInTime(t, s.waitSignalled(node, "late"), deadline)
}

func TestEvictionLeavesAStatefulSetsNextPodAlone(t *testing.T) {
	s := newScene(t)
	doomed, other := s.node("doomed"), s.node("other")
	template := lab.Deployment("db", 1, s.pinned(lab.PreferNode(doomed))...).Spec
	_, err := s.Client.AppsV1().StatefulSets(s.namespace).Create(s.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec:       appsv1.StatefulSetSpec{Selector: template.Selector, Template: template.Template},
	}, metav1.CreateOptions{})
	must(t, err)
	s.eventually("db-0 to run", func() error { return lab.Want(doomed.Run("db").Serving(), "it does not") })
	s.budget("db", 1)
	s.agent(doomed)

	// While the agent is retrying, the pod goes by another hand, and its name comes back on the other node.
	spotNotice(doomed, 2*time.Minute)
	s.waitEvent(doomed, "PodBlocked", "db-0")
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "db-0", metav1.DeleteOptions{}))
	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "db", metav1.DeleteOptions{}))
	s.waitFinished(doomed)
	s.eventually("db-0 to run again", func() error { return lab.Want(other.Run("db").Serving(), "it does not") })
	s.consistently(3*time.Second, "it to stay", func() error { return lab.Want(other.Run("db").Serving(), "it was signalled") })
}

func TestEvictionOfAFullNodeTakesAtMostTwoRequestsAPod(t *testing.T) {
	const pods = 250
	s := newScene(t)
	node := s.node("a")
	var creations errgroup.Group
	creations.SetLimit(2)
	for i := range pods {
		creations.Go(func() error {
			_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.ctx, lab.Pod(fmt.Sprint("app-", i), lab.OnNode(node)), metav1.CreateOptions{})
			return err
		})
	}
	must(t, creations.Wait())
	s.agent(node)

	deadline := spotNotice(node, 2*time.Minute)
	s.waitFinished(node)
	runs := node.Runs()
	for _, run := range runs {
		spotSignalledInTime(t, s.waitSignalled(node, run.Pod.Name), deadline)
	}
	if requests := len(s.requests(node)); len(runs) != pods || requests > 2*pods {
		t.Errorf("%d of %d pods left, with %d requests", len(runs), pods, requests)
	}
}

func TestEvictionSparesAPodWhoseControllerIsItsNode(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	pod := lab.Pod("proxy", lab.OnNode(node))
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s.getNode(node), corev1.SchemeGroupVersion.WithKind("Node"))}
	_, err := s.RunPod(s.ctx, s.namespace, pod)
	must(t, err)
	s.pod("app")
	s.agent(node)
	s.waitReported(node)

	s.expect(0, []string{"drain", node.Name}, "drained")
	s.expectSignalled(node, "app", 1)
	s.expectSignalled(node, "proxy", 0)
}
