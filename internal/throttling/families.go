package throttling

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// family is one metric. It is a counter if its name says so.
type family struct {
	desc    *prometheus.Desc
	counter bool
}

// cpuFamilies are the metrics that containers and pods both have.
type cpuFamilies struct {
	periods, throttledPeriods, throttled, localThrottled, throttledRatio, activeRatio family
	usage, limit, waiting, stalled                                                    family
}

type families struct {
	all []*prometheus.Desc

	container, pod                                           cpuFamilies
	verdict, unobserved, workingSet, memoryLimit             family
	gcCPU, gcRunqueue, gcRatio, gcThreads, gcPerCore, gcInfo family
	oomKills, imbalance, backPressure                        family
	lastSuccess, duration, readErrors, capHit, gcAvailable   family
}

type definer func(name, help string, labels ...string) family

func (f *families) definer(prefix string, common ...string) definer {
	return func(name, help string, labels ...string) family {
		desc := prometheus.NewDesc(prefix+name, help, slices.Concat(common, labels), nil)
		f.all = append(f.all, desc)
		return family{desc, strings.HasSuffix(name, "_total")}
	}
}

func newFamilies() *families {
	f := &families{}
	container := f.definer("nodesteward_container_", "namespace", "pod", "container")
	f.container = newCPUFamilies(container)
	f.verdict = container("verdict", "1 for the verdict in force: ok, bursty, throttled, gc-dominated or memory-risk.", "verdict")
	f.unobserved = container("unobserved", "1 for a running container that has no readable cgroup.")
	f.workingSet = container("memory_working_set_bytes", "Memory in use, less inactive file pages.")
	f.memoryLimit = container("memory_limit_bytes", "The memory limit. Absent without one.")
	f.gcCPU = container("gc_cpu_seconds_total", "CPU time of garbage collection threads.", "role")
	f.gcRunqueue = container("gc_runqueue_seconds_total", "Time that GC threads waited for a CPU, throttled time included.")
	f.gcRatio = container("gc_cpu_ratio", "GC threads' share of the CPU time over the window. Absent where it can't be known.")
	f.gcThreads = container("gc_threads", "GC threads that have been started.", "role")
	f.gcPerCore = container("gc_workers_per_core", "The largest pool of GC workers in one process, over the CPU limit rounded up.")
	f.gcInfo = container("gc_info", "The runtime and the collector, as their threads' names show them.", "runtime", "collector")

	pod := f.definer("nodesteward_pod_", "namespace", "pod")
	f.pod = newCPUFamilies(pod)
	f.oomKills = pod("oom_kills_total", "Processes that an OOM killer has ended.")
	f.imbalance = pod("sidecar_imbalance", "1 while one container is GC-dominated and another runs free.")
	f.backPressure = pod("back_pressure", "1 while /v1/pressure answers 503 for the pod.")

	sampler := f.definer("nodesteward_sampler_")
	f.lastSuccess = sampler("last_success_timestamp_seconds", "When containers were last sampled.")
	f.duration = sampler("duration_seconds", "How long the last sample took.")
	f.readErrors = sampler("read_errors_total", "Reads that failed for another reason than that the cgroup or thread had gone.")
	f.capHit = sampler("cap_hit", "1 while a cap leaves figures out.", "cap")
	f.gcAvailable = sampler("gc_available", "0 while containers' threads can't be read, as without hostPID.")
	return f
}

func newCPUFamilies(define definer) cpuFamilies {
	return cpuFamilies{
		periods:          define("cfs_periods_total", "CFS periods in which the cgroup was active."),
		throttledPeriods: define("cfs_throttled_periods_total", "CFS periods in which the cgroup used up its own quota."),
		throttled:        define("cfs_throttled_seconds_total", "Time throttled by its own quota, summed over CPUs."),
		localThrottled:   define("cfs_local_throttled_seconds_total", "Time throttled by its own quota or an ancestor's, summed over CPUs."),
		throttledRatio:   define("cfs_throttled_ratio", "Share of the window's active periods that were throttled."),
		activeRatio:      define("cfs_active_ratio", "Share of the window in which the cgroup was active."),
		usage:            define("cpu_usage_seconds_total", "CPU time used."),
		limit:            define("cpu_limit_cores", "The CFS quota over its period. Absent without one."),
		waiting:          define("cpu_pressure_waiting_seconds_total", "Time in which some tasks waited for a CPU."),
		stalled:          define("cpu_pressure_stalled_seconds_total", "Time in which all runnable tasks waited for a CPU."),
	}
}
