//go:build integration

package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestNeighbourOpensItsBudgetOnceTheNodeIsCordoned(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("primary")
	s.budget("primary", 1)
	s.agent(node)

	command := requestStart(s, node)
	s.waitNode(node, "the cordon", spotMarked)
	asgLiftBudget(s, "primary")
	requestWaitExit(s, command, 0, "drained")
}

func TestNeighbourMovesItsPodOnARealEviction(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("vm")
	s.admit(registrationv1.Create, "pods/eviction", 10*time.Second, func(ctx context.Context, r *admissionv1.AdmissionRequest) string {
		if !*r.DryRun {
			_ = s.Client.CoreV1().Pods(s.namespace).Delete(ctx, r.Name, metav1.DeleteOptions{})
		}
		return "the virtual machine is being migrated"
	})
	s.agent(node)
	requestWaitExit(s, requestStart(s, node), 0, "drained")
}

func TestNeighboursFinalizerOnAFinishedPodHoldsNothingUp(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	finalizer := func(pod *corev1.PodTemplateSpec) { pod.Finalizers = []string{"example.com/never"} }
	s.pod("finished", finalizer)
	_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, "finished", types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
	must(t, err)
	s.pod("running", finalizer, lab.ExitAfter(2*time.Second))
	s.agent(node)

	requestWaitExit(s, requestStart(s, node), 0, "drained")
	if node.Run("running").Exited.IsZero() {
		t.Error("the drain did not wait for the running pod")
	}
	s.waitSignalled(node, "finished")
}

func TestNeighboursExclusionLabelOfFalseIsTrueWhileDraining(t *testing.T) {
	s := newScene(t)
	node := s.node("a", lab.NodeLabel(corev1.LabelNodeExcludeBalancers, "false"))
	agent := s.agent(node)

	requestWaitExit(s, requestStart(s, node), 0, "drained")
	if value := s.getNode(node).Labels[corev1.LabelNodeExcludeBalancers]; value != "true" {
		t.Errorf("while draining, the label is %q", value)
	}
	must(t, agent.Restart(s.ctx))
	requestWaitExit(s, requestStart(s, node, "--cancel"), 0, "back in service")
	if value := s.getNode(node).Labels[corev1.LabelNodeExcludeBalancers]; value != "false" {
		t.Errorf("afterwards, the label is %q", value)
	}
}

func TestNeighboursSafeToEvictHoldsAutomaticDrainsOnly(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("build", lab.Annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"))
	s.agent(node, "--on-rebalance=drain", "--rebalance-min-age=0")

	node.IMDS.SetRebalance(time.Now())
	s.waitEvent(node, "DrainBlocked", "build", "safe-to-evict")
	if !node.Run("build").Serving() || s.getNode(node).Spec.Unschedulable {
		t.Fatal("the rebalance has touched the node")
	}
	requestWaitExit(s, requestStart(s, node, "--force"), 0, "drained") // the pod has no controller
}

func TestNeighboursDaemonSetKeepsItsPodDuringADrain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.daemonSet("csi")
	s.daemonSet("logs", lab.Annotation(departure.StopOnDrainAnnotation, "true"))
	s.pod("held")
	s.budget("held", 1)
	s.agent(node)

	node.IMDS.SetTargetState("Terminated")
	s.waitNode(node, "the mark", spotMarked)
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, node.Run("csi").Pod.Name, metav1.DeleteOptions{}))
	s.eventually("the daemon to return, as one that belongs here", func() error {
		set, err := s.Client.AppsV1().DaemonSets(s.namespace).Get(s.ctx, "csi", metav1.GetOptions{})
		must(t, err)
		return lab.Want(len(node.RunsOf("csi")) == 2 && set.Status.NumberReady == 1 && set.Status.NumberMisscheduled == 0, "its status is %+v", set.Status)
	})

	asgLiftBudget(s, "held")
	s.waitExited(node, "logs")
	s.waitNode(node, "the taint to keep the stopped daemon away", func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == departure.DrainingTaint && t.Effect == corev1.TaintEffectNoSchedule
		})
	})
}

