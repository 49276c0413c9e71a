//go:build integration

package integration

import (
	"context"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

func doctorCreateJob(ctx context.Context, cluster *lab.Cluster, namespace, name string, spec batchv1.JobSpec, options ...lab.PodOption) error {
	spec.Template = lab.Template(name, options...)
	spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	_, err := cluster.Client.BatchV1().Jobs(namespace).Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	return err
}

// The Job controller is the judge of what doctor predicts.
func TestDoctorNamesTheJobsThatAnEvictionFails(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	jobs := s.Client.BatchV1().Jobs(s.namespace)
	t.Cleanup(func() {
		must(t, jobs.DeleteCollection(context.WithoutCancel(s.ctx), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}, metav1.ListOptions{}))
	})
	onDisruption := func(action batchv1.PodFailurePolicyAction) *batchv1.PodFailurePolicy {
		return &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}},
		}}}
	}
	specs := map[string]batchv1.JobSpec{
		"once":    {BackoffLimit: new(int32(0))},
		"twice":   {BackoffLimit: new(int32(1))},
		"ignores": {BackoffLimit: new(int32(0)), PodFailurePolicy: onDisruption(batchv1.PodFailurePolicyActionIgnore)},
		"strict":  {PodFailurePolicy: onDisruption(batchv1.PodFailurePolicyActionFailJob)},
		"indexed": {BackoffLimitPerIndex: new(int32(0)), CompletionMode: new(batchv1.IndexedCompletion), Completions: new(int32(1))},
	}
	for name, spec := range specs {
		must(t, doctorCreateJob(s.ctx, s.Cluster, s.namespace, name, spec, lab.OnNode(node)))
	}
	pods, ofJobs := s.Client.CoreV1().Pods(s.namespace), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel, FieldSelector: "status.phase=Running"}
	var running *corev1.PodList
	s.eventually("the Jobs to run", func() (err error) {
		running, err = pods.List(s.ctx, ofJobs)
		return lab.Want(err == nil && len(running.Items) == len(specs), "%d do (%v)", len(running.Items), err)
	})
	predicted := commandsFindings(s)

	for _, pod := range running.Items {
		must(t, pods.EvictV1(s.ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: s.namespace}}))
	}
	for name := range specs {
		var failed bool
		s.eventually("the Job "+name+" to fail or run again", func() error {
			job, err := jobs.Get(s.ctx, name, metav1.GetOptions{})
			must(t, err)
			failed = slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobFailed })
			return lab.Want(failed || len(node.RunsOf(name)) > 1, "its status is %+v", job.Status)
		})
		if warned := slices.Contains(predicted, "job-fails "+name); warned != failed {
			t.Errorf("Job %s: doctor warned: %t, the Job failed: %t", name, warned, failed)
		}
	}
}
