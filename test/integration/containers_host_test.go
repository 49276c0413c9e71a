//go:build integration && jvm

package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
	"github.com/nodesteward/nodesteward/test/lab/realcgroup"
)

// spinningPod runs two containers of one pod in real cgroups, and waits until the report on the first satisfies ok.
func spinningPod(t *testing.T, podCores, cores float64, command []string, ok func(cgroup.ContainerReport) bool) {
	tree, pod, podPath := jvmSubtree(t), cgroup.Pod{Name: "spin"}, "/kubepods/pod"+hostfake.ID(t.Name())[:32]
	for _, name := range []string{"a", "b"} {
		id := hostfake.ID(tree.Name + name)
		path := podPath + "/" + id
		must(t, errors.Join(tree.Make(path), tree.Limit(podPath, podCores), tree.Limit(path, cores)))
		process, err := lab.StartProcess(tree.Command(path, append(command, "sh", "-c", "while :; do :; done")...), filepath.Join(t.TempDir(), "log"))
		must(t, err)
		t.Cleanup(process.Kill)
		pod.Containers = append(pod.Containers, cgroup.Container{Name: name, ID: id})
	}
	thresholds := cgroup.DefaultThresholds()
	thresholds.Window = 2 * time.Second
	sampler := cgroup.NewSampler(realcgroup.Root, "/proc", thresholds)
	must(t, lab.Wait(t.Context(), lab.Patience, "the verdict", func() error {
		time.Sleep(500 * time.Millisecond)
		report, err := sampler.Sample(time.Now(), []cgroup.Pod{pod})
		if err != nil {
			return err
		}
		first := report.Pods[0].Containers[0]
		t.Logf("%s: %s; %s", first.Verdict, first.Finding, first.Remedy)
		return lab.Want(ok(first), "it is %s", first.Verdict)
	}))
}

func TestJVMHostWhosePodQuotaBinds(t *testing.T) {
	spinningPod(t, 0.2, 0.2, nil, func(c cgroup.ContainerReport) bool { return c.Verdict == cgroup.Throttled && c.SharesPodLimit })
}

func TestJVMHostWithTwoProcessesOnOneCPU(t *testing.T) {
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	spinningPod(t, 2, 1, []string{"taskset", "-c", fmt.Sprint(cpu)}, func(c cgroup.ContainerReport) bool {
		return c.Verdict == cgroup.Starved && c.Suggestion.RequestCores >= 0.5
	})
}
