//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

// containersPath is where the cgroupfs driver puts a container.
func containersPath(pod *corev1.Pod, container string) string {
	return fmt.Sprintf("/kubepods/burstable/pod%s/%s", pod.UID, strings.TrimPrefix(lab.ContainerID(pod, container), "containerd://"))
}

// waitContainer waits until the agent's report on the pod's first container satisfies ok.
func (s *scene) waitContainer(agent *lab.Agent, pod, what string, ok func(cgroup.ContainerReport) bool) (found cgroup.ContainerReport) {
	s.t.Helper()
	s.eventually(pod+" to be "+what, func() error {
		_, body, err := agent.Get(s.ctx, "/v1/containers")
		var report cgroup.Report
		if err = errors.Join(err, json.Unmarshal([]byte(body), &report)); err != nil {
			return err
		}
		for _, p := range report.Pods {
			if p.Name == pod && len(p.Containers) > 0 && ok(p.Containers[0]) {
				found = p.Containers[0]
				return nil
			}
		}
		return fmt.Errorf("the report is %s", body)
	})
	return found
}

func (s *scene) waitPressure(agent *lab.Agent, pod string, code int) {
	s.t.Helper()
	s.eventually("the pressure of "+pod, func() error { return agent.Expect(s.ctx, "/v1/pressure/"+s.namespace+"/"+pod, code) })
}

func (s *scene) waitPodEvent(pod, reason string, words ...string) {
	s.t.Helper()
	s.eventually("an Event on "+pod, func() error {
		events, err := s.Client.CoreV1().Events(s.namespace).List(s.ctx, metav1.ListOptions{
			FieldSelector: "involvedObject.kind=Pod,involvedObject.name=" + pod + ",reason=" + reason,
		})
		if err != nil {
			return err
		}
		found := slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return containsAll(e.Message, words...) })
		return lab.Want(found, "there are %v", events.Items)
	})
}

// containersScene runs the pod "cart", whose JVM exists only as files, and an agent that samples them.
func containersScene(t *testing.T) (*scene, *lab.Agent, *hostfake.Host, *hostfake.Cgroup) {
	s, host := newScene(t), hostfake.New(t, hostfake.V2)
	node := s.node("a")
	app := host.Cgroup(containersPath(s.pod("cart", lab.OnNode(node)), "app"), 0.5)
	app.Start(time.Unix(1, 0), hostfake.JVM(16)...)
	agent := s.agent(node, "--cgroup-root="+host.CgroupRoot, "--proc-root="+host.ProcRoot,
		"--sample-interval=200ms", "--verdict-window=3s", "--verdict-hold=1s", "--pressure-release=1s", "--verdict-gc=40%")
	s.waitContainer(agent, "cart", "ok", func(c cgroup.ContainerReport) bool { return c.Verdict == cgroup.OK })
	return s, agent, host, app
}

// containersThrash keeps the JVM GC-dominated until the function that it returns is called.
func containersThrash(t *testing.T, app *hostfake.Cgroup) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			app.Run(time.Second, hostfake.Load{Active: 1, Throttled: 1, GC: 0.8})
			select {
			case <-quit:
				return
			case <-t.Context().Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	t.Cleanup(func() { <-done })
	return func() { close(quit); <-done }
}

func TestContainersFromPodWatchToEventAndTop(t *testing.T) {
	s, agent, _, app := containersScene(t)
	s.waitMetric(agent, 1, "check_ok", "check=cgroups")
	s.waitMetric(agent, 1, "node_info", "instance_type="+agent.Node.IMDS.Identity().InstanceType)
	s.waitPressure(agent, "cart", http.StatusOK)

	stop := containersThrash(t, app)
	s.waitPressure(agent, "cart", http.StatusServiceUnavailable)
	s.waitMetric(agent, 1, "container_verdict", "namespace="+s.namespace, "pod=cart", "container=app", "verdict=gc-dominated")
	s.waitPodEvent("cart", "GCDominated", "Container app", "500m", "-XX:ParallelGCThreads=1")
	s.eventually("top to show it", func() error {
		top := s.exec("top", "--once", "--url", agent.Address)
		return lab.Want(top.Code == 0 && containsAll(top.Stdout, s.namespace+"/cart/app", "gc-dominated", "raise the heap"), "%s", top)
	})
	_, scrape, err := agent.Get(s.ctx, "/metrics")
	must(t, err)
	if problems, err := promlint.New(strings.NewReader(scrape)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}

	stop()
	s.waitPressure(agent, "cart", http.StatusOK)
	must(t, s.Client.CoreV1().Pods(s.namespace).Delete(s.ctx, "cart", metav1.DeleteOptions{}))
	s.eventually("the pod's series to go", func() error {
		_, scrape, err := agent.Get(s.ctx, "/metrics")
		return errors.Join(err, lab.Want(!strings.Contains(scrape, `pod="cart"`), "they are still there"))
	})
}

func TestContainersStuckReadStopsNothingElse(t *testing.T) {
	s, agent, host, app := containersScene(t)
	// Opening a pipe that has no writer blocks for ever.
	stat := host.File(app.Path, "cpu.stat")
	must(t, errors.Join(syscall.Mkfifo(stat+".pipe", 0o600), os.Rename(stat+".pipe", stat)))
	s.waitMetric(agent, 0, "check_ok", "check=cgroups")
	s.waitPressure(agent, "cart", http.StatusOK)

	agent.Node.IMDS.SetSpot("stop", time.Now().Add(2*time.Minute))
	s.waitSignalled(agent.Node, "cart")
	if code := agent.Stop(); code != 0 {
		t.Errorf("the agent exits with %d", code)
	}
}

func TestContainersWrongUsage(t *testing.T) {
	t.Parallel()
	for args, cause := range map[string]string{
		"top --verdict-gc=30":                "such as 0.25 or 25%",
		"top --verdict-gc=NaN":               "--verdict-gc",
		"top --interval=1ms":                 "at least 100ms",
		"top --verdict-window=7d":            "at most 600 times --interval",
		"top --url=ftp://127.0.0.1":          "such as http://127.0.0.1:9873",
		"top --all --url=http://127.0.0.1:1": "one of them",
		"top --by=instance-type":             "needs --cluster",
		"top --trim":                         "needs --cluster or -o yaml",
		"top --cluster --all":                "one of them",
		"top a/b/c/d":                        "NAMESPACE/KIND/NAME",
		"top -l a=(":                         "--selector",
		"top --cluster":                      "no cluster is configured",
		"top --cgroup-root=":                 "such as /sys/fs/cgroup",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience) // usage that is taken for right runs for ever
		result, err := lab.Exec(ctx, nil, strings.Fields(args)...)
		cancel()
		if err != nil || result.Code != 2 || !strings.Contains(result.Stderr, cause) || strings.Count(result.Stderr, "\n") != 1 {
			t.Errorf("%s: want one line with %q; got %s, %v", args, cause, result, err)
		}
	}
}
