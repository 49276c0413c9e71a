package deploy_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

func TestTheManifestIsTheChart(t *testing.T) {
	committed, err := os.ReadFile("nodesteward.yaml")
	if err != nil {
		t.Fatal(err)
	}
	// Versions of Helm differ in their blank lines.
	lines := func(s string) []string { return strings.FieldsFunc(s, func(r rune) bool { return r == '\n' }) }
	rendered := render(t, "--no-hooks", "--set=createNamespace=true")
	if diff := cmp.Diff(lines(string(committed)), lines(string(rendered))); diff != "" {
		t.Errorf("deploy/nodesteward.yaml is stale; run `make manifest` (-file +chart):\n%s", diff)
	}
}

func TestTwoRendersAreIdentical(t *testing.T) {
	if diff := cmp.Diff(render(t, everything), render(t, everything)); diff != "" {
		t.Error(diff)
	}
}

func TestHostAccessGoesWithItsFeature(t *testing.T) {
	type access struct {
		HostPID, Root bool
		Paths         string
	}
	for _, tc := range []struct {
		values string
		want   access
		flags  []string
	}{
		{"--set=imdsEndpoint=none", access{true, true, "/sys/fs/cgroup /run/dbus"}, []string{"--imds-endpoint=none"}},
		{"--set=throttling.gc=false", access{false, true, "/sys/fs/cgroup /run/dbus"}, []string{"--proc-root="}},
		{"--set=throttling.enabled=false", access{false, true, "/run/dbus"}, []string{"--cgroup-root=", "--proc-root="}},
		{"--set=systemd.enabled=false", access{true, false, "/sys/fs/cgroup"}, []string{"--kubelet-unit=", "--on-shutdown=ignore"}},
		{"--set=systemd.kubeletUnit=", access{true, true, "/sys/fs/cgroup /run/dbus"}, []string{"--kubelet-unit="}},
		{"--set=systemd.kubeletUnit=,notices.shutdown=ignore", access{true, false, "/sys/fs/cgroup"}, nil},
		{"--values=values/unprivileged.yaml", access{}, nil},
		{"--values=values/k3s.yaml", access{true, true, "/sys/fs/cgroup /run/dbus"}, []string{"--kubelet-unit=k3s-agent.service"}},
		{"--values=values/rke2.yaml", access{true, true, "/sys/fs/cgroup /run/dbus"}, []string{"--kubelet-unit=rke2-agent.service"}},
	} {
		t.Run(tc.values, func(t *testing.T) {
			pod := agentPod(t, render(t, tc.values))
			agent := pod.Containers[0]
			security := agent.SecurityContext
			var paths []string
			for i, v := range pod.Volumes {
				paths = append(paths, v.HostPath.Path)
				if mount := agent.VolumeMounts[i]; mount.Name != v.Name || !mount.ReadOnly {
					t.Errorf("%s is not mounted read-only", v.Name)
				}
			}
			if got := (access{pod.HostPID, *security.RunAsUser == 0, strings.Join(paths, " ")}); got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
			if security.Privileged != nil || *security.AllowPrivilegeEscalation || !*security.ReadOnlyRootFilesystem ||
				security.Capabilities.Drop[0] != "ALL" || security.Capabilities.Add != nil {
				t.Errorf("the container is not confined: %v", security)
			}
			for _, flag := range tc.flags {
				if !slices.Contains(agent.Args, flag) {
					t.Errorf("%s is not among %q", flag, agent.Args)
				}
			}
		})
	}
}

func TestBottlerocketGetsItsSELinuxType(t *testing.T) {
	security := agentPod(t, render(t, "--values=values/bottlerocket.yaml")).Containers[0].SecurityContext
	if security.SELinuxOptions == nil || security.SELinuxOptions.Type != "super_t" {
		t.Errorf("got %v", security.SELinuxOptions)
	}
}

