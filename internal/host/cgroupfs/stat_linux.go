package cgroupfs

import (
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"
)

// containerd/cgroups returns 0 for a missing key, file or cgroup. statV1 and statV2 tell that from a real 0.

func statV1(mount, cgroup string) (CPU, error) {
	const unset = math.MaxUint64
	stat := &v1.Throttle{Periods: unset, ThrottledPeriods: unset, ThrottledTime: unset}
	// NewCpu wants the directory that holds "cpu", but the mount may be called "cpu,cpuacct".
	controller := cgroup1.NewCpu(filepath.Dir(mount))
	path := filepath.Join("..", filepath.Base(mount), cgroup)
	if err := controller.Stat(path, &v1.Metrics{CPU: &v1.CPUStat{Throttling: stat}}); err != nil {
		return CPU{}, fmt.Errorf("read cpu.stat of %s: %w", cgroup, err)
	}
	if max(stat.GetPeriods(), stat.GetThrottledPeriods(), stat.GetThrottledTime()) == unset {
		return CPU{}, fmt.Errorf("cpu.stat of %s lacks the throttling counters", cgroup)
	}
	return throttling(stat.GetPeriods(), stat.GetThrottledPeriods(), stat.GetThrottledTime()), nil
}

func statV2(mount, cgroup string) (cpu CPU, err error) {
	defer func() {
		if cause := recover(); cause != nil { // v3.1.3 panics on a blank line in cpu.pressure
			cpu, err = CPU{}, fmt.Errorf("parse cpu.pressure of %s: %v", cgroup, cause)
		}
	}()
	manager, err := cgroup2.Load(cgroup, cgroup2.WithMountpoint(mount))
	if err != nil {
		return CPU{}, fmt.Errorf("open %s: %w", cgroup, err)
	}
	metrics, err := manager.StatFiltered(cgroup2.StatCPU)
	if err != nil {
		return CPU{}, err
	}
	stat := metrics.GetCPU()
	if stat.GetUsageUsec() == 0 { // gone, or nothing has run in it yet
		return CPU{}, fs.ErrNotExist
	}
	cpu = throttling(stat.GetNrPeriods(), stat.GetNrThrottled(), stat.GetThrottledUsec()*nanosPerMicro)
	cpu.Usage = known(stat.GetUsageUsec() * nanosPerMicro)
	if some := stat.GetPSI().GetSome(); some != nil {
		cpu.Waiting = known(some.GetTotal() * nanosPerMicro)
	}
	if full := stat.GetPSI().GetFull(); full != nil {
		cpu.Stalled = known(full.GetTotal() * nanosPerMicro)
	}
	return cpu, nil
}

func throttling(periods, throttledPeriods, nanos uint64) CPU {
	if periods == 0 {
		return CPU{}
	}
	return CPU{Periods: known(periods), ThrottledPeriods: known(throttledPeriods), Throttled: known(nanos)}
}
