package throttling

import (
	"slices"

	"github.com/nodesteward/nodesteward/cgroup"
)

type (
	container = cgroup.ContainerReport
	pod       = cgroup.PodReport
)

// families returns every metric of the monitor.
func families() []family {
	return slices.Concat(containerFamilies(), gcFamilies(), podFamilies(), cpuFamilies(), samplerFamilies())
}

// perContainer defines a metric whose series start with a container's labels.
func perContainer(name, help string, series func(*sink, *container), labels ...string) family {
	return newFamily("nodesteward_container_"+name, help, func(out *sink) {
		for i := range out.pods {
			p := &out.pods[i]
			for j := range p.Containers {
				out.labels = append(out.labels[:0], p.Namespace, p.Name, p.Containers[j].Name)
				series(out, &p.Containers[j])
			}
		}
	}, append([]string{"namespace", "pod", "container"}, labels...)...)
}

func perPod(name, help string, series func(*sink, *pod)) family {
	return newFamily("nodesteward_pod_"+name, help, func(out *sink) {
		for i := range out.pods {
			out.labels = append(out.labels[:0], out.pods[i].Namespace, out.pods[i].Name)
			series(out, &out.pods[i])
		}
	}, "namespace", "pod")
}

func containerFamilies() []family {
	return []family{
		perContainer("verdict", "1 for the verdict in force: ok, bursty, starved, throttled, gc-dominated or memory-risk.",
			func(out *sink, c *container) {
				if c.Verdict != "" {
					out.value(1, string(c.Verdict))
				}
			}, "verdict"),
		perContainer("unobserved", "1 for a running container that has no readable cgroup.", func(out *sink, c *container) {
			if c.CPU == nil {
				out.value(1)
			}
		}),
		perContainer("cpu_waiting_ratio",
			"Share of its runnable time spent waiting for a CPU, throttled time aside. Absent while nearly idle.",
			func(out *sink, c *container) { out.known(c.WaitingRatio) }),
		perContainer("suggested_cpu_limit_cores", "The CPU limit that the remedy suggests. The basis is measured, estimate or bound.",
			func(out *sink, c *container) {
				if s := c.Suggestion; s != nil && s.LimitCores > 0 {
					out.value(s.LimitCores, string(s.Basis))
				}
			}, "basis"),
		perContainer("memory_working_set_bytes", "Memory in use, less inactive file pages.",
			func(out *sink, c *container) { out.known(c.WorkingSetBytes) }),
		perContainer("memory_limit_bytes", "The memory limit. Absent without one.",
			func(out *sink, c *container) { out.known(c.MemoryLimitBytes) }),
	}
}

func gcFamilies() []family {
	perGC := func(name, help string, series func(*sink, *cgroup.GC), labels ...string) family {
		return perContainer(name, help, func(out *sink, c *container) {
			if c.GC != nil {
				series(out, c.GC)
			}
		}, labels...)
	}
	perRole := func(name, help string, value func(cgroup.GCRole) float64) family {
		return perGC(name, help, func(out *sink, gc *cgroup.GC) {
			for _, role := range gc.Roles {
				out.value(value(role), role.Role)
			}
		}, "role")
	}
	return []family{
		perRole("gc_cpu_seconds_total", "CPU time of garbage collection threads.", func(r cgroup.GCRole) float64 { return r.CPUSeconds }),
		perRole("gc_threads", "GC threads that have been started.", func(r cgroup.GCRole) float64 { return float64(r.Threads) }),
		perGC("gc_runqueue_seconds_total", "Time that GC threads waited for a CPU, throttled time included.",
			func(out *sink, gc *cgroup.GC) { out.known(gc.RunqueueSeconds) }),
		perGC("gc_cpu_ratio", "GC threads' share of the CPU time over the window. Absent where it can't be known.",
			func(out *sink, gc *cgroup.GC) { out.known(gc.CPURatio) }),
		perGC("gc_workers_per_core", "The largest pool of GC workers in one process, over the CPU limit rounded up.",
			func(out *sink, gc *cgroup.GC) { out.known(gc.WorkersPerCore) }),
		perGC("gc_info", "The runtime and the collector, as their threads' names show them.",
			func(out *sink, gc *cgroup.GC) { out.value(1, gc.Runtime, gc.Collector) }, "runtime", "collector"),
	}
}

