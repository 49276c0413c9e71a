package cgroup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/amount"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

const (
	// heapGrowth multiplies the process's resident memory. A heap that keeps its collector this busy is
	// full, and so resident, but its size and the live set can't be read without ptrace rights.
	heapGrowth = 1.5
	// heapShare is the part of a runtime's memory that its heap may take.
	heapShare = 0.75
)

// raiseHeap suggests a heap, and a memory limit that holds it.
func (a *adviser) raiseHeap() {
	c := &a.report
	var workingSet float64
	if c.WorkingSetBytes != nil {
		workingSet = *c.WorkingSetBytes
	}
	resident := cmp.Or(float64(a.program.Resident), workingSet)
	if resident == 0 {
		a.step("raise the heap, whose size can't be read")
		return
	}
	heap := amount.RoundMemory(resident * heapGrowth)
	memory := amount.RoundMemory(heap/heapShare + max(0, workingSet-resident))
	if c.MemoryLimitBytes != nil && (memory > *c.MemoryLimitBytes || c.Verdict == MemoryRisk) {
		a.suggestion.MemoryLimitBytes = max(memory, amount.RoundMemory(*c.MemoryLimitBytes*headroom))
		a.step("raise the memory limit of %s to %s", amount.Memory(*c.MemoryLimitBytes), amount.Memory(a.suggestion.MemoryLimitBytes))
	}
	initial, largest := float64(a.program.Heap.Initial), float64(a.program.Heap.Max)
	if largest == 0 && c.MemoryLimitBytes != nil {
		largest = *c.MemoryLimitBytes * a.program.Heap.MaxPercent / 100
	}
	a.suggestion.MemoryRequestBytes = memory
	a.suggestion.HeapUnseen = c.GC.Runtime != gcthreads.DotNet && a.program.Heap.Max == 0
	a.suggestion.MemoryOverNode = max(memory, a.suggestion.MemoryLimitBytes) > a.memory*schedulable
	basis := "an estimate from the " + amount.Memory(resident) + " that it holds"
	switch {
	case c.GC.Runtime == gcthreads.DotNet:
		setting := a.set(fmt.Sprintf("DOTNET_GCHeapHardLimit=%X", uint64(heap)))
		a.step("if a lower limit caps its heap, raise that with %s (%s)", setting, basis)
	case initial >= heap: // it has room, and would not start with a lower -Xmx
	case largest >= heap: // it may grow, and has not
		a.step("make it use more of its heap with %s (%s)", a.set(fmt.Sprintf("-Xms%.0fm", heap/(1<<20))), basis)
	default:
		a.step("raise the heap with %s (%s)", a.set(fmt.Sprintf("-Xmx%.0fm", heap/(1<<20))), basis)
	}
	if a.suggestion.MemoryOverNode && a.memory > 0 {
		a.step("so much memory needs a larger node")
	}
}

// cutThreads fits the collector's pool, and the runtime as a whole, to a limit of so many cores.
func (a *adviser) cutThreads(cores int) {
	tooMany := func(threads int) bool { return threads >= 4 && threads > 2*cores }
	gc := a.report.GC
	if gc != nil && gc.CPURatio != nil && *gc.CPURatio >= 0.1 && tooMany(gc.Workers) {
		a.step("cut the %d GC workers with %s", gc.Workers, a.set(poolSettings(gc, cores)...))
	}
	runnable := int(a.observed.threads.runnable + 0.5)
	if !tooMany(runnable) || a.report.SharesPodLimit { // the look at a pod counts the threads of all its containers
		return
	}
	var setting string
	switch {
	case gc != nil && gc.Runtime == gcthreads.DotNet:
		setting = a.set(fmt.Sprint("DOTNET_PROCESSOR_COUNT=", cores))
	case gc != nil:
		setting = a.set(append([]string{fmt.Sprint("-XX:ActiveProcessorCount=", cores)}, concurrentThreads(gc, cores)...)...)
	case a.observed.isGo:
		setting = a.set(fmt.Sprint("GOMAXPROCS=", cores))
	default:
		setting = fmt.Sprintf("its setting for workers or threads, to %d", cores)
	}
	a.step("cut the %d threads that run at once with %s", runnable, setting)
}

// set adds JVM options or variables to the suggestion, and returns them as text.
func (a *adviser) set(settings ...string) string {
	for _, setting := range settings {
		if !strings.HasPrefix(setting, "-") {
			a.suggestion.Env = append(a.suggestion.Env, setting)
		} else if !slices.Contains(a.suggestion.JavaOptions, setting) {
			a.suggestion.JavaOptions = append(a.suggestion.JavaOptions, setting)
		}
	}
	return strings.Join(settings, " ")
}

func poolSettings(gc *GC, workers int) []string {
	parallel := fmt.Sprint("-XX:ParallelGCThreads=", workers)
	switch {
	case gc.Runtime == gcthreads.DotNet:
		return []string{fmt.Sprintf("DOTNET_GCHeapCount=%X", workers)} // .NET reads its GC variables as hexadecimal
	case gc.Runtime == gcthreads.OpenJ9:
		return []string{fmt.Sprint("-Xgcthreads", workers)}
	case gc.Collector == "zgc" || gc.Collector == "shenandoah":
		return []string{parallel, fmt.Sprint("-XX:ConcGCThreads=", workers)}
	}
	return append([]string{parallel}, concurrentThreads(gc, workers)...)
}

// concurrentThreads is the JVM's own default for so many workers. G1 does not start if an earlier option asks for more than the workers.
func concurrentThreads(gc *GC, workers int) []string {
	if gc.Collector != "g1" && gc.Collector != "cms" {
		return nil
	}
	return []string{fmt.Sprint("-XX:ConcGCThreads=", max(1, (workers+2)/4))}
}
