package cgroup

import (
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

func TestVerdicts(t *testing.T) {
	for name, test := range map[string]struct {
		load        hostfake.Load
		workers     int
		memoryLimit int64
		verdict     Verdict
		advice      string
	}{
		"unthrottled, however much GC": {hostfake.Load{Active: 1, GC: 0.9}, 32, 0, OK, " / "},
		"idle":                         {hostfake.Load{}, 2, 0, OK, " / "},
		"nearly idle": {hostfake.Load{Active: 0.2, Throttled: 0.5, GC: 0.9}, 2, 0, Bursty,
			"throttled in 50% of periods at the CPU limit of 500m, active 20% of the time; GC takes 90% of its CPU time / " +
				"none needed, unless latency matters: then raise the CPU limit of 500m"},
		"busy": {busy, 2, 0, Throttled,
			"GC takes 10% of its CPU time / raise the CPU limit of 500m to 2000m, and request 500m (a step to try, not a measurement"},
		"busy, with a big idle pool": {hostfake.Load{Active: 1, Throttled: 1}, 32, 0, Throttled, "/ raise the CPU limit"},
		"busy, with a big pool": {hostfake.Load{Active: 1, Throttled: 1, GC: 0.2}, 32, 0, Throttled,
			"/ cut the 32 GC workers with -XX:ParallelGCThreads=2 -XX:ConcGCThreads=1; raise the CPU limit of 500m to 2000m"},
		"thrashing": {thrashing, 2, 200 << 20, GCDominated,
			"GC takes 80% of its CPU time / raise the memory limit of 200Mi to 256Mi; " +
				"raise the heap with -Xmx160m (an estimate from the 100Mi that it holds); raise the CPU limit of 500m to 1000m"},
		"thrashing, and full": {thrashing, 2, 105 << 20, MemoryRisk,
			"it uses 100Mi of its 105Mi of memory / raise the memory limit of 105Mi to 224Mi; raise the heap"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newJVMScene(t, test.workers)
			s.app.MemoryLimit = test.memoryLimit
			app := s.run(time.Minute, test.load)
			if advice := app.Finding + " / " + app.Remedy; app.Verdict != test.verdict || !strings.Contains(advice, test.advice) {
				t.Errorf("got %s: %s\nwant %s: %s", app.Verdict, advice, test.verdict, test.advice)
			}
			want(t, "workers per core", app.GC.WorkersPerCore, float64(test.workers))
		})
	}
}

func TestRatiosCoverOneWindow(t *testing.T) {
	s := newJVMScene(t, 2)
	s.run(2*time.Minute, thrashing)
	app := s.run(30*time.Second, calm)
	want(t, "the throttled share", app.CPU.ThrottledRatio, 0.35)
	want(t, "GC's share", app.GC.CPURatio, 0.45)
	want(t, "use", app.CPU.UsedCores, 0.5)

	app = s.run(time.Minute, hostfake.Load{})
	wantUnknown(t, "the throttled share of no periods", app.CPU.ThrottledRatio)
	wantUnknown(t, "GC's share of no CPU", app.GC.CPURatio)
	want(t, "activity", app.CPU.ActiveRatio, 0)
}

func TestOtherRuntimesAreThrottledWithNoGCFigure(t *testing.T) {
	s := newScene(t, hostfake.V2)
	s.app.Start(longAgo, "server", "server")
	if app := s.run(time.Minute, thrashing); app.Verdict != Throttled || app.GC != nil {
		t.Errorf("got %+v", app)
	}
}

func TestPoolAdviceFitsTheRuntime(t *testing.T) {
	for thread, setting := range map[string]string{
		".NET Server GC": "DOTNET_GCHeapCount=A", "GC Worker": "-Xgcthreads10", "ZWorker#0": "-XX:ConcGCThreads=10",
	} {
		s := newScene(t, hostfake.V2)
		s.app.Cores = 4.8
		s.app.Start(longAgo, strings.Split(strings.Repeat(thread+"|", 23)+thread, "|")...)
		if app := s.run(2*interval, thrashing); !strings.Contains(app.Remedy, setting) {
			t.Errorf("%s: the remedy is %q, want %s", thread, app.Remedy, setting)
		}
	}
}

func TestYoungJVMIsNotCalledGCDominated(t *testing.T) {
	s := newScene(t, hostfake.V2)
	s.app.Start(s.now, hostfake.JVM(2)...)
	if app := s.run(110*time.Second, thrashing); app.Verdict != Throttled {
		t.Errorf("while warming up: %s", app.Verdict)
	}
	if app := s.run(interval, thrashing); app.Verdict != GCDominated {
		t.Errorf("after two minutes: %s", app.Verdict)
	}
}

func TestVerdictLastsOnlyIfUnbroken(t *testing.T) {
	s := newJVMScene(t, 2)
	s.run(4*time.Minute, busy)
	s.run(time.Minute, calm)
	if s.run(4*time.Minute, busy).Lasting {
		t.Error("lasting, in spite of the break")
	}
	if !s.run(2*time.Minute, busy).Lasting {
		t.Error("not lasting after 6 minutes")
	}
	if app := s.run(time.Minute, thrashing); app.Verdict != GCDominated || app.Lasting {
		t.Errorf("a worse verdict must last by itself: %+v", app)
	}
}

func TestBackPressureHasHysteresis(t *testing.T) {
	s := newJVMScene(t, 2)
	marginal := hostfake.Load{Active: 1, Throttled: 1, GC: 0.27}
	for i, step := range []struct {
		d    time.Duration
		load hostfake.Load
		want bool
	}{
		{20 * time.Second, thrashing, false}, // too short a window
		{40 * time.Second, thrashing, true},
		{3 * time.Minute, marginal, true},
		{40 * time.Second, busy, true}, // GC-dominated no more, but not for long enough
		{10 * time.Second, busy, false},
		{3 * time.Minute, marginal, false},
	} {
		app := s.run(step.d, step.load)
		if got := s.report.Pods[0].BackPressure; got != step.want {
			t.Errorf("step %d: back pressure is %t with the verdict %s", i, got, app.Verdict)
		}
	}
}

func TestSidecarImbalance(t *testing.T) {
	for _, test := range []struct {
		cores        float64
		app, sidecar hostfake.Load
		want         bool
	}{
		{0, thrashing, hostfake.Load{Active: 1}, true},
		{1, thrashing, hostfake.Load{Active: 1, Throttled: 0.01}, true},
		{1, thrashing, hostfake.Load{Active: 1, Throttled: 0.2}, false},
		{0, busy, hostfake.Load{Active: 1}, false},
	} {
		s := newJVMScene(t, 2)
		sidecar := s.add("proxy", test.cores)
		for range 3 {
			sidecar.Run(interval, test.sidecar)
			s.run(interval, test.app)
		}
		if got := s.report.Pods[0].SidecarImbalance; got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}

func TestPodLimitCountsForContainersThatHaveNone(t *testing.T) {
	s := newScene(t, hostfake.V2)
	s.pod.Cores, s.app.Cores, s.app.Periods = 2, 0, 0
	s.app.Start(longAgo, hostfake.JVM(2)...)
	s.add("proxy", 0)
	var app ContainerReport
	for range 3 {
		s.pod.Run(interval, hostfake.Load{Active: 1, Throttled: 1})
		app = s.run(interval, thrashing)
	}
	if app.Verdict != GCDominated || !strings.Contains(app.Remedy, "the pod's CPU limit of 2000m") || s.report.Pods[0].SidecarImbalance {
		t.Errorf("got %+v", s.report.Pods[0])
	}
	wantUnknown(t, "the container's own periods", app.CPU.Periods)
}
