package cgroup

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
)

const nanosPerSecond = float64(time.Second)

// counter is a kernel counter whose total keeps rising when its cgroup is replaced.
type counter struct{ carried, last uint64 }

func (c *counter) restart() { c.carried, c.last = c.total(), 0 }

func (c *counter) total() uint64 { return c.carried + c.last }

func (c *counter) fell(reading cgroupfs.Count) bool { return reading.Known && reading.Value < c.last }

// update takes a reading, and returns the total divided by unit.
func (c *counter) update(reading cgroupfs.Count, unit float64) *float64 {
	if !reading.Known {
		return nil
	}
	if c.fell(reading) {
		c.restart()
	}
	c.last = reading.Value
	return new(float64(c.total()) / unit)
}

// point is what is kept of one sample, for ratios.
type point struct {
	at                 time.Time
	periods, throttled uint64
	usage, gc          cgroupfs.Count
	// stalled is the time in which no runnable task had a CPU, or before Linux 5.13 that in which some had none.
	stalled cgroupfs.Count
}

// meter turns one series of CPU readings into counters that never fall, and ratios over a window.
type meter struct {
	cgroup                                                               string
	usage, periods, throttledPeriods, throttled, local, waiting, stalled counter
	history                                                              []point
	quota                                                                cgroupfs.Quota
}

// restart switches to a new cgroup. It keeps the totals and drops the history, so that no ratio spans two cgroups.
func (m *meter) restart(cgroup string) {
	for _, c := range []*counter{&m.usage, &m.periods, &m.throttledPeriods, &m.throttled, &m.local, &m.waiting, &m.stalled} {
		c.restart()
	}
	m.cgroup, m.history = cgroup, nil
}

// replaced reports whether a reading is of another cgroup than the last, even one with the same path.
func (m *meter) replaced(cgroup string, cpu cgroupfs.CPU) bool {
	return cgroup != m.cgroup || (m.usage.fell(cpu.Usage) && (m.periods.fell(cpu.Periods) || !cpu.Periods.Known))
}

// update takes a reading, with the GC threads' total if that is known.
func (m *meter) update(now time.Time, window time.Duration, cpu cgroupfs.CPU, gc cgroupfs.Count) *CPU {
	// What happened before a resize says nothing of the new limit.
	if cpu.Quota != m.quota || m.usage.fell(cpu.Usage) || m.periods.fell(cpu.Periods) || m.throttledPeriods.fell(cpu.ThrottledPeriods) {
		m.quota, m.history = cpu.Quota, nil
	}
	report := &CPU{
		UsageSeconds:          m.usage.update(cpu.Usage, nanosPerSecond),
		Periods:               m.periods.update(cpu.Periods, 1),
		ThrottledPeriods:      m.throttledPeriods.update(cpu.ThrottledPeriods, 1),
		ThrottledSeconds:      m.throttled.update(cpu.Throttled, nanosPerSecond),
		LocalThrottledSeconds: m.local.update(cpu.LocalThrottled, nanosPerSecond),
		WaitingSeconds:        m.waiting.update(cpu.Waiting, nanosPerSecond),
		StalledSeconds:        m.stalled.update(cpu.Stalled, nanosPerSecond),
	}
	if cpu.Cores > 0 {
		report.LimitCores = new(cpu.Cores)
	}

	last := point{now, m.periods.last, m.throttledPeriods.last, cpu.Usage, gc, cmp.Or(cpu.Stalled, cpu.Waiting)}
	m.history = append(m.history, last)
	// Start from the sample nearest to the window's start, since ticks are never exact.
	start := now.Add(-window)
	for len(m.history) > 2 && m.history[1].at.Sub(start) <= start.Sub(m.history[0].at) {
		m.history = slices.Delete(m.history, 0, 1)
	}
	first, span := m.history[0], m.span()
	if span <= 0 {
		return report
	}
	if first.usage.Known && last.usage.Known {
		report.UsedCores = new(float64(last.usage.Value-first.usage.Value) / float64(span))
	}
	if cpu.Cores > 0 && cpu.Periods.Known {
		periods := float64(last.periods - first.periods)
		report.ActiveRatio = new(min(1, periods*float64(cpu.Period)/float64(span)))
		if periods > 0 {
			report.ThrottledRatio = new(min(1, float64(last.throttled-first.throttled)/periods))
		}
	}
	return report
}

// span is the time that the ratios cover.
func (m *meter) span() time.Duration { return m.history[len(m.history)-1].at.Sub(m.history[0].at) }

// minCores is the CPU use below which GC's share is too noisy to report.
const minCores = 0.01

// gcShare returns GC's share of the CPU time, over the latest samples that all have both figures.
func (m *meter) gcShare() *float64 {
	from := len(m.history)
	for from > 0 && m.history[from-1].gc.Known && m.history[from-1].usage.Known {
		from--
	}
	if len(m.history)-from < 2 {
		return nil
	}
	first, last := m.history[from], m.history[len(m.history)-1]
	usage := float64(last.usage.Value - first.usage.Value)
	if usage <= minCores*float64(last.at.Sub(first.at)) {
		return nil
	}
	return new(min(1, float64(last.gc.Value-first.gc.Value)/usage))
}
