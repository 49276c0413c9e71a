package deploy_test

import (
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

const aks, gke = "--values=values/aks.yaml", "--values=values/gke.yaml"

func TestCloudValuesBecomeFlags(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		aks + " --set=azure.approveEvents=true":  "--imds-endpoint=azure --cloud=azure --on-spot=drain --on-asg=drain --azure-approve-events=true",
		gke + " --set=gce.preemptionNotice=120s": "--imds-endpoint=gce --cloud=gce --gce-preemption-notice=120s",
	} {
		got := agentPod(t, render(t, strings.Fields(args)...)).Containers[0].Args
		for flag := range strings.FieldsSeq(want) {
			if !slices.Contains(got, flag) {
				t.Errorf("%s: %s is not among %v", args, flag, got)
			}
		}
	}
}

func TestGKEWouldAdmitEveryPodOfTheChart(t *testing.T) {
	t.Parallel()
	m := render(t, gke)
	classes := find[corev1.ResourceQuota](t, m, "ResourceQuota", "nodesteward").Spec.ScopeSelector.MatchExpressions[0].Values
	if class := agentPod(t, m).PriorityClassName; !slices.Contains(classes, class) {
		t.Errorf("the quota for %v does not cover %s", classes, class)
	}
	if class := find[batchv1.Job](t, m, "Job", "nodesteward-cleanup").Spec.Template.Spec.PriorityClassName; class != "" {
		t.Errorf("cleanup runs once the quota is gone, but has the class %s", class)
	}
}

func TestValuesOfAnotherCloudAreRefused(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"imdsEndpoint=azure,cloud=gce":                                 "cloud is gce",
		"imdsEndpoint=azure,asg.hook=nodesteward":                      "asg.hook works only on aws",
		"imdsEndpoint=azure,asg.deadline=5m":                           "asg.deadline works only on aws",
		"imdsEndpoint=gce,notices.expiry=replace":                      "notices.expiry=replace works only on aws",
		"imdsEndpoint=http://[::1]:1,cloud=gce,balancers.classic={lb}": "balancers.classic works only on aws",
		"azure.approveEvents=true":                                     "azure.approveEvents works only on azure",
		"imdsEndpoint=none,cloud=azure,azure.approveEvents=true":       "needs a metadata service",
		"gce.preemptionNotice=120s":                                    "gce.preemptionNotice works only on gce",
		"imdsEndpoint=gce,gce.preemptionNotice=30s":                    "preemptionNotice",
	} {
		if _, refusal := tryRender(t, "--set="+values); !strings.Contains(refusal, want) {
			t.Errorf("%s: got %q, want a refusal with %q", values, refusal, want)
		}
	}
}
