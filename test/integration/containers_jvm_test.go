//go:build integration && jvm

package integration

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/realcgroup"
)

// jvm is a real JVM in a real cgroup, in the place where a kubelet would put its pod's container.
type jvm struct {
	*lab.Process
	tree        *realcgroup.Subtree
	pod, cgroup string
}

func jvmSubtree(t *testing.T) *realcgroup.Subtree {
	tree, err := realcgroup.New()
	must(t, err)
	t.Cleanup(func() { must(t, tree.Remove("")) })
	return tree
}

func (s *scene) startJVM(node *lab.Node, tree *realcgroup.Subtree, name string, args ...string) jvm {
	s.t.Helper()
	pod := s.pod(name, lab.OnNode(node))
	j := jvm{tree: tree, pod: name, cgroup: containersPath(pod, "app")}
	must(s.t, tree.Make(j.cgroup))
	// The subtree's weight would take the whole machine from its other users, so there is a quota from the start.
	must(s.t, tree.Limit(j.cgroup, 0.5))
	java := []string{"java", "-Xms80m", "-Xmx80m", "-XX:-UsePerfData", "-XX:-UseGCOverheadLimit", "-XX:ActiveProcessorCount=2"}
	var err error
	j.Process, err = lab.StartProcess(tree.Command(j.cgroup, append(java, args...)...), filepath.Join(s.t.TempDir(), "log"))
	must(s.t, err)
	s.t.Cleanup(j.Kill)
	must(s.t, j.WaitUntil(s.ctx, name+" to load", func() error { return lab.Want(strings.Contains(j.Logs(), "loaded"), "it has not") }))
	must(s.t, tree.Limit(j.cgroup, 0.1))
	return j
}

func TestJVMUnderARealQuota(t *testing.T) {
	classes := t.TempDir()
	if output, err := exec.Command("javac", "-d", classes, "testdata/Load.java").CombinedOutput(); err != nil {
		t.Fatalf("this test needs JDK 17 or later (apt-get install default-jdk-headless): %v\n%s", err, output)
	}
	s := newScene(t)
	tree, node := jvmSubtree(t), s.node("a")
	agent := s.agent(node, "--cgroup-root="+realcgroup.Root, "--sample-interval=1s", "--verdict-window=8s",
		"--verdict-hold=3s", "--gc-warmup=10s", "--pressure-release=2s")

	// Both fill their quota, and both have far more workers than cores. Only GC's share tells them apart.
	g1 := []string{"-cp", classes, "-XX:+UseG1GC", "-XX:ParallelGCThreads=8", "-XX:-UseDynamicNumberOfGCThreads", "Load"}
	busy := s.startJVM(node, tree, "busy", append(g1, "busy")...)
	thrashing := map[string]jvm{"g1": s.startJVM(node, tree, "g1", append(g1, "thrash")...)}
	for collector, flag := range map[string]string{"serial": "Serial", "parallel": "Parallel", "zgc": "Z", "shenandoah": "Shenandoah"} {
		thrashing[collector] = s.startJVM(node, tree, collector, "-cp", classes, "-XX:+Use"+flag+"GC", "Load", "thrash")
	}

	for collector, j := range thrashing {
		app := s.waitContainer(agent, j.pod, "lasting GC-dominated", func(c cgroup.ContainerReport) bool {
			return c.Verdict == cgroup.GCDominated && c.Lasting
		})
		t.Logf("%s: %s", collector, app.Finding)
		if app.GC.Runtime != "hotspot" || app.GC.Collector != collector {
			t.Errorf("%s is taken for %+v", collector, app.GC)
		}
		s.waitPressure(agent, j.pod, http.StatusServiceUnavailable)
	}
	app := s.waitContainer(agent, busy.pod, "throttled, with little GC", func(c cgroup.ContainerReport) bool {
		return c.Verdict == cgroup.Throttled && c.GC != nil && !c.GC.WarmingUp && c.GC.CPURatio != nil && *c.GC.CPURatio < 0.1
	})
	t.Logf("busy: %s", app.Finding)
	s.waitPressure(agent, busy.pod, http.StatusOK)
	s.waitPodEvent("g1", "GCDominated", "-Xmx", "-XX:ParallelGCThreads=1")
	t.Log("top:\n" + s.exec("top", "--once", "--url", agent.Address).Stdout)

	// Once it is stopped, the agent's figures must settle on the kernel's.
	j := thrashing["g1"]
	j.Signal(syscall.SIGSTOP)
	s.eventually("the counters to agree with the kernel's files", func() (err error) {
		for name, want := range j.kernelCounters(t) {
			got, readErr := agent.Metric(s.ctx, "nodesteward_container_"+name, "pod=g1")
			err = errors.Join(err, readErr, lab.Want(want > 0 && math.Abs(got-want) < 1e-6, "%s is %v, and the kernel has %v", name, got, want))
		}
		return err
	})
	s.waitPressure(agent, j.pod, http.StatusOK)
}