func TestValuesReachTheAgentAsText(t *testing.T) {
	args := agentPod(t, render(t, everything)).Containers[0].Args
	for _, want := range []string{
		// The kubelet turns $$ back into $.
		"--notify-template={\"text\": \"$$(NODE_NAME): left\"}\n",
		"--classic-lb=one", "--classic-lb=two", "--max-concurrent=3", "--max-lifespan=21", "--lifespan-protect=true",
	} {
		if !slices.Contains(args, want) {
			t.Errorf("%q is not among %q", want, args)
		}
	}
	if args := agentPod(t, render(t, "--set=lifespan.mode=false")).Containers[0].Args; !slices.Contains(args, "--lifespan=off") {
		t.Errorf("a bare off, which YAML reads as false, gave %q", args)
	}
}

func TestTheTaintComesWithTheWebhook(t *testing.T) {
	for values, want := range map[string]string{
		"lifespan.mode=auto":                        "report",
		"webhook.enabled=true":                      "auto",
		"lifespan.mode=prefer":                      "prefer",
		"lifespan.mode=report,webhook.enabled=true": "report",
	} {
		if args := agentPod(t, render(t, "--set="+values)).Containers[0].Args; !slices.Contains(args, "--lifespan="+want) {
			t.Errorf("%s: --lifespan=%s is not among %q", values, want, args)
		}
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"--set=lifespan.mode=enforce":                              "needs webhook.enabled=true",
		"--set=lifespan.asgProtect=true":                           "lifespan.asgProtect needs",
		"--set=systemd.enabled=false,systemd.beforeStopUnit=flush": "need systemd.enabled=true",
		"--set=imdsEndpoint=none,asg.hook=nodesteward":             "imdsEndpoint=none",
		"--namespace=kube-system":                                  "namespace of its own",
		"--set=notices.spot=explode":                               "spot",
		"--set=balancers.wait=30":                                  "wait",
		"--set=imdsEndpoint=":                                      "imdsEndpoint",
		"--set=enableSpotInterruptionDraining=true":                "enableSpotInterruptionDraining",
	} {
		if _, refusal := tryRender(t, values); !strings.Contains(refusal, want) {
			t.Errorf("%s: got %q, want a refusal with %q", values, refusal, want)
		}
	}
}

func TestEveryWebhookFailsOpen(t *testing.T) {
	m := render(t, everything)
	mutating := find[admissionv1.MutatingWebhookConfiguration](t, m, "MutatingWebhookConfiguration", "nodesteward-webhook")
	validating := find[admissionv1.ValidatingWebhookConfiguration](t, m, "ValidatingWebhookConfiguration", "nodesteward-webhook")
	policies := []admissionv1.FailurePolicyType{*validating.Webhooks[0].FailurePolicy}
	for _, hook := range mutating.Webhooks {
		policies = append(policies, *hook.FailurePolicy)
	}
	if diff := cmp.Diff(slices.Repeat([]admissionv1.FailurePolicyType{admissionv1.Ignore}, 5), policies); diff != "" {
		t.Error(diff)
	}
}

func TestWithCertManagerTheWebhookTouchesNoCertificate(t *testing.T) {
	m := render(t, "--set=webhook.enabled=true,webhook.certManager.enabled=true")
	for _, rule := range find[rbacv1.ClusterRole](t, m, "ClusterRole", "nodesteward-webhook").Rules {
		if !slices.Equal(rule.Resources, []string{"pods"}) && !slices.Equal(rule.Resources, []string{"nodes"}) {
			t.Errorf("it may %v %v", rule.Verbs, rule.Resources)
		}
	}
	hooks := find[admissionv1.MutatingWebhookConfiguration](t, m, "MutatingWebhookConfiguration", "nodesteward-webhook")
	if got := hooks.Annotations["cert-manager.io/inject-ca-from"]; got != "nodesteward/nodesteward-webhook" {
		t.Errorf("the CA comes from %q", got)
	}
	secret := find[appsv1.Deployment](t, m, "Deployment", "nodesteward-webhook").Spec.Template.Spec.Volumes[0].Secret.SecretName
	if !strings.Contains(string(m), "\n  secretName: "+secret+"\n") {
		t.Errorf("no Certificate fills the Secret %s", secret)
	}
}

