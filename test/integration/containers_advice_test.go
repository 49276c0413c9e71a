//go:build integration && jvm

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/realcgroup"
)

const (
	adviceInterval = 4 * time.Second
	adviceWindow   = 2 * adviceInterval
	adviceRounds   = 3
)

// adviceLoad is a program whose need is known. Amounts are in millicores.
type adviceLoad struct {
	name string
	// need is the lowest limit under which it could run unthrottled, and mean is its mean use then.
	need, mean int64
	start      string
	command    []string
	env        []corev1.EnvVar
	// first is words that the first remedy must have.
	first []string
}

// TestAdviceInAClosedLoop applies top's patch with kubectl, runs the load as the Deployment then says, and measures again.
func TestAdviceInAClosedLoop(t *testing.T) {
	dir := t.TempDir()
	for _, build := range [][]string{
		{"javac", "-d", dir, "testdata/Load.java", "testdata/Paced.java"}, {"go", "build", "-o", dir, "./testdata/paced"},
	} {
		if output, err := exec.Command(build[0], build[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", build[0], err, output)
		}
	}
	paced := func(args string) []string { return append([]string{dir + "/paced"}, strings.Fields(args)...) }
	java := func(args string) []string {
		return append([]string{"java", "-cp", dir, "-XX:-UsePerfData", "-XX:TieredStopAtLevel=1"}, strings.Fields(args)...)
	}
	loads := []adviceLoad{
		{"steady-900", 900, 900, "100m", paced("-work=45ms -every=50ms"), nil, []string{"not a measurement"}},
		{"jvm-900", 900, 900, "100m", java("Paced 45 0"), nil, []string{"not a measurement"}},
		{"steady-140", 140, 140, "100m", paced("-work=7ms -every=50ms"), nil, nil},
		{"jvm-140", 140, 140, "100m", java("Paced 7 0"), nil, []string{"an estimate"}},
		{"bursty", 600, 150, "200m", paced("-work=60ms -every=400ms"), nil, []string{"measured"}},
		{"gc-bound", 300, 500, "200m", java("-Xmx58m -XX:+UseParallelGC -XX:ParallelGCThreads=8 -XX:-UseDynamicNumberOfGCThreads Paced 15 500"),
			[]corev1.EnvVar{{Name: "_JAVA_OPTIONS"}}, []string{"-Xmx", "-XX:ParallelGCThreads=1"}},
		{"threads", 640, 640, "200m", paced("-workers=16 -work=2ms -every=50ms"), []corev1.EnvVar{{Name: "GOMAXPROCS", Value: "16"}},
			[]string{"GOMAXPROCS=1"}},
	}

	s := newScene(t)
	tree, node := jvmSubtree(t), s.node("a")
	agent := s.agent(node, "--cgroup-root="+realcgroup.Root, "--gc-warmup=0s",
		fmt.Sprint("--sample-interval=", adviceInterval), fmt.Sprint("--verdict-window=", adviceWindow))
	cpus, table := semaphore.NewWeighted(1000), make([]string, len(loads)) // so that the loads do not starve each other
	var group sync.WaitGroup
	for i, load := range loads {
		must(t, cpus.Acquire(s.ctx, load.mean))
		group.Go(func() {
			defer cpus.Release(load.mean)
			t.Run(load.name, func(t *testing.T) {
				own := *s
				own.t = t
				table[i] = own.followAdvice(agent, tree, load)
			})
		})
	}
	group.Wait()
	t.Log("\n| Load | Need | Limit and verdict at the start, and after each round | Settings | Last limit over need |\n|---|--:|---|---|--:|\n" + strings.Join(table, "\n"))
}

// followAdvice returns the load's row of the table.
func (s *scene) followAdvice(agent *lab.Agent, tree *realcgroup.Subtree, load adviceLoad) string {
	s.deployment(load.name, 1, containersCPU(load.start, "50m"), func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Env = load.env })
	var steps, seen []string
	for round := 0; ; round++ {
		pod := s.newPodOf(load.name, seen)
		container := pod.Spec.Containers[0]
		limit := container.Resources.Limits.Cpu()
		process := s.runAs(pod, tree, load.command)
		s.waitContainer(agent, pod.Name, "measured", func(c cgroup.ContainerReport) bool { return c.CPU != nil })
		time.Sleep(adviceWindow + adviceInterval + time.Second) // until the window holds nothing of the start

		app := s.waitContainer(agent, pod.Name, "judged", func(c cgroup.ContainerReport) bool { return c.Verdict != "" })
		patch := s.exec("top", "--url", agent.Address, "-n", s.namespace, "deployment/"+load.name, "--trim", "-o", "yaml")
		process.Kill()
		figures, _ := json.Marshal(app.CPU)
		s.t.Logf("at %s it is %s: %s\n%s\n%s%s", limit, app.Verdict, app.Finding, figures, patch.Stdout, patch.Stderr)
		step := fmt.Sprintf("%s `%s`", limit, app.Verdict)
		if app.Suggestion != nil && app.Verdict != cgroup.Bursty {
			step += fmt.Sprintf(" (%s)", app.Suggestion.Basis)
		}
		steps, seen = append(steps, step), append(seen, pod.Name)
		if round == 0 && (app.Verdict.Compare(cgroup.Throttled) < 0 || !containsAll(app.Remedy, load.first...)) {
			s.t.Errorf("at first it is %s, with the remedy %q; want %q", app.Verdict, app.Remedy, load.first)
		}
		if round < adviceRounds && !strings.Contains(patch.Stdout, "nothing to change") {
			s.kubectlPatch(patch, "deployment", load.name)
			continue
		}
		times := float64(limit.MilliValue()) / float64(load.need)
		if app.Verdict.Compare(cgroup.Bursty) > 0 || times > 2 {
			s.t.Errorf("after %d rounds it is %s at %s, and needs %dm", round, app.Verdict, limit, load.need)
		}
		var settings []string
		for _, v := range container.Env {
			settings = append(settings, fmt.Sprintf("`%s=%s`", v.Name, v.Value))
		}
		return fmt.Sprintf("| %s | %dm | %s | %s | %.2f |", load.name, load.need, strings.Join(steps, " → "), strings.Join(settings, " "), times)
	}
}

