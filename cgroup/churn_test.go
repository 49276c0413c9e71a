package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

func TestRestartCarriesCountersAndNoRatio(t *testing.T) {
	for name, age := range map[string]time.Duration{"lower": 10 * time.Second, "higher": time.Hour} {
		t.Run(name, func(t *testing.T) {
			s := newJVMScene(t, 2)
			before := s.run(time.Minute, thrashing)
			s.restartApp("second")
			s.app.Start(longAgo, hostfake.JVM(2)...)
			s.app.Run(age, thrashing)
			app := s.sample()
			want(t, "periods", app.CPU.Periods, *before.CPU.Periods+float64(s.app.Periods))
			want(t, "GC time", gcSeconds(app), *gcSeconds(before)+0.4*age.Seconds())
			wantUnknown(t, "the throttled share", app.CPU.ThrottledRatio)
			wantUnknown(t, "GC's share", app.GC.CPURatio)
			if app := s.run(interval, calm); app.Verdict != OK {
				t.Errorf("the old run shows in the verdict: %+v", app)
			}
		})
	}
}

func TestCounterResetInPlace(t *testing.T) {
	s := newScene(t, hostfake.V1)
	before := s.run(time.Minute, hostfake.Load{Active: 1})
	s.app.Usage = time.Second // cpuacct.usage can be written
	s.app.Save()
	app := s.sample()
	want(t, "usage", app.CPU.UsageSeconds, *before.CPU.UsageSeconds+1)
	want(t, "periods", app.CPU.Periods, *before.CPU.Periods)
	wantUnknown(t, "use", app.CPU.UsedCores)
}

func TestOOMKillsOutliveTheContainer(t *testing.T) {
	s := newScene(t, hostfake.V2)
	s.sample()
	want(t, "kills at first", s.report.Pods[0].OOMKills, 0)

	s.app.OOMKills, s.pod.OOMKills = 1, 1
	s.app.Save()
	s.pod.Save()
	s.sample()
	want(t, "a kill counted on both cgroups", s.report.Pods[0].OOMKills, 1)

	s.app.Remove()
	s.spec.Containers[0] = Container{Name: "app", OOMKilledID: s.spec.Containers[0].ID}
	s.pod.OOMKills = 2
	s.pod.Save()
	s.sample()
	want(t, "kills with the container gone", s.report.Pods[0].OOMKills, 2)

	s.sampler = NewSampler(s.CgroupRoot, s.ProcRoot, DefaultThresholds())
	s.sample()
	want(t, "kills after the agent's restart", s.report.Pods[0].OOMKills, 2)
}

func TestOOMKillsOnV1(t *testing.T) {
	s := newScene(t, hostfake.V1)
	kill := func(next string) {
		s.spec.Containers[0].OOMKilledID = s.spec.Containers[0].ID
		s.restartApp(next)
		s.sample()
		s.sample()
	}
	s.sample()
	kill("second")
	want(t, "a kill that only the status shows", s.report.Pods[0].OOMKills, 1)
	s.app.OOMKills = 1
	s.app.Save()
	s.sample()
	kill("third")
	want(t, "and one that both show", s.report.Pods[0].OOMKills, 2)
}

// Each file in turn is spoiled in each way. A figure may go missing, but none may be wrong, then or afterwards.
func TestSpoiledFilesGiveNoFalseFigure(t *testing.T) {
	faults := map[string]func(path string) error{
		"missing":    func(string) error { return nil },
		"unreadable": func(path string) error { return os.Mkdir(path, 0o700) },
		"empty":      func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"garbled":    func(path string) error { return os.WriteFile(path, []byte("\n\xff -1 x\n"), 0o600) },
	}
	figures := func(c ContainerReport) []*float64 {
		cpu := c.CPU
		if cpu == nil {
			cpu = &CPU{}
		}
		return []*float64{
			cpu.UsageSeconds, cpu.Periods, cpu.ThrottledPeriods, cpu.ThrottledSeconds, cpu.LocalThrottledSeconds,
			cpu.WaitingSeconds, cpu.LimitCores, c.WorkingSetBytes, c.MemoryLimitBytes, gcSeconds(c),
		}
	}
	for _, version := range []hostfake.Version{hostfake.V2, hostfake.V1} {
		s := newScene(t, version)
		s.app.MemoryLimit, s.app.InactiveFile = 1<<30, 4096
		s.app.Start(longAgo, "java", "GC Thread#0")
		s.add("proxy", 1)
		good := figures(s.run(time.Minute, thrashing))
		var files []string
		for _, root := range []string{s.CgroupRoot, s.ProcRoot} {
			must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				if !entry.IsDir() && (root == s.ProcRoot || strings.Contains(path, s.app.Path)) {
					files = append(files, path)
				}
				return err
			}))
		}
		for _, path := range files {
			for name, spoil := range faults {
				s.app.Usage += time.Second // or the threads would not be read
				s.app.Save()
				good[0] = new(s.app.Usage.Seconds())
				must(t, os.Rename(path, path+".good"))
				must(t, spoil(path))
				for i, figure := range figures(s.sample()) {
					if figure != nil {
						want(t, fmt.Sprintf("with %s %s, figure %d", path, name, i), figure, *good[i])
					}
				}
				if s.report.Pods[0].Containers[1].CPU == nil {
					t.Errorf("with %s %s, the other container is lost", path, name)
				}
				must(t, os.RemoveAll(path))
				must(t, os.Rename(path+".good", path))
				for i, figure := range figures(s.sample()) {
					if good[i] != nil && (figure != nil || i != len(good)-1) {
						want(t, fmt.Sprintf("after %s was %s, figure %d", path, name, i), figure, *good[i])
					}
				}
			}
		}
		if gcSeconds(s.run(fullScanEvery*interval, thrashing)) == nil {
			t.Error("the GC figures never came back")
		}
	}
}

