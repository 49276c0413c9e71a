//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/doctor"
	"github.com/nodesteward/nodesteward/test/lab"
)

// doctorRig is a private cluster: doctor reads all of one, so it cannot share.
type doctorRig struct {
	*testing.T
	scene   *scene
	cluster *lab.Cluster
	agents  map[string]*lab.Agent
	webhook *lab.Webhook
	// aws answers DescribeAutoScalingGroups with one group, which has the zone tag and EC2 health checks unless faultyGroup is set.
	aws         *httptest.Server
	faultyGroup atomic.Bool
}

func newDoctorRig(t *testing.T) *doctorRig {
	s := newPrivateScene(t, lab.Options{})
	cluster := s.Cluster
	r := &doctorRig{T: t, scene: s, cluster: cluster, agents: map[string]*lab.Agent{}, webhook: s.evictionWebhook()}
	r.aws = httptest.NewServer(http.HandlerFunc(r.serveGroups))
	t.Cleanup(r.aws.Close)

	for _, mode := range []string{"prefer", "label", "enforce"} {
		node, err := cluster.AddNode(t.Context(), mode, lab.NodeLabel("agent", "yes"), lab.NodeLabel(corev1.LabelTopologyZone, "us-east-1a"))
		r.must(err)
		node.IMDS.SetLifeCycle("spot")
		// It has less left than the longest request, so enforce keeps pods off it.
		node.IMDS.SetLaunched(time.Now().Add(-10 * 24 * time.Hour))
		r.agents[mode] = s.agent(node, "--lifespan="+mode)
	}
	// The agents run as processes. These simulated pods stand for the ones that they would run in.
	r.must(cluster.RunDaemonSet(t.Context(), s.namespace, lab.DaemonSet("agent", lab.TolerateAll(), lab.Select("agent", "yes"), doctorRuns("nodesteward", "--surge=true"),
		lab.Label("app.kubernetes.io/name", "nodesteward"), lab.Label("app.kubernetes.io/component", "agent"))))
	return r
}

func (r *doctorRig) must(err error) {
	r.Helper()
	must(r.T, err)
}

func (r *doctorRig) serveGroups(w http.ResponseWriter, request *http.Request) {
	if request.FormValue("Action") != "DescribeAutoScalingGroups" {
		http.Error(w, "doctor only reads", http.StatusForbidden)
		return
	}
	healthCheck, tags := "ELB", "<member><Key>k8s.io/cluster-autoscaler/enabled</Key></member><member><Key>kubernetes.io/cluster/lab</Key></member>"
	if !r.faultyGroup.Load() {
		healthCheck = "EC2"
		tags += "<member><Key>k8s.io/cluster-autoscaler/node-template/label/topology.kubernetes.io/zone</Key></member>"
	}
	fmt.Fprintf(w, `<DescribeAutoScalingGroupsResponse><DescribeAutoScalingGroupsResult><AutoScalingGroups><member>
		<AutoScalingGroupName>spare</AutoScalingGroupName><MinSize>0</MinSize><HealthCheckType>%s</HealthCheckType><Tags>%s</Tags>
		</member></AutoScalingGroups></DescribeAutoScalingGroupsResult></DescribeAutoScalingGroupsResponse>`, healthCheck, tags)
}

func (r *doctorRig) run(args ...string) lab.Result {
	r.Helper()
	env := []string{"KUBECONFIG=" + r.cluster.Kubeconfig, "AWS_ENDPOINT_URL=" + r.aws.URL, "AWS_REGION=us-east-1"}
	result, err := lab.Exec(r.Context(), env, args...)
	r.must(err)
	return result
}

