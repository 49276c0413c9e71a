package cgroupfs

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Count is a figure that the kernel may not offer.
type Count struct {
	Value uint64
	Known bool
}

func known(value uint64) Count { return Count{value, true} }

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
func (t *Tree) CPU(cgroup string) (cpu CPU, err error) {
	t.files.Enter(t.cpu.dir, cgroup)
	defer t.files.Leave()
	if cpu, err = t.Counters(cgroup); err != nil {
		return CPU{}, err
	}
	if t.pressure.dir != "" {
		if p, err := kernfile.Parse(&t.files, t.pressure.file(cgroup, "cpu.pressure"), parsePressure); err == nil {
			cpu.Waiting, cpu.Stalled = p.some, p.full
		}
	}
	// The limit is read each time, because a resize rewrites it. v2 has no cpu.max without the controller.
	if cpu.Quota, err = t.quota(cgroup); err != nil && (cpu.Periods.Known || !kernfile.Absent(err)) {
		return CPU{}, err
	}
	parseLocal, unit := localV1, uint64(1)
	if t.cpu.v2 {
		parseLocal, unit = localV2, nanosPerMicro
	}
	if local, err := kernfile.Parse(&t.files, t.cpu.file(cgroup, "cpu.stat.local"), parseLocal); err == nil {
		cpu.LocalThrottled = known(local * unit)
	}
	return cpu, nil
}

var localV1, localV2 = kernfile.Key("throttled_time"), kernfile.Key("throttled_usec")

// Counters reads only a cgroup's usage and its three throttling counters.
func (t *Tree) Counters(cgroup string) (CPU, error) {
	cpu, err := kernfile.Parse(&t.files, t.cpu.file(cgroup, "cpu.stat"), parseStat)
	switch {
	case err != nil || t.cpu.v2:
	case t.cpuacct.dir != "":
		cpu.Usage, err = t.optional(t.cpuacct.file(cgroup, "cpuacct.usage"), kernfile.Number)
	case t.unified.dir != "":
		if v2, err := kernfile.Parse(&t.files, t.unified.file(cgroup, "cpu.stat"), parseStat); err == nil {
			cpu.Usage = v2.Usage
		}
	}
	return cpu, err
}

// optional reads a figure whose file or key may be absent.
func (t *Tree) optional(path kernfile.Path, parse func([]byte) (uint64, error)) (Count, error) {
	value, err := kernfile.Parse(&t.files, path, parse)
	if kernfile.Absent(err) {
		return Count{}, nil
	}
	return Count{value, err == nil}, err
}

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

// parseLimit returns 0 for each spelling of "no limit": max, -1, and v1 memory's page-rounded 2^63.
func parseLimit(data []byte) (uint64, error) {
	if text := string(bytes.TrimSpace(data)); text == "max" || text == "-1" {
		return 0, nil
	}
	limit, err := kernfile.Number(data)
	if limit >= 1<<62 {
		return 0, nil
	}
	return limit, err
}
