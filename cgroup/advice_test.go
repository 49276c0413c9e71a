package cgroup

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

// observe plays 20 periods of a look. In each, the container has so many milliseconds of new work, and its quota is 50.
// Its threads share the work, and wait for so many milliseconds of each period.
func (s *scene) observe(work func(period int) int, wait int) ContainerReport {
	s.run(2*interval, hostfake.Load{Active: 1, Throttled: 1})
	const periods, ms = 20, time.Millisecond
	go func() {
		left := 0
		time.Sleep(5 * ms)
		for period := range periods {
			left += work(period)
			done := min(left, 50)
			left -= done
			s.app.Usage += time.Duration(done) * ms
			for _, p := range s.app.Processes {
				for _, thread := range p.Threads {
					thread.Wait += time.Duration(wait) * ms
					thread.Run(time.Duration(done) * ms / time.Duration(len(p.Threads)))
				}
			}
			s.app.Save()
			time.Sleep(90 * ms)
			s.app.Periods++
			s.app.ThrottledPeriods += min(left, 1)
			s.app.Save()
			time.Sleep(10 * ms)
		}
	}()
	s.sampler.Observe(s.t.Context(), periods*100*ms)
	time.Sleep(time.Second)
	return s.run(interval, hostfake.Load{Active: 1, Throttled: 1})
}

func TestSuggestionSaysWhatItRestsOn(t *testing.T) {
	saturated := func(int) int { return 60 }
	every := func(n, burst, rest int) func(int) int {
		return func(period int) int {
			if period%n == 1 {
				return burst
			}
			return rest
		}
	}
	const goSignals = "SigCgt:\tfffffffd7fc1feff\n"
	pool := func(name string) []string { return strings.Fields(strings.Repeat(name+" ", 16)) }
	for name, test := range map[string]struct {
		work    func(int) int
		wait    int
		threads []string
		status  string
		want    Suggestion
		remedy  string
	}{
		"bursts": {every(5, 120, 0), 1, nil, "",
			Suggestion{Basis: Measured, LimitCores: 1.5}, "4 bursts took up to 120 ms"},
		"bursts of one thread":    {every(5, 120, 0), 1, []string{"a"}, "", Suggestion{Basis: Measured, LimitCores: 1.3}, "measured"},
		"bursts on steady work":   {every(5, 60, 44), 1, nil, "", Suggestion{Basis: Measured, LimitCores: 0.75}, "up to 60 ms"},
		"bursts with a short gap": {every(3, 110, 0), 1, nil, "", Suggestion{Basis: Measured, LimitCores: 1.4}, "up to 110 ms"},
		"bursts with no gap":      {every(2, 70, 20), 1, nil, "", Suggestion{Basis: Bound, LimitCores: 2}, "not a measurement"},
		"a thread that sleeps": {saturated, 20, []string{"a"}, "",
			Suggestion{Basis: Estimate, LimitCores: 0.79, RequestCores: 0.63}, "about 625m"},
		"a thread with no rest": {saturated, 50, []string{"a"}, "", Suggestion{Basis: Bound, LimitCores: 1.3}, "between 500m and 1000m"},
		"hidden threads":        {saturated, 0, nil, "", Suggestion{Basis: Bound, LimitCores: 2}, "between 500m and 16000m"},
		"many threads": {saturated, 95, pool("a"), "",
			Suggestion{Basis: Bound, LimitCores: 2}, "cut the 16 threads that run at once with its setting"},
		"many threads of Go": {saturated, 95, pool("a"), goSignals,
			Suggestion{Basis: Bound, LimitCores: 2, Env: []string{"GOMAXPROCS=2"}}, "GOMAXPROCS=2"},
		"many threads of a JVM": {saturated, 95, pool("java"), "",
			Suggestion{Basis: Bound, LimitCores: 2, JavaOptions: []string{"-XX:ActiveProcessorCount=2"}}, "Count=2"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t, hostfake.V2)
				s.spec.Containers[0].RequestCores = 0.5
				if test.threads != nil {
					s.Write(fmt.Sprint(s.ProcRoot, "/", s.app.Start(longAgo, test.threads...).PID, "/status"), test.status)
				}
				app := s.observe(test.work, test.wait)
				if diff := cmp.Diff(&test.want, app.Suggestion); diff != "" || !strings.Contains(app.Remedy, test.remedy) {
					t.Errorf("the remedy is %q, want %q\n%s", app.Remedy, test.remedy, diff)
				}
			})
		})
	}
}

func TestALookHoldsOnlyUnderItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, hostfake.V2)
		s.app.Start(longAgo, "a")
		if app := s.observe(func(int) int { return 60 }, 20); app.Suggestion.Basis != Estimate || len(s.sampler.toObserve) > 0 {
			t.Fatalf("got %+v, with %d looks due", app.Suggestion, len(s.sampler.toObserve))
		}
		s.app.Cores = 0.6
		app := s.run(2*interval, hostfake.Load{Active: 1, Throttled: 1})
		if app.Suggestion.Basis != Bound || len(s.sampler.toObserve) != 1 {
			t.Errorf("after a resize: %+v, with %d looks due", app.Suggestion, len(s.sampler.toObserve))
		}
	})
}

func TestBurstyContainersTakeOneLookInFiveWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := newScene(t, hostfake.V2), time.Now()
		all := []*hostfake.Cgroup{s.app}
		for i := range maxObserved {
			all = append(all, s.add(fmt.Sprint(i), 0.5))
		}
		for range 3 {
			for _, g := range all {
				g.Run(interval, hostfake.Load{Active: 0.2, Throttled: 0.5})
			}
			s.sample()
			s.sampler.Observe(t.Context(), time.Second)
		}
		if took := time.Since(began); took != time.Second {
			t.Errorf("the looks took %s", took)
		}
	})
}

func TestHeapAdviceNeverLowersTheHeap(t *testing.T) {
	for args, want := range map[string]string{
		"-Xmx200m": "-Xmx304m", "-Xmx1m\x00-Xmx2G": "-Xms304m", "-Xmx": "-Xmx304m", "-XX:MaxHeapSize=1g": "-Xms304m",
		"-Xms100m": "-Xmx304m", "-Xms4g": "", "-XX:InitialHeapSize=4g\x00-Xmx6g": "",
		"-XX:MaxRAMPercentage=75.0": "-Xms304m", "-XX:MaxRAMPercentage=10": "-Xmx304m", "-Xmx200m\x00-XX:MaxRAMPercentage=75": "-Xmx304m",
	} {
		s := newJVMScene(t, 1)
		s.app.MemoryLimit = 1 << 30
		dir := fmt.Sprint(s.ProcRoot, "/", s.app.Processes[0].PID)
		s.Write(dir+"/status", "RssAnon:\t  102400 kB\nRssFile:\t 999999 kB\nRssShmem:\t  102400 kB\n")
		s.Write(dir+"/cmdline", "java\x00-Dpassword=secret\x00"+args+"\x00")
		app := s.run(time.Minute, thrashing)
		if strings.Join(app.Suggestion.JavaOptions, " ") != want || strings.Contains(app.Remedy, "secret") {
			t.Errorf("with %q: %s", args, app.Remedy)
		}
	}
}

func TestHeapAdviceSaysWhenTheMachineIsTooSmall(t *testing.T) {
	for machine, tooSmall := range map[string]bool{"MemTotal: 16777216 kB\n": true, "MemTotal: 33554432 kB\n": false, "": true} {
		s := newJVMScene(t, 1)
		s.app.MemoryLimit = 10 << 30
		s.Write(s.ProcRoot+"/meminfo", machine)
		s.Write(fmt.Sprint(s.ProcRoot, "/", s.app.Processes[0].PID, "/status"), "RssAnon:\t9437184 kB\n")
		app := s.run(time.Minute, thrashing)
		if app.Suggestion.MemoryOverNode != tooSmall || machine != "" && strings.Contains(app.Remedy, "memory needs a larger node") != tooSmall {
			t.Errorf("with %q: %+v: %s", machine, app.Suggestion, app.Remedy)
		}
	}
}

// G1 does not start with more concurrent threads than parallel ones, and the image may set either.
func TestFewerG1WorkersComeWithNoMoreConcurrentOnes(t *testing.T) {
	options := newJVMScene(t, 32).run(time.Minute, thrashing).Suggestion.JavaOptions
	if got := strings.Join(options, " "); !strings.HasSuffix(got, "-XX:ParallelGCThreads=1 -XX:ConcGCThreads=1") {
		t.Errorf("got %s", got)
	}
}