func TestMissingOptionalFileTakesOnlyItsOwnFigure(t *testing.T) {
	s := newScene(t, hostfake.V2)
	for _, name := range []string{"cpu.pressure", "cpu.stat.local", "memory.stat"} {
		must(t, os.Remove(s.File(s.app.Path, name)))
	}
	s.Write(s.File(s.app.Path, "memory.max"), "4096\n")
	app := s.sample()
	want(t, "periods", app.CPU.Periods, 1)
	want(t, "the memory limit", app.MemoryLimitBytes, 4096)
	if s.report.ReadErrors > 0 {
		t.Errorf("counted as an error: %s", s.report.FirstError)
	}
	s.Write(s.File(s.app.Path, "memory.max"), "lots\n")
	if s.sample(); s.report.ReadErrors != 1 || !strings.Contains(s.report.FirstError, `memory.max: "lots"`) {
		t.Errorf("an odd file gives %d errors: %s", s.report.ReadErrors, s.report.FirstError)
	}
}

func TestTwoJVMsMakeOneFigureThatNeverFalls(t *testing.T) {
	s := newJVMScene(t, 2)
	second := s.app.Start(longAgo, hostfake.JVM(3)...)
	second.Threads[2].Run(time.Hour) // before it came into the cgroup
	s.run(interval, thrashing)
	second.Threads[2].Run(time.Second)
	app := s.run(interval, thrashing)
	want(t, "GC time", gcSeconds(app), 9)
	if app.GC.Workers != 3 || app.GC.Roles[0].Threads != 5 {
		t.Errorf("got %+v", app.GC)
	}
	second.Exit()
	want(t, "GC time after one exit", gcSeconds(s.run(interval, thrashing)), 13)
}

func TestLateAndReusedThreads(t *testing.T) {
	s := newJVMScene(t, 1)
	jvm, step := s.app.Processes[0], func() *float64 { return gcSeconds(s.run(interval, hostfake.Load{Active: 1})) }
	late := jvm.Spawn("VM Periodic Tas") // for a moment, it has its creator's name
	step()
	late.Name = "GC Thread#1"
	late.Run(2 * time.Second)
	want(t, "GC time with a late worker", step(), 2)

	late.Name = "http-nio-exec-1" // the ID now belongs to a thread that has run for longer
	late.Run(5 * time.Second)
	want(t, "GC time with its ID reused", step(), 2)

	late.Name = "GC Thread#2"
	late.Run(time.Second)
	for range fullScanEvery {
		step()
	}
	late.Run(time.Second)
	want(t, "GC time with its ID reused again", step(), 3)

	must(t, os.RemoveAll(late.Dir))
	want(t, "GC time after its exit", step(), 3)
}

func TestJVMThatStartsLateIsFound(t *testing.T) {
	s := newScene(t, hostfake.V2)
	script := s.app.Start(longAgo, "sh")
	s.run(2*time.Minute, hostfake.Load{Active: 1})
	for _, name := range hostfake.JVM(2) { // exec keeps the PID
		script.Spawn(name)
	}
	if app := s.run((fullScanEvery+1)*interval, thrashing); app.Verdict != GCDominated {
		t.Errorf("got %+v", app)
	}
}

func TestKernelWithoutSchedstat(t *testing.T) {
	s := newScene(t, hostfake.V2)
	worker := s.app.Start(longAgo, "java", "GC Thread#0").Threads[1]
	worker.Run(3 * time.Second)
	s.Write(worker.Dir+"/schedstat", "0 0 0\n")
	app := s.sample()
	want(t, "GC time", gcSeconds(app), 3)
	wantUnknown(t, "the wait", app.GC.RunqueueSeconds)
}

func TestHiddenProcessesAreReported(t *testing.T) {
	for _, procs := range []string{"", "0\n0\n", "4242\n"} {
		s := newScene(t, hostfake.V2)
		s.add("agent", 0).Start(longAgo, "nodesteward")
		s.Write(s.File(s.app.Path, "cgroup.procs"), procs)
		if app := s.sample(); app.GC != nil || app.CPU == nil || !strings.Contains(s.report.GCUnavailable, "hostPID") {
			t.Errorf("with cgroup.procs %q: %+v", procs, s.report)
		}
	}
}

func TestCaps(t *testing.T) {
	s := newJVMScene(t, 2)
	task := filepath.Dir(s.app.Processes[0].Threads[0].Dir)
	for tid := range gcthreads.MaxThreads {
		must(t, os.Mkdir(fmt.Sprint(task, "/", 1000+tid), 0o700))
	}
	crowded := s.add("crowded", 1)
	for pid := range cgroupfs.MaxProcesses + 1 {
		crowded.Processes = append(crowded.Processes, &hostfake.Process{PID: 50_000 + pid})
	}
	crowded.Save()
	app := s.run(2*interval, thrashing)
	if app.GC != nil || app.Verdict != Throttled || !slices.Equal(s.report.CapsHit, []string{"threads", "processes"}) {
		t.Errorf("got %+v", s.report)
	}
}