func TestNeighbourAgentOnTheSameNodeSettles(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.agent(node)
	s.agent(node)

	// One agent is sure to have its own idea of when the notice came.
	node.IMDS.SetTargetState("Standby")
	s.waitFinished(node)
	s.eventually("the Node to be left alone", func() error {
		before := s.getNode(node).ResourceVersion
		time.Sleep(5 * time.Second)
		return lab.Want(s.getNode(node).ResourceVersion == before, "it is still being written")
	})
	must(t, lab.Want(spotMarked(s.getNode(node)), "the marks are gone"))
}

func TestNeighbourAgentWithOtherFlagsIsNotFoughtForEver(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	agent := s.agent(node, "--max-lifespan=14d")
	s.agent(node, "--max-lifespan=10d")
	s.eventually("the Node to be left alone", func() error {
		before := s.getNode(node).ResourceVersion
		time.Sleep(5 * time.Second)
		return lab.Want(s.getNode(node).ResourceVersion == before, "it is still being written")
	})
	s.pod("web")
	s.signalledBy(node, "web", spotNotice(node, time.Minute))
	must(t, lab.Want(agent.Running() && s.getNode(node).Spec.Unschedulable, "the node is not cordoned"))
}

func TestRequestsSpentDeadlineOverridesNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.agent(node)
	s.request(node, 3*time.Second)
	time.Sleep(time.Until(s.waitFinished(node).Notices[0].Seen.Add(4 * time.Second)))

	s.budget("late", 1)
	_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.ctx, lab.Pod("late", s.pinned(lab.Select("waits", "here"), lab.TolerateAll(), lab.SafeToEvict())...), metav1.CreateOptions{})
	must(t, err)
	// A budget lets a Pending pod go, so this one is Running by the time that it is bound.
	_, err = s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, "late", types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status")
	must(t, err)
	must(t, node.Update(s.ctx, func(n *corev1.Node) { n.Labels["waits"] = "here" }))
	s.eventually("the pod's eviction to be refused again and again", func() error {
		must(t, lab.Want(node.Run("late").Signalled.IsZero(), "its budget was overridden"))
		return lab.Want(len(evictionCalls(s, node, "create", "pods/eviction", "late")) >= 3, "too few")
	})
}

func TestRequestsEditedDeadlineIsFollowed(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("db")
	s.budget("db", 1)
	s.agent(node)

	s.request(node, 10*time.Minute)
	first := s.waitRecord(node, "the first deadline", func(r departure.Record) bool { return r.IsLeaving() }).Deadline
	s.request(node, time.Hour)
	s.waitRecord(node, "the new deadline", func(r departure.Record) bool { return r.Deadline.Sub(first) == 50*time.Minute })
}

func TestRequestWithTheSameIDStartsANewDrain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("build", lab.Annotation(departure.DoNotDisruptAnnotation, "true"))
	s.agent(node, "--drain-timeout=10s")
	s.request(node, 0)
	s.waitEvent(node, "gave-up")

	s.annotate(node, departure.RequestAnnotation, "")
	s.waitNode(node, "the agent to forget the request", func(n *corev1.Node) bool {
		history := n.Annotations[departure.PastAnnotation]
		return history != "" && !strings.Contains(history, "request/any")
	})
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "build", metav1.DeleteOptions{}))
	s.request(node, 0)
	s.waitFinished(node)
}

func TestRollbackCarriesOnANewerAgentsDrain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("db", lab.Grace(5*time.Second))
	s.budget("db", 1)
	now, deadline := time.Now().UTC(), time.Now().UTC().Add(45*time.Second)
	s.annotate(node, departure.RecordAnnotation, fmt.Sprintf(`{"version":1,"action":"drain","cause":"tomorrow","deadline":%[2]q,"since":%[1]q,
		"started":%[1]q,"nodeUID":%[3]q,"notices":[{"source":"tomorrow","id":"1","seen":%[1]q,"newInNotice":1}],
		"progress":{"leaving":%[1]q,"newInProgress":[2]},"newInRecord":{"a":3}}`, now.Format(time.RFC3339), deadline.Format(time.RFC3339), s.getNode(node).UID))
	s.agent(node)

	s.waitNode(node, "the drain to go on", spotMarked)
	spotSignalledInTime(t, s.waitSignalled(node, "db"), deadline)
	s.waitFinished(node)
	if text := s.getNode(node).Annotations[departure.RecordAnnotation]; !containsAll(text, `"newInNotice":1`, `"newInProgress":[2]`, `"newInRecord":{"a":3}`) {
		t.Errorf("the record has lost fields: %s", text)
	}
}
