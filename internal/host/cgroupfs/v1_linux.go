package cgroupfs

import (
	"fmt"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup1/stats"
)

// controllerV1 is one of the library's controllers. They are called one by one, because cgroup1.Load
// would look for each in the reader's own mounts, and start a goroutine for each.
type controllerV1 interface {
	Name() cgroup1.Name
	Stat(path string, into *stats.Metrics) error
}

// statV1 takes a controller that was made with the directory of its mount.
func statV1(controller controllerV1, cgroup string) (*stats.Metrics, error) {
	metrics := &stats.Metrics{CPU: &stats.CPUStat{Throttling: &stats.Throttle{}, Usage: &stats.CPUUsage{}}}
	// The library adds the controller's name to the directory, which is wrong for a mount such as "cpu,cpuacct".
	if err := controller.Stat(".."+cgroup, metrics); err != nil {
		return nil, fmt.Errorf("read the %s figures of %s: %w", controller.Name(), cgroup, err)
	}
	return metrics, nil
}

func throttlingV1(h hierarchy, cgroup string) (CPU, error) {
	metrics, err := statV1(cgroup1.NewCpu(h.dir), cgroup)
	if err != nil {
		return CPU{}, err
	}
	counters := metrics.CPU.Throttling
	return throttling(counters.Periods, counters.ThrottledPeriods, counters.ThrottledTime), nil
}

func usageV1(h hierarchy, cgroup string) (Count, error) {
	metrics, err := statV1(cgroup1.NewCpuacct(h.dir), cgroup)
	if err != nil {
		return Count{}, unlessAbsent(err)
	}
	return known(metrics.CPU.Usage.Total), nil
}

func (t *Tree) memoryV1(cgroup string) (Memory, error) {
	metrics, err := statV1(cgroup1.NewMemory(t.memory.dir, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp")), cgroup)
	if err != nil {
		return Memory{}, unlessAbsent(err)
	}
	stat := metrics.Memory
	inactive, err := t.inactiveFile(cgroup, "total_inactive_file", stat.TotalInactiveFile, stat.TotalRSS)
	memory := newMemory(known(stat.Usage.Usage), inactive, stat.Usage.Limit)
	memory.OOMKills = known(metrics.MemoryOomControl.OomKill)
	return memory, err
}

func oomKillsV1(h hierarchy, cgroup string) (Count, error) {
	const usageAndLimit = ""
	metrics, err := statV1(cgroup1.NewMemory(h.dir, cgroup1.IgnoreModules(usageAndLimit, "memsw", "kmem", "kmem.tcp")), cgroup)
	if err != nil {
		return Count{}, unlessAbsent(err)
	}
	return known(metrics.MemoryOomControl.OomKill), nil
}
