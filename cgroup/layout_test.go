package cgroup

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

var versions = []hostfake.Version{hostfake.V2, hostfake.V1, hostfake.V1Joined, hostfake.Hybrid}

func TestLayouts(t *testing.T) {
	const (
		systemd = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_.slice"
		kind    = "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort-podU_.slice"
	)
	id := hostfake.ID("app")
	fill := strings.NewReplacer("UID", podUID, "U_", strings.ReplaceAll(podUID, "-", "_"), "ID", id,
		"NODE", hostfake.ID("node"), "HASH", id[:32]).Replace
	for name, layout := range map[string]struct{ pod, leaf, processes string }{
		"cgroupfs":            {"/kubepods/burstable/podUID", "/ID", ""},
		"cgroupfs guaranteed": {"/kubepods/podUID", "/ID", ""},
		"cgroupfs CRI-O":      {"/kubepods/besteffort/podUID", "/crio-ID", ""},
		"systemd containerd":  {systemd, "/cri-containerd-ID.scope", ""},
		"systemd CRI-O":       {systemd, "/crio-ID.scope", ""},
		"systemd Docker":      {systemd, "/docker-ID.scope", ""},
		"systemd guaranteed":  {"/kubepods.slice/kubepods-podU_.slice", "/cri-containerd-ID.scope", ""},
		"crun":                {systemd, "/crio-ID.scope", "/container"},
		"kind":                {kind, "/cri-containerd-ID.scope", ""},
		"kind from outside":   {"/system.slice/docker-NODE.scope" + kind, "/cri-containerd-ID.scope", ""},
		"static pod":          {"/kubepods/burstable/podHASH", "/ID", ""},
		"driver mismatch":     {"", "/system.slice/kubepods-burstable-podU_.slice:cri-containerd:ID", ""},
		"mismatch in service": {"", "/system.slice/containerd.service/kubepods-podU_.slice:cri-containerd:ID", ""},
	} {
		for _, version := range versions {
			t.Run(name+"/"+string(version), func(t *testing.T) {
				host := hostfake.New(t, version)
				pod := fill(layout.pod)
				container := pod + fill(layout.leaf)
				host.Cgroup("/system.slice", 9)
				host.Cgroup(container, 0.5)
				host.Cgroup(container+layout.processes, 0.5).Start(longAgo, hostfake.JVM(2)...)
				host.Cgroup(container+fill("/kubepods/podUID/ID"), 9) // the workload's own tree
				if pod != "" {
					host.Cgroup(pod, 2)
					host.Cgroup(pod+"/"+hostfake.ID("pause"), 9)
					host.Cgroup(pod+"/crio-conmon-"+id, 9)
					host.Cgroup(pod+"/crio-conmon-"+id+".scope", 9)
				}
				report, err := NewSampler(host.CgroupRoot, host.ProcRoot, DefaultThresholds()).Sample(time.Now(),
					[]Pod{{Name: "cart", UID: podUID, Containers: []Container{{Name: "app", ID: "cri-o://" + id}}}})
				must(t, err)

				got := report.Pods[0]
				if len(got.Containers) != 1 || got.Containers[0].CPU == nil || got.Containers[0].GC == nil || report.ReadErrors > 0 {
					t.Fatalf("got %+v", report)
				}
				want(t, "the container's limit", got.Containers[0].CPU.LimitCores, 0.5)
				if pod != "" {
					want(t, "the pod's limit", got.CPU.LimitCores, 2)
				} else if got.CPU != nil {
					t.Errorf("a cgroup was taken for the pod's: %+v", got.CPU)
				}
			})
		}
	}
}

