package cgroup

import (
	"fmt"
	"math"
	"strings"

	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

// finding describes the figures that led to a verdict other than OK.
func finding(c *ContainerReport, limit *CPU) string {
	text := fmt.Sprintf("throttled in %.0f%% of periods at %s, active %.0f%% of the time",
		*limit.ThrottledRatio*100, limitName(c, limit), *limit.ActiveRatio*100)
	if c.GC != nil && c.GC.CPURatio != nil {
		text += fmt.Sprintf("; GC takes %.0f%% of its CPU time", *c.GC.CPURatio*100)
	}
	if c.Verdict == MemoryRisk {
		text += fmt.Sprintf("; it uses %s of its %s of memory", mebibytes(*c.WorkingSetBytes), mebibytes(*c.MemoryLimitBytes))
	}
	return text
}

// remedy says what to change, most effective first: heap headroom matters more than the pool's size.
func remedy(c *ContainerReport, limit *CPU) string {
	raise := "raise " + limitName(c, limit)
	var steps []string
	switch c.Verdict {
	case MemoryRisk:
		steps = append(steps, "raise the memory limit of "+mebibytes(*c.MemoryLimitBytes)+", then the heap ("+heapSetting(c.GC)+")")
	case GCDominated:
		steps = append(steps, "raise the heap ("+heapSetting(c.GC)+")")
	case Bursty:
		return "none needed, unless latency matters: then " + raise
	default:
		raise += " or remove it"
	}
	if gc := c.GC; oversized(gc) {
		cores := int(math.Ceil(*limit.LimitCores))
		steps = append(steps, fmt.Sprintf("cut the %d GC workers with %s", gc.Workers, poolSetting(gc, cores)))
	}
	return strings.Join(append(steps, raise), "; ")
}

// oversized reports whether a pool is far larger than the limit, and busy enough for that to matter.
func oversized(gc *GC) bool {
	return gc != nil && gc.CPURatio != nil && *gc.CPURatio >= 0.1 && gc.Workers >= 4 && *gc.WorkersPerCore > 2
}

func limitName(c *ContainerReport, limit *CPU) string {
	owner := "the"
	if c.SharesPodLimit {
		owner = "the pod's"
	}
	return fmt.Sprintf("%s CPU limit of %.0fm", owner, *limit.LimitCores*1000)
}

func mebibytes(bytes float64) string { return fmt.Sprintf("%.0fMi", bytes/(1<<20)) }

func heapSetting(gc *GC) string {
	if gc.Runtime == gcthreads.DotNet {
		return "DOTNET_GCHeapHardLimit"
	}
	return "-Xmx or -XX:MaxRAMPercentage"
}

func poolSetting(gc *GC, workers int) string {
	switch {
	case gc.Runtime == gcthreads.DotNet:
		return fmt.Sprintf("DOTNET_GCHeapCount=%X", workers) // .NET reads its GC variables as hexadecimal
	case gc.Runtime == gcthreads.OpenJ9:
		return fmt.Sprintf("-Xgcthreads%d", workers)
	case gc.Collector == "zgc" || gc.Collector == "shenandoah":
		return fmt.Sprintf("-XX:ParallelGCThreads=%d -XX:ConcGCThreads=%[1]d", workers)
	}
	return fmt.Sprintf("-XX:ParallelGCThreads=%d", workers)
}