func TestProbesNeedNoPassword(t *testing.T) {
	agent := agentPod(t, render(t, "--set=webConfigSecret=web")).Containers[0]
	if agent.LivenessProbe.TCPSocket == nil || agent.ReadinessProbe.TCPSocket == nil {
		t.Errorf("with a web config the probes are %v and %v", agent.LivenessProbe, agent.ReadinessProbe)
	}
}

func TestTheAgentStaysOffNodesThatItCannotServe(t *testing.T) {
	const onlyHybrid = `--set-json=affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms=` +
		`[{"matchExpressions":[{"key":"eks.amazonaws.com/compute-type","operator":"In","values":["hybrid"]}]}]`
	for values, want := range map[string][]string{
		"--set=dryRun=false":                {"ec2"},
		"--set-json=excludeComputeTypes=[]": {"ec2", "hybrid", "auto"},
		"--set=excludeComputeTypes=null":    {"ec2", "hybrid", "auto"},
		"--set=affinity=null":               {"ec2", "fargate", "hybrid", "auto"},
		onlyHybrid:                          {"hybrid"},
	} {
		affinity := nodeaffinity.NewRequiredNodeAffinity(nil, agentPod(t, render(t, values)).Affinity)
		got := slices.DeleteFunc([]string{"ec2", "fargate", "hybrid", "auto"}, func(computeType string) bool {
			fits, _ := affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"eks.amazonaws.com/compute-type": computeType}}})
			return !fits
		})
		if !slices.Equal(got, want) {
			t.Errorf("%s: the agent runs on %v, want %v", values, got, want)
		}
	}
}

func TestCleanupReachesAWSWhenItHasSomethingToUndoThere(t *testing.T) {
	for values, want := range map[string]bool{
		"balancers.wait=1m":                             false,
		"balancers.targetGroups={web}":                  true,
		"balancers.classic={web}":                       true,
		"balancers.fromASG=true":                        true,
		"notices.rebalance=replace":                     true,
		"lifespan.asgProtect=true,webhook.enabled=true": true,
	} {
		m := render(t, "--set=serviceAccount.annotations.role=agent,extraEnv[0].name=AWS_REGION,"+values)
		pod := find[batchv1.Job](t, m, "Job", "nodesteward-cleanup").Spec.Template.Spec
		role := find[corev1.ServiceAccount](t, m, "ServiceAccount", "nodesteward-cleanup").Annotations["role"]
		got := []bool{pod.HostNetwork, role == "agent", len(pod.Containers[0].Env) > 0, slices.Contains(pod.Containers[0].Args, "--imds-endpoint=ec2")}
		if slices.Contains(got, !want) {
			t.Errorf("%s: the host network, the role, the variables and the metadata are %v, want all %t", values, got, want)
		}
	}
}

func TestTheRightToSetNodeConditionsGoesWithItsFlag(t *testing.T) {
	for values, want := range map[string]bool{"--set=dryRun=false": false, "--set=drain.nodeConditions=true": true} {
		m := render(t, values)
		if slices.Contains(agentPod(t, m).Containers[0].Args, "--node-conditions=true") != want {
			t.Errorf("%s: the agent has the flag: want %t", values, want)
		}
		for _, role := range []string{"nodesteward", "nodesteward-cleanup"} {
			granted := slices.ContainsFunc(find[rbacv1.ClusterRole](t, m, "ClusterRole", role).Rules, func(rule rbacv1.PolicyRule) bool {
				return slices.Contains(rule.Resources, "nodes/status") && slices.Equal(rule.Verbs, []string{"patch"})
			})
			if granted != want {
				t.Errorf("%s: %s may patch nodes/status: want %t", values, role, want)
			}
		}
	}
}
