package cgroup

import (
	"errors"
	"math"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// containerState belongs to a container's name, and so outlives its restarts.
type containerState struct {
	meter  meter
	streak streak
	kills  runKills
	// turn counts samples from a start that differs by pod, which spreads the thorough looks out.
	turn    int
	threads gcthreads.Tracker
	scan    scan
}

// scan is the last look at a container's threads.
type scan struct {
	family  []string // its cgroups; nil before the first look
	reading gcthreads.Reading
	err     error
	capped  bool
	count   int // of looks so far
	// overdue is set from a container's turn for a thorough look until it has had one.
	overdue bool
}

// due reports whether another look could be worth its reads.
func (s *scan) due(idle bool) bool {
	switch {
	case s.family == nil:
		return true
	case errors.Is(s.err, gcthreads.ErrTooMany):
		return s.overdue
	case s.err != nil:
		return true
	case idle: // if the cgroup has used no CPU, none of its threads has
		return false
	}
	const whileStarting = 3
	return s.reading.Runtime != "" || s.count < whileStarting || s.overdue
}

func (w *sweep) container(c Container, state *containerState, pod *CPU) ContainerReport {
	report := ContainerReport{Name: c.Name}
	cgroup := w.location(c.ID).Cgroup
	cpu, found := w.containerCPU(c.ID, cgroup)
	if !found {
		state.streak = streak{}
		return report
	}
	if state.meter.replaced(cgroup, cpu) {
		state.meter.restart(cgroup)
		state.threads.Restart()
		state.streak, state.scan = streak{}, scan{}
	}

	idle := cpu.Usage.Known && cpu.Usage.Value == state.meter.usage.last
	gc := w.threads(state, cgroup, idle)
	gcTotal := cgroupfs.Count{Known: gc.Measured}
	for _, nanos := range gc.CPU {
		gcTotal.Value += nanos
	}
	report.CPU = state.meter.update(w.report.Time, w.thresholds.Window, cpu, gcTotal)

	limit := report.CPU
	if limit.LimitCores == nil && pod != nil && pod.LimitCores != nil {
		limit, report.SharesPodLimit = pod, true // an ancestor's throttling does not show in a child's cpu.stat
	}
	report.GC = w.describeGC(gc, state.meter.gcShare(), limit)
	memory, err := w.tree.Memory(cgroup)
	w.ok(err)
	report.WorkingSetBytes, report.MemoryLimitBytes = gauge(memory.WorkingSet), gauge(memory.Limit)

	if state.meter.span() <= 0 || (limit.LimitCores != nil && limit.ActiveRatio == nil && limit.UsedCores == nil) {
		state.streak = streak{}
		return report
	}
	report.Verdict = w.thresholds.judge(&report, limit, state.streak.verdict)
	held := state.streak.extend(report.Verdict, w.report.Time)
	report.Lasting = report.Verdict.atLeast(Throttled) && held >= w.thresholds.Hold
	if report.Verdict != OK {
		report.Finding, report.Remedy = finding(&report, limit), remedy(&report, limit)
	}
	return report
}

func (w *sweep) containerCPU(id, cgroup string) (cpu cgroupfs.CPU, found bool) {
	if cgroup == "" {
		return cpu, false
	}
	cpu, err := w.tree.CPU(cgroup)
	if kernfile.Absent(err) {
		delete(w.layout.Containers, bareID(id)) // so that the next sample searches again
	}
	return cpu, w.ok(err)
}

// threads returns the container's GC threads, or nothing if they can't all be read.
func (w *sweep) threads(state *containerState, cgroup string, idle bool) gcthreads.Reading {
	if w.proc == nil {
		return gcthreads.Reading{}
	}
	last := &state.scan
	state.turn++
	last.overdue = last.overdue || state.turn%thoroughEvery == 0
	if last.due(idle) {
		last.reading, last.err = w.scanThreads(state, cgroup)
		last.count++
		w.ok(last.err)
	}
	w.threadsLeft -= state.threads.Threads()
	w.noteCap("processes", last.capped)
	w.noteCap("threads", errors.Is(last.err, gcthreads.ErrTooMany))
	if errors.Is(last.err, gcthreads.ErrHidden) {
		w.hidden++
	} else {
		w.visible++
	}
	return last.reading
}

func (w *sweep) scanThreads(state *containerState, cgroup string) (reading gcthreads.Reading, err error) {
	last := &state.scan
	thorough := last.overdue || last.family == nil
	if thorough {
		if last.family, last.capped, err = w.tree.Subtree(cgroup); err != nil {
			return reading, err
		}
	}
	pids, capped, err := w.tree.Processes(last.family)
	if err != nil {
		return reading, err
	}
	last.capped, last.overdue = last.capped || capped, false
	return state.threads.Read(w.proc, pids, min(gcthreads.MaxThreads, w.threadsLeft), thorough, w.report.Time)
}

func (w *sweep) describeGC(reading gcthreads.Reading, share *float64, limit *CPU) *GC {
	if reading.Runtime == "" {
		return nil
	}
	gc := &GC{Runtime: reading.Runtime, Collector: reading.Collector}
	if !reading.Measured {
		return gc
	}
	gc.CPURatio, gc.Workers = share, reading.Pool
	gc.WarmingUp = w.report.Time.Sub(reading.Started) < w.thresholds.Warmup
	for role := range gcthreads.Roles {
		if reading.Threads[role] > 0 || reading.CPU[role] > 0 {
			gc.Roles = append(gc.Roles, GCRole{role.String(), reading.Threads[role], float64(reading.CPU[role]) / nanosPerSecond})
		}
	}
	if !reading.Coarse {
		gc.RunqueueSeconds = new(float64(reading.Wait) / nanosPerSecond)
	}
	if limit.LimitCores != nil {
		gc.WorkersPerCore = new(float64(reading.Pool) / math.Ceil(*limit.LimitCores))
	}
	return gc
}

func gauge(count cgroupfs.Count) *float64 {
	if !count.Known {
		return nil
	}
	return new(float64(count.Value))
}
