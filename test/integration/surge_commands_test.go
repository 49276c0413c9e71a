//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/internal/command/doctor"
	"github.com/nodesteward/nodesteward/internal/command/status"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

func commandsJSON[T any](s *scene, args ...string) (answer T) {
	s.t.Helper()
	result := s.exec(append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || result.Code != 0 {
		s.t.Fatalf("%v: %s", err, result)
	}
	return answer
}

// commandsExpect runs a command that must succeed, and show a line for each pattern.
func commandsExpect(s *scene, args []string, patterns ...string) string {
	s.t.Helper()
	result := s.exec(args...)
	s.t.Log(result)
	for _, pattern := range patterns {
		if result.Code != 0 || !regexp.MustCompile(pattern).MatchString(result.Stdout) {
			s.t.Errorf("%v shows no %q", args, pattern)
		}
	}
	return result.Stdout
}

// commandsAgentPod stands for the pod that the node's agent would run in.
func commandsAgentPod(s *scene, node *lab.Node, flags ...string) {
	s.t.Helper()
	s.waitReported(node)
	s.daemonSet("agent", lab.TolerateAll(), lab.Select(corev1.LabelHostname, node.Name), doctorRuns("nodesteward", flags...),
		lab.Label("app.kubernetes.io/name", "nodesteward"), lab.Label("app.kubernetes.io/component", "agent"))
}

// commandsFindings returns what doctor finds in the scene's namespace and on its nodes.
func commandsFindings(s *scene) (found []string) {
	s.t.Helper()
	var report doctor.Report
	must(s.t, json.Unmarshal([]byte(s.exec("doctor", "-o", "json", "--skip=agent-missing,eviction-webhook").Stdout), &report))
	must(s.t, report.Incomplete())
	for _, f := range report.Findings {
		if strings.Contains(f.Object.String(), s.namespace) {
			found = append(found, f.Check+" "+f.Object.Name)
		}
	}
	return found
}

func TestCommandsShowASurge(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("web", 1, lab.ReadyAfter(3*time.Second))
	s.deployment("solo", 1, lab.Annotation(surge.OptOutAnnotation, "false"))
	s.budget("web", 1)
	s.agent(node)
	commandsAgentPod(s, node, "--surge=true")

	dryRun := []string{"drain", node.Name, "--dry-run"}
	text := commandsExpect(s, dryRun, `/web-.*once replaced.*yes`, `/solo-.*no: it is annotated`, `Node \S+ has 2 pods that no other node has room for.*autoscaler`,
		`/solo has one replica.*cannot surge: it is annotated`)
	if strings.Contains(text, "can never open") || strings.Contains(text, "/web has one replica") {
		t.Error("the dry run reports what the surge solves")
	}
	commandsExpect(s, append(dryRun, "--surge=false"), `/web-.*no: --surge is off`, `/web can never open.*--surge is off`, `/web has one replica`)
	commandsExpect(s, append(dryRun, "--within=50s"), `/web-.*no: the deadline is under a minute away`, `/web has one replica.*under a minute`)
	type row struct {
		Surges         bool
		NoSurgeBecause string
	}
	if pods := commandsJSON[struct{ Pods []row }](s, dryRun...).Pods; len(pods) != 2 || pods[0].Surges || pods[0].NoSurgeBecause == "" || pods[1] != (row{Surges: true}) {
		t.Errorf("the dry run has %+v", pods)
	}

	// With no other node, the replacement waits for as long as the test needs.
	command := requestStart(s, node)
	requestWaitShown(s, command, "is unschedulable", "1 evicted")
	commandsExpect(s, []string{"status", node.Name}, `Pod: +\S+/web-\S+: its replacement web-\S+ is unschedulable`)
	surges := commandsJSON[status.Fleet](s, "status", node.Name).Nodes[0].Departure.Progress.Surges
	if !slices.ContainsFunc(surges, func(b departure.Blocker) bool { return containsAll(b.String(), "/web-", "unschedulable") }) {
		t.Errorf("status has %v", surges)
	}
	if got, want := commandsFindings(s), []string{"no-room " + node.Name}; !slices.Equal(got, want) {
		t.Errorf("in mid-surge, doctor finds %q, want %q", got, want)
	}

	joined := requestStart(s, node)
	requestWaitShown(s, joined, "is unschedulable")
	s.node("b")
	requestWaitExit(s, command, 0, ": drained")
	requestWaitExit(s, joined, 0, ": drained", "some pods had left before this command started")
	t.Log(command.Logs(), joined.Logs())
	if strings.Contains(command.Logs(), "not back") {
		t.Error("a workload that is back is named")
	}
}

func TestCommandsNameWhatHasNotComeBack(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("web", 2)
	s.agent(node)

	args := []string{"drain", node.Name, "--surge=false", "--allow-downtime"}
	commandsExpect(s, args, `: drained\n.*not back.*\n +Deployment \S+/web: 0 of 2 pods ready\n$`)
	s.exec("drain", node.Name, "--cancel")
	s.eventually("the pods to run again", func() error {
		d, err := s.Client.AppsV1().Deployments(s.namespace).Get(s.ctx, "web", metav1.GetOptions{})
		return lab.Want(err == nil && d.Status.ReadyReplicas == 2 && len(node.RunsOf("web")) == 4, "they do not (%v)", err)
	})
	type answer struct {
		NotBack []struct {
			Kind, Name    string
			Ready, Wanted int
		}
	}
	if got := commandsJSON[answer](s, args...); fmt.Sprint(got.NotBack) != "[{Deployment web 0 2}]" {
		t.Errorf("got %+v", got)
	}
}

func TestCommandsJoinADrainWithASurgedPod(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("web", 1)
	db, sets := lab.Deployment("db", 1, s.pinned()...).Spec, s.Client.AppsV1().StatefulSets(s.namespace)
	_, err := sets.Create(s.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{Selector: db.Selector, Template: db.Template},
	}, metav1.CreateOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, sets.Delete(context.WithoutCancel(s.ctx), "db", metav1.DeleteOptions{})) })
	s.eventually("db to run", func() error { return lab.Want(node.Run("db").Serving(), "it does not") })
	s.budget("db", 1)
	s.agent(node)

	requestWaitShown(s, requestStart(s, node), "is unschedulable")
	joined := requestStart(s, node)
	requestWaitShown(s, joined, "is unschedulable")
	must(t, s.Client.CoreV1().Pods(s.namespace).DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name}))
	requestWaitExit(s, joined, 0, "Deployment "+s.namespace+"/web: 0 of 1", "StatefulSet "+s.namespace+"/db: 0 of 1")
}

