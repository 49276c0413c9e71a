//go:build integration

package integration

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/cleanup"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// strandedSurge is a single-replica Deployment whose agent was killed while the replacement was starting.
type strandedSurge struct {
	*scene
	leaving          *lab.Node
	old, replacement *corev1.Pod
	// jobArgs have the flags and the token of the chart's Job.
	jobArgs []string
}

func strandSurge(t *testing.T, drainFlags ...string) *strandedSurge {
	s := &strandedSurge{scene: newScene(t)}
	s.leaving = s.node("leaving")
	_, err := s.Client.AppsV1().Deployments(s.namespace).Create(s.ctx, lab.Deployment("web", 1, s.pinned(lab.ReadyAfter(time.Hour))...), metav1.CreateOptions{})
	must(t, err)
	s.old = s.waitPodOn(s.leaving)
	s.finishStart(s.old)
	spare := s.node("spare")
	manifest, _ := policyInstallCleanup(s.scene, spare)
	job := webhookRendered[batchv1.Job](s.scene, manifest, "Job").Spec.Template.Spec
	s.jobArgs = append(job.Containers[0].Args, "--kubeconfig="+webhookKubeconfig(s.scene, s.namespace, job.ServiceAccountName))

	agent := s.agent(s.leaving)
	lifespanStartDrain(s.scene, s.leaving, drainFlags...)
	s.replacement = s.waitPodOn(spare)
	agent.Kill()
	s.wantStranded()
	return s
}

func (s *strandedSurge) waitPodOn(node *lab.Node) *corev1.Pod {
	s.eventually("a pod on "+node.Name, func() error { return lab.Want(len(node.RunsOf("web")) > 0, "there is none") })
	return node.Run("web").Pod
}

// finishStart cuts a pod's hour of starting short, and waits until it is ready.
func (s *strandedSurge) finishStart(pod *corev1.Pod) {
	pods := s.Client.CoreV1().Pods(s.namespace)
	s.eventually(pod.Name+" to be ready", func() error {
		current, err := pods.Get(s.ctx, pod.Name, metav1.GetOptions{})
		if err != nil || current.Status.Phase == corev1.PodRunning {
			return err
		}
		maps.Copy(current.Annotations, lab.Template("", lab.ReadyAfter(0)).Annotations)
		_, err = pods.Update(s.ctx, current, metav1.UpdateOptions{})
		return lab.Want(false, "it is %s; the update gave %v", current.Status.Phase, err)
	})
}

func (s *strandedSurge) pods() []corev1.Pod {
	list, err := s.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{LabelSelector: lab.AppLabel + "=web"})
	must(s.t, err)
	return list.Items
}

func (s *strandedSurge) wantStranded() {
	s.t.Helper()
	if pods := s.pods(); len(pods) != 2 || !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return surge.IsDetached(&p) && p.DeletionTimestamp == nil }) {
		s.t.Fatalf("want a surged pod and its replacement, got %v", pods)
	}
}

// cleanUp runs the Job's command on the nodes with these labels, and returns what it says about the old pod.
func (s *strandedSurge) cleanUp(selector string, wantCode int, flags ...string) cleanup.Entry {
	s.t.Helper()
	result, err := lab.Exec(s.ctx, nil, slices.Concat(s.jobArgs, flags, []string{"--selector=" + sceneLabel + "=" + s.namespace + selector, "-o", "json"})...)
	must(s.t, err)
	var report cleanup.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.Code != wantCode {
		s.t.Fatalf("%v: %s", err, result)
	}
	for _, entry := range report.Entries {
		if entry.Object == "pod/"+s.namespace+"/"+s.old.Name {
			return entry
		}
	}
	return cleanup.Entry{}
}

func (s *strandedSurge) waitOnly(want *corev1.Pod) {
	s.t.Helper()
	s.eventually("only "+want.Name+" to be left, with its ReplicaSet", func() error {
		pods := s.pods()
		return lab.Want(len(pods) == 1 && pods[0].UID == want.UID && pods[0].DeletionTimestamp == nil && !surge.IsMarked(&pods[0]) &&
			len(pods[0].OwnerReferences) == 1 && metav1.GetControllerOf(&pods[0]).UID == s.old.OwnerReferences[0].UID, "there are %v", pods)
	})
}

func TestCleanupGivesASurgedPodBackWhileItsReplacementStarts(t *testing.T) {
	s := strandSurge(t)
	replicaSet := "ReplicaSet " + s.old.OwnerReferences[0].Name
	if got := s.cleanUp("", 0, "--dry-run"); got.ReturnedTo != replicaSet {
		t.Errorf("a dry run says %+v", got)
	}
	if got := s.cleanUp(","+corev1.LabelHostname+"!="+s.leaving.Name, 0); got.Object != "" {
		t.Errorf("a run on the other node says %+v", got)
	}
	s.wantStranded()

	if got := s.cleanUp("", 0); got.ReturnedTo != replicaSet {
		t.Errorf("it says %+v", got)
	}
	s.waitOnly(s.old)
	if got := s.cleanUp("", 0); got.Object != "" {
		t.Errorf("a second run says %+v", got)
	}
}

func TestCleanupDeletesASurgedPodWhoseReplacementIsReady(t *testing.T) {
	s := strandSurge(t)
	s.finishStart(s.replacement)
	if got := s.cleanUp("", 0, "--dry-run"); !slices.Equal(got.Removed, []string{"the pod"}) {
		t.Errorf("a dry run says %+v", got)
	}
	s.wantStranded()

	s.cleanUp("", 0)
	s.waitOnly(s.replacement)
	if grace := s.waitSignalled(s.leaving, "web").Grace; grace != 30*time.Second {
		t.Errorf("the old pod got a grace of %v", grace)
	}
}

func TestCleanupEndsASurgeOnANodeThatStaysCordoned(t *testing.T) {
	s := strandSurge(t, "--within=10m")
	s.cleanUp("", 1)
	s.waitOnly(s.old)
	if !s.getNode(s.leaving).Spec.Unschedulable {
		t.Error("the node takes pods inside its deadline")
	}
}