// kernelCounters reads the kernel's files with none of the product's code.
func (j jvm) kernelCounters(t *testing.T) map[string]float64 {
	find := func(path, pattern string) float64 {
		text, err := os.ReadFile(path)
		must(t, err)
		number, err := strconv.ParseFloat(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]), 64)
		must(t, err)
		return number
	}
	stat := j.tree.File(j.cgroup, "cpu.stat")
	counters := map[string]float64{
		"cfs_periods_total": find(stat, `nr_periods (\d+)`), "cfs_throttled_periods_total": find(stat, `nr_throttled (\d+)`),
	}
	if j.tree.V2 {
		counters["cfs_throttled_seconds_total"] = find(stat, `throttled_usec (\d+)`) / 1e6
		counters["cpu_usage_seconds_total"] = find(stat, `usage_usec (\d+)`) / 1e6
	} else {
		counters["cfs_throttled_seconds_total"] = find(stat, `throttled_time (\d+)`) / 1e9
		counters["cpu_usage_seconds_total"] = find(j.tree.File(j.cgroup, "cpuacct.usage"), `(\d+)`) / 1e9
	}
	tasks, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", j.PID()))
	must(t, err)
	for _, task := range tasks {
		// Compiler threads come and go.
		if name, _ := os.ReadFile(task + "/comm"); regexp.MustCompile(`^(GC Thread|G1 |VM Thread)`).Match(name) {
			counters["gc_cpu_seconds_total"] += find(task+"/schedstat", `^(\d+)`) / 1e9
		}
	}
	return counters
}

// Only the kernel gives ENODEV and ESRCH in the middle of a read.
func TestJVMHostWithVanishingCgroups(t *testing.T) {
	tree := jvmSubtree(t)
	const rounds = 100
	done := make(chan error)
	go func() {
		var err error
		for i := 0; i < rounds && err == nil; i++ {
			path := fmt.Sprintf("/kubepods/pod%032x/%064x", 1, i%3)
			err = errors.Join(tree.Make(path), tree.Limit(path, 0.5), tree.Command(path, "sleep", "0.01").Run(), tree.Remove(path))
		}
		done <- err
	}()
	pod := cgroup.Pod{Name: "churn"}
	for i := range 3 {
		pod.Containers = append(pod.Containers, cgroup.Container{Name: fmt.Sprint(i), ID: fmt.Sprintf("%s/kubepods/pod%032x/%064x", tree.Name, 1, i)})
	}
	sampler, usage := cgroup.NewSampler(realcgroup.Root, "/proc", cgroup.DefaultThresholds()), map[string]float64{}
	for {
		select {
		case err := <-done:
			must(t, errors.Join(err, lab.Want(len(usage) > 0, "no cgroup was ever seen")))
			return
		case <-time.After(200 * time.Microsecond):
		}
		report, err := sampler.Sample(time.Now(), []cgroup.Pod{pod})
		if err != nil || report.ReadErrors > 0 {
			t.Errorf("got %+v, %v", report, err)
			continue
		}
		for _, c := range report.Pods[0].Containers {
			if c.CPU == nil || c.CPU.UsageSeconds == nil {
				continue
			}
			if *c.CPU.UsageSeconds < usage[c.Name] {
				t.Errorf("usage fell from %v to %v", usage[c.Name], *c.CPU.UsageSeconds)
			}
			usage[c.Name] = *c.CPU.UsageSeconds
		}
	}
}