func TestAdviceSaysWhenTheMachineIsTooSmall(t *testing.T) {
	starved := hostfake.Load{Active: 0.6, Waiting: 0.3}
	for name, test := range map[string]struct {
		limit, request float64
		load           hostfake.Load
		wantRequest    float64
		tooSmall       bool
	}{
		"a request that fits":        {0.5, 1, starved, 1.5, false},
		"a request that is cut":      {0.5, 3, starved, 3.2, true},
		"a request that cannot rise": {0.5, 3.5, starved, 0, true},
		"a limit that fits":          {0.5, 0.5, hostfake.Load{Active: 1, Throttled: 1}, 0, false},
		"a limit over the machine":   {2, 2, hostfake.Load{Active: 1, Throttled: 1}, 0, true},
	} {
		s := newScene(t, hostfake.V2)
		s.sampler.cpus, s.app.Cores, s.spec.Containers[0].RequestCores = 4, test.limit, test.request
		app := s.run(time.Minute, test.load)
		if app.Suggestion.RequestCores != test.wantRequest || strings.Contains(app.Remedy, "a larger node") != test.tooSmall ||
			app.Suggestion.LimitOverNode != (name == "a limit over the machine") {
			t.Errorf("%s: got %+v: %s", name, app.Suggestion, app.Remedy)
		}
	}
}

func TestAResizeStartsANewWindow(t *testing.T) {
	s := newJVMScene(t, 1)
	s.run(time.Minute, busy)
	s.app.Cores = 2
	if app := s.run(2*interval, calm); app.Verdict != OK {
		t.Errorf("got %s: %s", app.Verdict, app.Remedy)
	}
}

func TestStarved(t *testing.T) {
	for name, test := range map[string]struct {
		load hostfake.Load
		want Verdict
	}{
		"waits as long as it runs":  {hostfake.Load{Active: 0.6, Waiting: 0.3}, Starved},
		"waits a little":            {hostfake.Load{Active: 0.6, Waiting: 0.1}, OK},
		"nearly idle":               {hostfake.Load{Active: 0.02, Waiting: 0.03}, OK},
		"waits only when throttled": {hostfake.Load{Active: 0.4, Throttled: 1}, Bursty},
		"throttled too":             {hostfake.Load{Active: 0.6, Throttled: 0.3, Waiting: 0.6}, Throttled},
	} {
		app := newScene(t, hostfake.V2).run(time.Minute, test.load)
		if app.Verdict != test.want || (app.Verdict == Starved && app.Suggestion.RequestCores != 0.6) {
			t.Errorf("%s: got %s: %s", name, app.Verdict, app.Remedy)
		}
	}
}

func TestStarvedByRunQueueTime(t *testing.T) {
	for wait, want := range map[time.Duration]Verdict{5 * time.Second: Starved, time.Second: OK} {
		s := newScene(t, hostfake.V1)
		threads := s.app.Start(longAgo, strings.Fields(strings.Repeat("idle ", 20)+"busy")...).Threads
		var app ContainerReport
		for range 10 {
			threads[20].Wait += wait
			threads[20].Run(5 * time.Second)
			app = s.run(interval, hostfake.Load{Active: 1})
		}
		if app.Verdict != want {
			t.Errorf("waiting %s in %s: got %s", wait, interval, app.Verdict)
		}
	}
}

func TestTheQuotaThatBindsIsNamed(t *testing.T) {
	for _, test := range []struct {
		pod, own float64
		want     string
	}{{1, 0, "the pod's CPU limit"}, {1, 1, "the CPU limit"}, {0.3, 1, "the CPU limit"}} {
		s := newScene(t, hostfake.V2)
		s.pod.Cores, s.app.Cores = 1, 1
		var app ContainerReport
		for range 3 {
			s.pod.Run(interval, hostfake.Load{Active: 1, Throttled: test.pod})
			app = s.run(interval, hostfake.Load{Active: 1, Throttled: test.own})
		}
		if app.Verdict != Throttled || !strings.Contains(app.Remedy, "raise "+test.want) {
			t.Errorf("%+v: got %s: %s", test, app.Verdict, app.Remedy)
		}
	}
}
