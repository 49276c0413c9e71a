package cgroupfs

import (
	"errors"
	"fmt"
	"path"

	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/containerd/cgroups/v3/cgroup2/stats"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// statV2 reads only the files that the mask names.
func statV2(h hierarchy, cgroup string, mask cgroup2.StatMask) (metrics *stats.Metrics, err error) {
	defer func() {
		// The library panics on a blank line in a pressure file, which must not cost the other cgroups their figures.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("read %s: %v", h.dir+cgroup, cause)
		}
	}()
	manager, err := cgroup2.Load(path.Clean(cgroup), cgroup2.WithMountpoint(h.dir))
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", cgroup, err)
	}
	return manager.StatFiltered(mask)
}

// countersV2 gives the pressure too, which the library reads with cpu.stat.
func (t *Tree) countersV2(h hierarchy, cgroup string) (CPU, error) {
	metrics, err := statV2(h, cgroup, cgroup2.StatCPU)
	if err != nil {
		return CPU{}, err
	}
	stat := metrics.CPU
	if stat.UsageUsec == 0 { // the library gives zeros for a cgroup that has gone
		if _, err := kernfile.Parse(&t.files, h.file(cgroup, "cpu.stat"), parseUsage); err != nil {
			return CPU{}, err
		}
	}
	cpu := throttling(stat.NrPeriods, stat.NrThrottled, stat.ThrottledUsec*nanosPerMicro)
	cpu.Usage = known(stat.UsageUsec * nanosPerMicro)
	cpu.Waiting, cpu.Stalled = pressureTotals(stat.PSI)
	return cpu, nil
}

// parseUsage is for cpu.stat. Every kernel writes the key, so a file without it is malformed and not absent.
func parseUsage(data []byte) (uint64, error) {
	usage, err := kernfile.Key("usage_usec")(data)
	if kernfile.Absent(err) {
		return 0, errors.New("it has no usage_usec")
	}
	return usage, err
}

// pressureV2 is for a hybrid, whose runtime need not make its cgroups in the cgroup2 mount too.
func pressureV2(h hierarchy, cgroup string) (some, full Count) {
	metrics, _ := statV2(h, cgroup, cgroup2.StatCPU)
	return pressureTotals(metrics.GetCPU().GetPSI())
}

// pressureTotals takes nil for a file that can't be read. Kernels before 5.13 write no "full" line.
func pressureTotals(psi *stats.PSIStats) (some, full Count) {
	total := func(line *stats.PSIData) Count { return Count{line.GetTotal() * nanosPerMicro, line != nil} }
	return total(psi.GetSome()), total(psi.GetFull())
}

func (t *Tree) memoryV2(cgroup string) (Memory, error) {
	metrics, err := statV2(t.memory, cgroup, cgroup2.StatMemory)
	if err != nil {
		return Memory{}, unlessAbsent(err)
	}
	stat := metrics.Memory
	inactive, statErr := t.inactiveFile(cgroup, "inactive_file", stat.InactiveFile, stat.Anon)
	usage, usageErr := t.confirm(stat.Usage, t.memory.file(cgroup, "memory.current"), kernfile.Number)
	limit, limitErr := t.confirm(stat.UsageLimit, t.memory.file(cgroup, "memory.max"), parseLimit)
	return newMemory(usage, inactive, limit.Value), errors.Join(statErr, usageErr, limitErr)
}

func oomKillsV2(h hierarchy, cgroup string) (Count, error) {
	metrics, err := statV2(h, cgroup, cgroup2.StatMemoryEvents)
	if err != nil || metrics.MemoryEvents == nil {
		return Count{}, unlessAbsent(err)
	}
	return known(metrics.MemoryEvents.OomKill), nil
}