func TestEveryVersionGivesTheSameUnits(t *testing.T) {
	for _, version := range versions {
		t.Run(string(version), func(t *testing.T) {
			s := newScene(t, version)
			s.app.Usage, s.app.Throttled, s.app.Periods, s.app.ThrottledPeriods = 4*time.Second, 1500*time.Millisecond, 80, 30
			s.app.Memory, s.app.InactiveFile, s.app.MemoryLimit = 1000, 300, 4096
			s.app.Save()
			app := s.sample()
			want(t, "usage", app.CPU.UsageSeconds, 4)
			want(t, "throttled time", app.CPU.ThrottledSeconds, 1.5)
			want(t, "local throttled time", app.CPU.LocalThrottledSeconds, 1.5)
			want(t, "periods", app.CPU.Periods, 80)
			want(t, "throttled periods", app.CPU.ThrottledPeriods, 30)
			want(t, "the working set", app.WorkingSetBytes, 700)
			want(t, "the memory limit", app.MemoryLimitBytes, 4096)
			if version == hostfake.V2 || version == hostfake.Hybrid {
				want(t, "waiting", app.CPU.WaitingSeconds, 3)
				want(t, "stalled", app.CPU.StalledSeconds, 1.5)
			} else {
				wantUnknown(t, "waiting", app.CPU.WaitingSeconds)
			}

			s.app.Cores, s.app.MemoryLimit, s.app.InactiveFile = 0, 0, 2000 // resized in place
			s.app.Save()
			app = s.sample()
			wantUnknown(t, "the CPU limit", app.CPU.LimitCores)
			wantUnknown(t, "the memory limit", app.MemoryLimitBytes)
			want(t, "the working set", app.WorkingSetBytes, 0)
		})
	}
}

func TestV2WithoutTheCPUControllerHasNoThrottlingFigures(t *testing.T) {
	s := newScene(t, hostfake.V2)
	must(t, os.Remove(s.File(s.app.Path, "cpu.max")))
	s.Write(s.File(s.app.Path, "cpu.stat"), "usage_usec 2000000\n")
	app := s.sample()
	want(t, "usage", app.CPU.UsageSeconds, 2)
	wantUnknown(t, "periods", app.CPU.Periods)
	wantUnknown(t, "throttled time", app.CPU.ThrottledSeconds)
}

func TestContainerWithoutACgroupIsUnobservedUntilItHasOne(t *testing.T) {
	s := newScene(t, hostfake.V2)
	s.app.Remove()
	if app := s.sample(); app.Name != "app" || app.CPU != nil || app.Verdict != "" || s.report.ReadErrors > 0 {
		t.Fatalf("got %+v", s.report)
	}
	if app := s.run(fullScanEvery*interval, hostfake.Load{Active: 1}); app.CPU == nil {
		t.Error("the cgroup was never found")
	}
}

func TestDiscover(t *testing.T) {
	s := newScene(t, hostfake.V1)
	s.Cgroup("/system.slice/free.service", 0)
	s.Cgroup("/system.slice/capped.service", 1.5)
	pods, err := s.sampler.Discover(false)
	if err != nil || len(pods) != 1 || pods[0].Name != podUID || pods[0].Containers[0].ID != hostfake.ID("app") {
		t.Fatalf("got %+v, %v", pods, err)
	}
	must(t, os.Remove(s.File(podPath, "cpu.stat")))
	s.Cgroup("/system.slice", 0)
	pods, err = s.sampler.Discover(true)
	must(t, err)
	report, err := s.sampler.Sample(s.now, pods)
	if err != nil || len(report.Pods) != 2 || report.Pods[0].Containers[0].Name != "/system.slice/capped.service" {
		t.Fatalf("got %+v, %v", report, err)
	}
	want(t, "the limit", report.Pods[0].Containers[0].CPU.LimitCores, 1.5)
}

func TestWrongRootIsAnError(t *testing.T) {
	for root, cause := range map[string]string{t.TempDir(): "not the top of a cgroup tree", "/no/such": "no such file"} {
		_, err := NewSampler(root, "", DefaultThresholds()).Sample(time.Now(), nil)
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", root, err, cause)
		}
	}
}