func podFamilies() []family {
	judged := func(name, help string, flag func(*pod) bool) family {
		return perPod(name, help, func(out *sink, p *pod) {
			if p.BackPressure || slices.ContainsFunc(p.Containers, func(c container) bool { return c.Verdict != "" }) {
				out.flag(flag(p))
			}
		})
	}
	return []family{
		perPod("oom_kills_total", "Processes that an OOM killer has ended.", func(out *sink, p *pod) { out.known(p.OOMKills) }),
		judged("sidecar_imbalance", "1 while one container is GC-dominated and another runs free.",
			func(p *pod) bool { return p.SidecarImbalance }),
		judged("back_pressure", "1 while /v1/pressure answers 503 for the pod.", func(p *pod) bool { return p.BackPressure }),
	}
}

// cpuFamilies returns the metrics that containers and pods both have.
func cpuFamilies() (all []family) {
	type cpu = cgroup.CPU
	both := func(name, help string, figure func(*cpu) *float64) {
		series := func(out *sink, c *cpu) {
			if c != nil {
				out.known(figure(c))
			}
		}
		all = append(all,
			perContainer(name, help, func(out *sink, c *container) { series(out, c.CPU) }),
			perPod(name, help, func(out *sink, p *pod) { series(out, p.CPU) }))
	}
	both("cfs_periods_total", "CFS periods in which the cgroup was active.", func(c *cpu) *float64 { return c.Periods })
	both("cfs_throttled_periods_total", "CFS periods in which the cgroup used up its own quota.",
		func(c *cpu) *float64 { return c.ThrottledPeriods })
	both("cfs_throttled_seconds_total", "Time throttled by its own quota, summed over CPUs.",
		func(c *cpu) *float64 { return c.ThrottledSeconds })
	both("cfs_local_throttled_seconds_total", "Time throttled by its own quota or an ancestor's, summed over CPUs.",
		func(c *cpu) *float64 { return c.LocalThrottledSeconds })
	both("cfs_throttled_ratio", "Share of the window's active periods that were throttled.",
		func(c *cpu) *float64 { return c.ThrottledRatio })
	both("cfs_active_ratio", "Share of the window in which the cgroup was active.", func(c *cpu) *float64 { return c.ActiveRatio })
	both("cpu_usage_seconds_total", "CPU time used.", func(c *cpu) *float64 { return c.UsageSeconds })
	both("cpu_limit_cores", "The CFS quota over its period. Absent without one.", func(c *cpu) *float64 { return c.LimitCores })
	both("cpu_pressure_waiting_seconds_total", "Time in which some tasks waited for a CPU.",
		func(c *cpu) *float64 { return c.WaitingSeconds })
	both("cpu_pressure_stalled_seconds_total", "Time in which all runnable tasks waited for a CPU.",
		func(c *cpu) *float64 { return c.StalledSeconds })
	return all
}

func samplerFamilies() []family {
	const prefix = "nodesteward_sampler_"
	return []family{
		newFamily(prefix+"last_success_timestamp_seconds", "When containers were last sampled.", func(out *sink) {
			if out.latest.report != nil {
				out.value(float64(out.latest.report.Time.UnixMilli()) / 1000)
			}
		}),
		newFamily(prefix+"duration_seconds", "How long the last sample took.", func(out *sink) {
			if out.latest.report != nil {
				out.value(out.latest.took.Seconds())
			}
		}),
		newFamily(prefix+"read_errors_total", "Reads that failed for another reason than that the cgroup or thread had gone.",
			func(out *sink) { out.value(float64(out.latest.readErrors)) }),
		newFamily(prefix+"cap_hit", "1 while a cap leaves figures out.", func(out *sink) {
			for _, name := range []string{"cgroups", "processes", "threads"} {
				if out.current != nil {
					out.flag(slices.Contains(out.current.CapsHit, name), name)
				}
			}
		}, "cap"),
		newFamily(prefix+"gc_available", "0 while containers' threads can't be read, as without hostPID.", func(out *sink) {
			if out.current != nil && out.samplesGC {
				out.flag(out.current.GCUnavailable == "")
			}
		}),
	}
}
