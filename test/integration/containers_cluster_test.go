//go:build integration

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/internal/command/top"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

// containersIP is the agents' address. The API server refuses to proxy to 127.0.0.0/8, so the test
// runs in a network namespace with only a loopback interface, and gives that interface this address too.
const containersIP = "192.0.2.1"

func containersCPU(limit, request string) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(limit)},
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(request)},
		}
	}
}

// tryPatch gives top's output to kubectl.
func (s *scene) tryPatch(patch lab.Result, args ...string) error {
	file := filepath.Join(s.t.TempDir(), "patch.yaml")
	must(s.t, errors.Join(lab.Want(patch.Code == 0, "%s", patch), os.WriteFile(file, []byte(patch.Stdout), 0o600)))
	args = append([]string{"--kubeconfig", s.Kubeconfig, "--cache-dir", filepath.Dir(file), "-n", s.namespace, "patch", "--patch-file", file}, args...)
	output, err := exec.CommandContext(s.ctx, "kubectl", args...).CombinedOutput()
	return lab.Want(err == nil, "kubectl patch: %v: %s\n%s", err, output, patch.Stdout)
}

func (s *scene) kubectlPatch(patch lab.Result, args ...string) {
	s.t.Helper()
	must(s.t, s.tryPatch(patch, args...))
}

// containersIsolated runs the test again in a network namespace of its own, and reports whether this is that run.
func containersIsolated(t *testing.T) bool {
	if os.Getenv(mockInside) == "" {
		t.Parallel()
		mockRunIsolated(t)
		return false
	}
	must(t, mockLoopbackUp())
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo:1")
	must(t, err)
	must(t, errors.Join(request.SetInet4Addr(net.ParseIP(containersIP).To4()), unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request)))
	return true
}