func TestCommandsDrainWithRightsToTheNodeAlone(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.agent(node)
	name, rbac := metav1.ObjectMeta{Name: s.namespace}, s.Client.RbacV1()
	_, err := rbac.ClusterRoles().Create(s.ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get", "list", "watch", "patch"}},
	}}, metav1.CreateOptions{})
	must(t, err)
	_, err = rbac.ClusterRoleBindings().Create(s.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: s.namespace},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.namespace, Name: "default"}},
	}, metav1.CreateOptions{})
	must(t, err)
	token, err := s.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, s.WriteKubeconfig(kubeconfig, token.Status.Token))
	s.eventually("the role to take effect", func() error {
		result := s.exec("status", node.Name, "--kubeconfig", kubeconfig)
		return lab.Want(result.Code == 0, "%s", result)
	})

	commandsExpect(s, []string{"drain", node.Name, "--kubeconfig", kubeconfig}, `: drained\n.*could not check whether all its workloads are back.*forbidden.*\n$`)
}

func TestCommandsDryRunFollowsTheAgentsFlag(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("web", 2, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	})
	s.deployment("fixed", 1, lab.Select(corev1.LabelHostname, node.Name))
	s.agent(node, "--surge=false")
	commandsAgentPod(s, node, "--surge=false")
	s.node("b", func(n *corev1.Node) {
		n.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m"), corev1.ResourcePods: resource.MustParse("10")}
	})
	commandsExpect(s, []string{"drain", node.Name, "--dry-run"}, `/web-.*no: the node's agent runs with --surge=false`,
		`has 1 pod that no other node has room for.*/web`, `/fixed is pinned to the node`, `/web has all its 2 pods on the node`)
}

// doctor passes these budgets, so a drain must get through them.
func TestCommandsAgreeOnTheBudgetsThatASurgeOpens(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	for name, spec := range map[string]policyv1.PodDisruptionBudgetSpec{
		"count": {MinAvailable: new(intstr.FromInt(2))},
		"share": {MinAvailable: new(intstr.FromString("100%"))},
		"none":  {MaxUnavailable: new(intstr.FromInt(0))},
	} {
		s.deployment(name, 2)
		budget := lab.Budget(name, 0)
		budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = spec.MinAvailable, spec.MaxUnavailable
		must(t, s.ApplyBudget(s.ctx, s.namespace, budget))
	}
	s.node("b")
	s.agent(node)
	commandsAgentPod(s, node, "--surge=true")
	if got, want := commandsFindings(s), []string{"same-node count", "same-node none", "same-node share"}; !slices.Equal(got, want) {
		t.Errorf("doctor finds %q, want %q", got, want)
	}
	commandsExpect(s, []string{"drain", node.Name}, `6 evicted, 0 overridden`, `: drained\n$`)
}