func (r *doctorRig) examine(flags ...string) (report doctor.Report, code int) {
	r.Helper()
	result := r.run(append([]string{"doctor", "-o", "json"}, flags...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		r.Fatalf("%v: %s", err, result)
	}
	return report, result.Code
}

// expect waits until the findings are exactly these, since controllers and agents take a moment.
func (r *doctorRig) expect(wantCode int, want ...string) (report doctor.Report) {
	r.Helper()
	slices.Sort(want)
	lab.Eventually(r, "doctor's findings", func() error {
		var code int
		report, code = r.examine("--aws")
		dropStrayPlacements(&report)
		var got []string
		for _, f := range report.Findings {
			got = append(got, fmt.Sprint(f.Check, " ", f.Severity, " ", f.Object))
		}
		slices.Sort(got)
		diff := cmp.Diff(want, got)
		return lab.Want(diff == "" && code == wantCode, "exit %d, not run: %v, (-want +got):\n%s", code, report.Incomplete(), diff)
	})
	return report
}

// dropStrayPlacements keeps the checks that go by placement to their own case. The others bind pods to nodes, or take what the scheduler gives.
func dropStrayPlacements(report *doctor.Report) {
	for check, own := range map[string]string{"pinned": "placement", "same-node": "placement", "slow-start": "start", "no-readiness-probe": "start"} {
		report.Findings = slices.DeleteFunc(report.Findings, func(f doctor.Finding) bool { return f.Check == check && f.Object.Namespace != own })
		result := &report.Checks[slices.IndexFunc(report.Checks, func(c doctor.Result) bool { return c.Name == check })]
		if result.Status == doctor.Found && !slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool { return f.Check == check }) {
			result.Status = doctor.Passed
		}
	}
}

func (r *doctorRig) expectAll(report doctor.Report, status doctor.Status) {
	r.Helper()
	for _, c := range report.Checks {
		if c.Status != status {
			r.Errorf("check %s is %s, want %s: %s", c.Name, c.Status, status, c.Reason)
		}
	}
}

// Every check meets a healthy object first, and then the same object with its fault.
func TestDoctor(t *testing.T) {
	r := newDoctorRig(t)
	var spoilers []func() []string
	for name, build := range doctorCases() {
		r.must(r.cluster.CreateNamespace(t.Context(), name))
		spoilers = append(spoilers, build(doctorSite{r, name}))
	}
	r.expectAll(r.expect(0), doctor.Passed)
	r.expectRefusalsNotToPass()

	var want []string
	for _, spoil := range spoilers {
		want = append(want, spoil()...)
	}
	r.expectAll(r.expect(1, want...), doctor.Found)

	text := r.run("doctor")
	if text.Code != 1 || !strings.Contains(text.Stdout, "closed/web can never open: it wants 2 of 2 pods healthy") {
		t.Errorf("the text report: %s", text)
	}
	// Only pods on the node "label" have a long grace period.
	for node, want := range map[string]bool{"label": true, "prefer": false} {
		result := r.run("drain", node, "--dry-run")
		if got := strings.Contains(result.Stdout, "Deployment grace/slow asks for 600 s"); got != want || result.Stdout == "" {
			t.Errorf("drain %s --dry-run shows the finding: %t, want %t: %s", node, got, want, result)
		}
	}
}

func (r *doctorRig) expectRefusalsNotToPass() {
	token, err := r.cluster.Client.CoreV1().ServiceAccounts("closed").CreateToken(r.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	r.must(err)
	powerless := filepath.Join(r.TempDir(), "kubeconfig")
	r.must(r.cluster.WriteKubeconfig(powerless, token.Status.Token))
	report, code := r.examine("--aws", "--kubeconfig", powerless)
	r.expectAll(report, doctor.NotRun)
	if code != 1 || !strings.Contains(report.Checks[0].Reason, "forbidden") {
		r.Errorf("with no permissions: exit %d, %+v", code, report.Checks[0])
	}
	// A user with the other lists alone must not need one that does not exist.
	_, err = r.cluster.Client.RbacV1().ClusterRoleBindings().Create(r.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "reader"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "closed", Name: "default"}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:aggregate-to-view"},
	}, metav1.CreateOptions{})
	r.must(err)
	lab.Eventually(r, "ip-target to pass with no right to TargetGroupBindings", func() error {
		report, _ := r.examine("--kubeconfig", powerless)
		result := report.Checks[slices.IndexFunc(report.Checks, func(c doctor.Result) bool { return c.Name == "ip-target" })]
		return lab.Want(result.Status == doctor.Passed, "it is %+v", result)
	})
	if result := r.run("doctor", "--skip", "nonsense"); result.Code != 2 || !strings.Contains(result.Stderr, "single-replica") {
		r.Errorf("with an unknown check: %s", result)
	}
}