// containersAgent starts an agent that samples a made-up host, and gives it a pod by which top finds it.
func (s *scene) containersAgent(node *lab.Node, host *hostfake.Host, flags ...string) *lab.Agent {
	flags = append(flags, "--kubelet-unit=", "--on-shutdown=ignore", "--cgroup-root="+host.CgroupRoot, "--proc-root="+host.ProcRoot,
		"--verdict-window=10m", "--sample-interval=1s")
	agent, err := node.NewAgent(lab.AgentOptions{Namespace: s.namespace, Flags: flags})
	must(s.t, err)
	agent.Address, err = lab.FreeAddress(containersIP)
	must(s.t, err)
	must(s.t, errors.Join(agent.Authorize(s.ctx), agent.Launch()))
	s.t.Cleanup(agent.Kill)
	_, portText, _ := net.SplitHostPort(agent.Address)
	port, err := strconv.ParseInt(portText, 10, 32)
	must(s.t, err)
	pod := s.pod("agent-"+node.Name, lab.OnNode(node), lab.Label("app.kubernetes.io/name", "nodesteward"), lab.Label("app.kubernetes.io/component", "agent"),
		func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Args = flags
			pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "metrics", ContainerPort: int32(port)}}
		})
	_, err = s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, pod.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"status":{"podIP":%q,"podIPs":[{"ip":%[1]q}]}}`, containersIP), metav1.PatchOptions{}, "status")
	must(s.t, err)
	return agent
}

// containersTLS returns the flag with which an agent serves its port over TLS.
func containersTLS(t *testing.T) string {
	dir := t.TempDir()
	certificate, key, err := cert.GenerateSelfSignedCertKey(containersIP, nil, nil)
	must(t, errors.Join(err, os.WriteFile(dir+"/tls.crt", certificate, 0o600), os.WriteFile(dir+"/tls.key", key, 0o600),
		os.WriteFile(dir+"/web.yaml", []byte("tls_server_config: {cert_file: tls.crt, key_file: tls.key}"), 0o600)))
	return "--web-config-file=" + dir + "/web.yaml"
}

func TestContainersOfTheWholeCluster(t *testing.T) {
	if !containersIsolated(t) {
		return
	}
	s := newScene(t)
	typed := func(name, instanceType string) *lab.Node {
		return s.node(name, lab.NodeLabel(corev1.LabelInstanceTypeStable, instanceType))
	}
	slow, fast, silent, bare := typed("slow", "m5.large"), typed("fast", "m7a.large"), typed("silent", "m5.large"), typed("bare", "m5.large")
	limited := containersCPU("500m", "100m")
	s.daemonSet("cart", limited, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "_JAVA_OPTIONS", Value: "-Xmx64m -Dshop=1"}, {Name: "MODE", Value: "live"}}
	})
	s.deployment("search", 2, limited, lab.OnNode(slow))
	s.pod("alone", limited, lab.OnNode(slow))
	s.containersCronJob("report", limited, lab.OnNode(slow))

	hosts := map[string]*hostfake.Host{}
	for _, node := range []*lab.Node{slow, fast, silent} {
		hosts[node.Name] = hostfake.New(t, hostfake.V2)
	}
	loads := map[*hostfake.Cgroup]hostfake.Load{}
	var pods *corev1.PodList
	s.eventually("all pods to run", func() (err error) {
		if pods, err = s.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"}); err != nil {
			return err
		}
		return lab.Want(len(pods.Items) == 8, "%d run", len(pods.Items))
	})
	for _, pod := range pods.Items {
		if host := hosts[pod.Spec.NodeName]; host != nil {
			app := host.Cgroup(containersPath(&pod, "app"), 0.5)
			loads[app] = hostfake.Load{Active: 1}
			if pod.Spec.NodeName == slow.Name {
				loads[app] = hostfake.Load{Active: 1, Throttled: 1}
			}
			if pod.Spec.NodeName == slow.Name && pod.Labels[lab.AppLabel] == "cart" {
				app.Start(time.Unix(1, 0), hostfake.JVM(16)...)
				loads[app] = hostfake.Load{Active: 1, Throttled: 1, GC: 0.8}
			}
		}
	}
	s.containersAgent(slow, hosts[slow.Name])
	s.containersAgent(fast, hosts[fast.Name], containersTLS(t))
	s.containersAgent(silent, hosts[silent.Name]).Kill()
	inCluster := func(args ...string) lab.Result {
		return s.exec(append([]string{"top", "--cluster", "-n", s.namespace}, args...)...)
	}
	s.eventually("a first sample of cart from both agents", func() error {
		result := inCluster("cart", "--by=instance-type")
		return lab.Want(containsAll(result.Stdout, "m5.large", "m7a.large"), "got %s", result)
	})
	for app, load := range loads {
		app.Run(10*time.Minute, load) // a whole window's worth, so the verdicts last
	}
	summarize := func(args ...string) (rows []string, summary top.Summary) {
		result := inCluster(append(args, "-o", "json")...)
		must(t, errors.Join(lab.Want(result.Code == 0, "%s", result), json.Unmarshal([]byte(result.Stdout), &summary)))
		for _, r := range summary.Containers {
			if r.Verdict != "" {
				rows = append(rows, fmt.Sprintf("%s %s %s %d/%d %s", r.Kind, r.Name, r.Group, r.Verdicts[r.Verdict], r.Pods, r.Verdict))
			}
		}
		return rows, summary
	}
	s.eventually("one row for each workload, worst first", func() error {
		rows, _ := summarize()
		want := []string{"DaemonSet cart  1/2 gc-dominated", "Deployment search  2/2 throttled", "Job report-29979360  1/1 throttled", "Pod alone  1/1 throttled"}
		return lab.Want(slices.Equal(rows, want), "got %q", rows)
	})

	s.eventually("both of cart's pods to have a verdict", func() error {
		rows, _ := summarize("cart", "--by", "instance-type")
		return lab.Want(len(rows) == 2, "got %q", rows)
	})
	rows, summary := summarize("cart", "--by", "instance-type")
	if !slices.Equal(rows, []string{"DaemonSet cart m5.large 1/1 gc-dominated", "DaemonSet cart m7a.large 1/1 ok"}) ||
		len(summary.Unanswered) != 2 || summary.Unanswered[0].Node != bare.Name || summary.Unanswered[1].Node != silent.Name {
		t.Errorf("by instance type: %q, %+v", rows, summary.Unanswered)
	}
	for _, args := range [][]string{{"deploy/search"}, {"-l", lab.AppLabel + "=search"}} {
		if rows, summary := summarize(args...); len(rows) != 1 || len(summary.Unanswered) > 0 {
			t.Errorf("%s asks nodes that do not matter, or shows too much: %q, %+v", args, rows, summary.Unanswered)
		}
	}
	table := inCluster("--by=instance-type")
	if t.Log(table.Stdout); !containsAll(table.Stdout, s.namespace+"/daemonset/cart/app", "m7a.large", "-Xmx160m", bare.Name, silent.Name) {
		t.Errorf("got %s", table)
	}
	for cause, args := range map[string][]string{"no running pod matches": {"nothing"}, "4 have suggestions": {"-o", "yaml"}} {
		if result := inCluster(args...); result.Code != 1 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("%s: want %q; got %s", args, cause, result)
		}
	}

	// A real kubelet reports each container's resources, and the API server resizes no pod without them.
	_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, "alone", types.JSONPatchType,
		[]byte(`[{"op":"add","path":"/status/containerStatuses/0/resources","value":{"limits":{"cpu":"500m"}}}]`), metav1.PatchOptions{}, "status")
	must(t, err)
	s.kubectlPatch(inCluster("alone", "-o", "yaml"), "pod", "alone", "--subresource=resize")
	s.kubectlPatch(inCluster("cronjob/report", "-o", "yaml"), "cronjob", "report")
	if s.tryPatch(inCluster("search", "-o", "yaml"), "daemonset", "cart") == nil {
		t.Error("one workload takes the patch of another")
	}
	patch := inCluster("cart", "-o", "yaml")
	t.Log(patch.Stdout)
	s.kubectlPatch(patch, "daemonset", "cart")
	set, err := s.Client.AppsV1().DaemonSets(s.namespace).Get(s.ctx, "cart", metav1.GetOptions{})
	must(t, err)
	app := set.Spec.Template.Spec.Containers[0]
	got := fmt.Sprint(app.Resources.Limits.Cpu(), " ", app.Resources.Requests.Cpu(), " ", len(app.Env), " ", app.Env[0].Value)
	if want := "1 500m 2 -Dshop=1 -Xmx160m -XX:ParallelGCThreads=1 -XX:ConcGCThreads=1"; got != want {
		t.Errorf("the patched template has %s, want %s", got, want)
	}
}

// containersCronJob makes a suspended CronJob, and one Job of it.
func (s *scene) containersCronJob(name string, options ...lab.PodOption) {
	spec := batchv1.JobSpec{Template: lab.Template(name, s.pinned(options...)...)}
	spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	cron, err := s.Client.BatchV1().CronJobs(s.namespace).Create(s.ctx, &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       batchv1.CronJobSpec{Schedule: "@daily", Suspend: new(true), JobTemplate: batchv1.JobTemplateSpec{Spec: spec}},
	}, metav1.CreateOptions{})
	must(s.t, err)
	owner := metav1.NewControllerRef(cron, batchv1.SchemeGroupVersion.WithKind("CronJob"))
	_, err = s.Client.BatchV1().Jobs(s.namespace).Create(s.ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-29979360", OwnerReferences: []metav1.OwnerReference{*owner}}, Spec: spec,
	}, metav1.CreateOptions{})
	must(s.t, err)
}

func TestContainersOfOneAgentAreFiltered(t *testing.T) {
	s, agent, _, _ := containersScene(t)
	for args, shown := range map[string]bool{
		"cart": true, "pod/cart -n " + s.namespace: true, "-l " + lab.AppLabel + "=cart -n " + s.namespace: true,
		"car": false, "-n other": false, "-l " + lab.AppLabel + "=other": false,
	} {
		result := s.exec(append([]string{"top", "--once", "--url", agent.Address}, strings.Fields(args)...)...)
		if result.Code != 0 || strings.Contains(result.Stdout, "cart/app") != shown || strings.Contains(result.Stdout, "No container here matches") == shown {
			t.Errorf("%s: got %s", args, result)
		}
	}
}