// newPodOf waits for a pod of the Deployment that has not been seen.
func (s *scene) newPodOf(app string, seen []string) (pod *corev1.Pod) {
	s.eventually("a new pod of "+app, func() error {
		pods, err := s.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{LabelSelector: lab.AppLabel + "=" + app})
		if err != nil {
			return err
		}
		for i := range pods.Items {
			if !slices.Contains(seen, pods.Items[i].Name) {
				pod = &pods.Items[i]
			}
		}
		return lab.Want(pod != nil, "there is none")
	})
	return pod
}

// runAs starts a command with the CPU limit and the variables of a pod's container, where a kubelet would put it.
func (s *scene) runAs(pod *corev1.Pod, tree *realcgroup.Subtree, command []string) *lab.Process {
	container, path := pod.Spec.Containers[0], containersPath(pod, "app")
	must(s.t, tree.Make(path))
	limit := container.Resources.Limits.Cpu().AsApproximateFloat64()
	must(s.t, tree.Limit(path, max(limit, 0.5))) // so that a JVM starts soon
	cmd := tree.Command(path, command...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	for _, v := range container.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	process, err := lab.StartProcess(cmd, filepath.Join(s.t.TempDir(), "log"))
	must(s.t, err)
	s.t.Cleanup(process.Kill)
	must(s.t, process.WaitUntil(s.ctx, pod.Name+" to load", func() error { return lab.Want(strings.Contains(process.Logs(), "loaded"), "it has not") }))
	must(s.t, tree.Limit(path, limit))
	return process
}
