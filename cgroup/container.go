package cgroup

import (
	"errors"
	"math"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// containerState is kept by container name, so it survives the container's restarts.
type containerState struct {
	meter   meter
	verdict verdictState
	kills   killCount
	// samples counts samples. It starts at a different number in each pod, so that full scans do not coincide.
	samples int
	threads gcthreads.Tracker
	scan    scan
	// queue is nil unless the container is busy and has no pressure figures.
	queue *runQueue
	// observed is the last closer look, or nil.
	observed *observation
}

// scan is the last scan of a container's threads.
type scan struct {
	cgroups []string // its own and those nested in it; nil before the first scan
	reading gcthreads.Reading
	err     error
	capped  bool
	count   int // of scans so far
	// fullScanDue is set while a full scan is due.
	fullScanDue bool
}

// due reports whether another scan could find anything new.
func (s *scan) due(idle bool) bool {
	switch {
	case s.cgroups == nil:
		return true
	case errors.Is(s.err, gcthreads.ErrTooMany):
		return s.fullScanDue
	case s.err != nil:
		return true
	case idle: // if the cgroup has used no CPU, none of its threads has
		return false
	}
	const initialScans = 3
	return s.reading.Runtime != "" || s.count < initialScans || s.fullScanDue
}

func (r *sampleRun) container(c Container, state *containerState, memory cgroupfs.Memory, pod quota) ContainerReport {
	report := ContainerReport{Name: c.Name}
	cgroup := r.location(c.ID).Cgroup
	cpu, found := r.containerCPU(c.ID, cgroup)
	if !found {
		state.verdict = verdictState{}
		return report
	}
	if state.meter.replaced(cgroup, cpu) {
		state.meter.restart(cgroup)
		state.threads.Restart()
		state.verdict, state.scan, state.queue, state.observed = verdictState{}, scan{}, nil, nil
	}

	idle := cpu.Usage.Known && cpu.Usage.Value == state.meter.usage.last
	gc := r.threads(state, cgroup, idle)
	gcTotal := cgroupfs.Count{Known: gc.Measured}
	for _, nanos := range gc.CPU {
		gcTotal.Value += nanos
	}
	report.CPU = state.meter.update(r.report.Time, r.thresholds.Window, cpu, gcTotal)

	binding := quota{cgroup, report.CPU}
	if pod.bindsBefore(binding) {
		binding, report.SharesPodLimit = pod, true
	}
	limit := binding.CPU
	report.WaitingRatio = r.waitingRatio(state, quota{cgroup, report.CPU}, pod)
	report.GC = r.describeGC(gc, state.meter.gcShare(), limit)
	report.WorkingSetBytes, report.MemoryLimitBytes = gauge(memory.WorkingSet), gauge(memory.Limit)

	if state.meter.span() <= 0 || (limit.LimitCores != nil && limit.ActiveRatio == nil && limit.UsedCores == nil) {
		state.verdict = verdictState{}
		r.considerObserving(state, binding)
		return report
	}
	report.Verdict = r.thresholds.verdictFor(&report, limit, state.verdict.current)
	held := state.verdict.record(report.Verdict, r.report.Time)
	report.Lasting = report.Verdict.atLeast(Starved) && held >= r.thresholds.Hold
	if report.Verdict != OK {
		r.considerObserving(state, binding)
		a := adviser{report: report, limit: limit, request: c.RequestCores, cpus: r.cpus, observed: state.observed.under(binding)}
		if report.Verdict.atLeast(GCDominated) {
			a.program, a.memory = r.proc.Program(gc.PID), float64(r.proc.MachineMemory())
		}
		report.Finding = a.finding()
		report.Suggestion, report.Remedy = a.advise()
	}
	return report
}

// quota is a cgroup whose CPU limit may hold a container back. CPU is nil if it can't be read.
type quota struct {
	cgroup string
	*CPU
}

// throttledShare is the share of the window that its throttled periods cover.
func (q quota) throttledShare() float64 {
	if q.CPU == nil || q.ThrottledRatio == nil {
		return 0
	}
	return *q.ThrottledRatio * *q.ActiveRatio
}

// bindsBefore reports whether a pod's quota holds a container back more than the container's own.
// An ancestor's throttling does not show in a child's cpu.stat.
func (q quota) bindsBefore(own quota) bool {
	if q.CPU == nil || q.LimitCores == nil {
		return false
	}
	const margin = 0.05 // equal quotas run out together, and the container's is then the one to name
	return own.LimitCores == nil || q.throttledShare() > own.throttledShare()+margin
}

func (r *sampleRun) containerCPU(id, cgroup string) (cpu cgroupfs.CPU, found bool) {
	if cgroup == "" {
		return cpu, false
	}
	cpu, err := r.tree.CPU(cgroup)
	if kernfile.Absent(err) {
		delete(r.layout.Containers, bareID(id)) // so that the next sample searches again
	}
	return cpu, r.ok(err)
}

// threads returns the container's GC threads, or nothing if they can't all be read.
func (r *sampleRun) threads(state *containerState, cgroup string, idle bool) gcthreads.Reading {
	if r.proc == nil {
		return gcthreads.Reading{}
	}
	last := &state.scan
	state.samples++
	last.fullScanDue = last.fullScanDue || state.samples%fullScanEvery == 0
	if last.due(idle) {
		last.reading, last.err = r.scanThreads(state, cgroup)
		last.count++
		r.ok(last.err)
	}
	r.threadsLeft -= state.threads.Threads()
	r.noteCap("processes", last.capped)
	r.noteCap("threads", errors.Is(last.err, gcthreads.ErrTooMany))
	if errors.Is(last.err, gcthreads.ErrHidden) {
		r.hidden++
	} else {
		r.visible++
	}
	return last.reading
}

func (r *sampleRun) scanThreads(state *containerState, cgroup string) (reading gcthreads.Reading, err error) {
	last := &state.scan
	fullScan := last.fullScanDue || last.cgroups == nil
	if fullScan {
		last.cgroups, last.capped, err = r.tree.Subtree(cgroup)
		if err != nil {
			return reading, err
		}
	}
	pids, capped, err := r.tree.Processes(last.cgroups)
	if err != nil {
		return reading, err
	}
	last.capped, last.fullScanDue = last.capped || capped, false
	return state.threads.Read(r.proc, pids, min(gcthreads.MaxThreads, r.threadsLeft), fullScan, r.report.Time)
}

func (r *sampleRun) describeGC(reading gcthreads.Reading, share *float64, limit *CPU) *GC {
	if reading.Runtime == "" {
		return nil
	}
	gc := &GC{Runtime: reading.Runtime, Collector: reading.Collector}
	if !reading.Measured {
		return gc
	}
	gc.CPURatio, gc.Workers = share, reading.Pool
	gc.WarmingUp = r.report.Time.Sub(reading.Started) < r.thresholds.Warmup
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
