package cgroupfs

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Quota is a CFS limit. Cores is 0 when there is none.
type Quota struct {
	Cores  float64
	Period time.Duration
}

// CPU is one reading of a cgroup. Times are in nanoseconds.
type CPU struct {
	Quota
	Usage Count
	// These three are known once the cgroup has run under a quota of its own.
	Periods, ThrottledPeriods, Throttled Count
	// LocalThrottled includes the time lost to an ancestor's quota.
	LocalThrottled Count
	// Waiting and Stalled are the "some" and "full" totals of cpu.pressure.
	Waiting, Stalled Count
}

const nanosPerMicro = 1000

// CPU reads a cgroup's CPU figures. If it has gone, the error is one that kernfile.Absent accepts.
func (t *Tree) CPU(cgroup string) (CPU, error) {
	cpu, err := t.Counters(cgroup)
	if err != nil {
		return CPU{}, err
	}
	if !t.cpu.v2 && t.pressure.dir != "" {
		cpu.Waiting, cpu.Stalled = pressureV2(t.pressure, cgroup)
	}
	// The limit is read each time, because a resize rewrites it. v2 has no cpu.max without the controller.
	cpu.Quota, err = t.quota(cgroup)
	if err != nil && (cpu.Periods.Known || !kernfile.Absent(err)) {
		return CPU{}, err
	}
	cpu.LocalThrottled = t.localThrottled(cgroup)
	return cpu, nil
}

// Counters reads less than CPU: it gives a cgroup's usage and its three throttling counters.
func (t *Tree) Counters(cgroup string) (CPU, error) {
	if t.cpu.v2 {
		return t.countersV2(t.cpu, cgroup)
	}
	cpu, err := throttlingV1(t.cpu, cgroup)
	if err != nil {
		return CPU{}, err
	}
	switch {
	case t.cpuacct.dir != "":
		cpu.Usage, err = usageV1(t.cpuacct, cgroup)
	case t.unified.dir != "":
		unified, _ := t.countersV2(t.unified, cgroup) // without it, the usage is unknown
		cpu.Usage = unified.Usage
	}
	return cpu, err
}

// throttling leaves the counters unknown for a cgroup that has never run under a quota.
func throttling(periods, throttledPeriods, throttledNanos uint64) CPU {
	if periods == 0 {
		return CPU{}
	}
	return CPU{Periods: known(periods), ThrottledPeriods: known(throttledPeriods), Throttled: known(throttledNanos)}
}

// localThrottled reads cpu.stat.local, which the library does not. Older kernels lack it.
func (t *Tree) localThrottled(cgroup string) Count {
	key, unit := "throttled_time", uint64(1)
	if t.cpu.v2 {
		key, unit = "throttled_usec", nanosPerMicro
	}
	value, err := kernfile.Parse(&t.files, t.cpu.file(cgroup, "cpu.stat.local"), kernfile.Key(key))
	return Count{value * unit, err == nil}
}

// quota reads the CFS limit, which the library can only write.
func (t *Tree) quota(cgroup string) (Quota, error) {
	if t.cpu.v2 {
		return kernfile.Parse(&t.files, t.cpu.file(cgroup, "cpu.max"), parseCPUMax)
	}
	quota, err := kernfile.Parse(&t.files, t.cpu.file(cgroup, "cpu.cfs_quota_us"), parseLimit)
	if err != nil || quota == 0 {
		return Quota{}, err
	}
	period, err := kernfile.Parse(&t.files, t.cpu.file(cgroup, "cpu.cfs_period_us"), kernfile.Number)
	if err != nil {
		return Quota{}, err
	}
	return newQuota(quota, period)
}

// parseCPUMax reads "50000 100000" or "max 100000", in microseconds.
func parseCPUMax(data []byte) (Quota, error) {
	first, second, _ := bytes.Cut(data, []byte(" "))
	quota, quotaErr := parseLimit(first)
	period, periodErr := kernfile.Number(second)
	if err := errors.Join(quotaErr, periodErr); err != nil {
		return Quota{}, fmt.Errorf("%.32q is not a quota and a period", data)
	}
	return newQuota(quota, period)
}

func newQuota(quota, period uint64) (Quota, error) {
	if period == 0 || period > 1e6 { // the kernel allows 1 ms to 1 s
		return Quota{}, fmt.Errorf("%d µs is not a CFS period", period)
	}
	return Quota{float64(quota) / float64(period), time.Duration(period) * time.Microsecond}, nil
}

// parseLimit returns 0 for each spelling of "no limit".
func parseLimit(data []byte) (uint64, error) {
	if text := string(bytes.TrimSpace(data)); text == "max" || text == "-1" {
		return 0, nil
	}
	limit, err := kernfile.Number(data)
	return finite(limit), err
}

// finite returns 0 for the numbers that mean "no limit": v1 memory's page-rounded 2^63, and the library's 2^64-1.
func finite(limit uint64) uint64 {
	if limit >= 1<<62 {
		return 0
	}
	return limit
}
