package cgroup

import (
	"cmp"
	"slices"
	"time"
)

// Verdict says how a container fares under its CPU limit.
type Verdict string

// The verdicts, mildest first.
const (
	OK          Verdict = "ok"
	Bursty      Verdict = "bursty"       // throttled when it runs, but mostly idle
	Starved     Verdict = "starved"      // not held back by its limit, but waiting for a CPU
	Throttled   Verdict = "throttled"    // throttled, and busy
	GCDominated Verdict = "gc-dominated" // throttled, and garbage collection takes much of the quota
	MemoryRisk  Verdict = "memory-risk"  // GC-dominated, and close to its memory limit
)

// Compare orders verdicts from mildest to worst, after the empty one.
func (v Verdict) Compare(other Verdict) int { return cmp.Compare(v.rank(), other.rank()) }

func (v Verdict) rank() int {
	return slices.Index([]Verdict{OK, Bursty, Starved, Throttled, GCDominated, MemoryRisk}, v)
}

func (v Verdict) atLeast(other Verdict) bool { return v.Compare(other) >= 0 }

// Thresholds turn figures into verdicts. The shares are between 0 and 1.
type Thresholds struct {
	Throttled float64 // share of periods throttled, from which a container is Bursty or worse
	Active    float64 // share of time active, from which it is Throttled and not Bursty
	GC        float64 // GC's share of the CPU time, from which it is GCDominated
	Memory    float64 // working set's share of the memory limit, from which it is a MemoryRisk
	Starved   float64 // share of its runnable time spent waiting, from which it is Starved; 0 means never

	Window  time.Duration // what the ratios are taken over
	Warmup  time.Duration // a runtime younger than this is not called GCDominated
	Hold    time.Duration // how long a verdict takes to become lasting
	Release time.Duration // how long back pressure outlasts its cause
}

// DefaultThresholds returns the agent's defaults.
func DefaultThresholds() Thresholds {
	return Thresholds{
		Throttled: 0.25, Active: 0.5, GC: 0.3, Memory: 0.9, Starved: 0.4,
		Window: time.Minute, Warmup: 2 * time.Minute, Hold: 5 * time.Minute, Release: 30 * time.Second,
	}
}

const (
	// hysteresis scales down the threshold of a verdict that is in force, so that the verdict does not flap.
	hysteresis = 0.8
	// unthrottledBelow is the throttled share under which a sidecar counts as unthrottled.
	unthrottledBelow = 0.05
)

// verdictFor gives the verdict for a container whose quota is that of limit: its own cgroup, or its pod's.
func (t Thresholds) verdictFor(c *ContainerReport, limit *CPU, previous Verdict) Verdict {
	reaches := func(share *float64, threshold float64, verdict Verdict) bool {
		if previous.atLeast(verdict) {
			threshold *= hysteresis
		}
		return share != nil && *share >= threshold
	}
	throttled, active := reaches(limit.ThrottledRatio, t.Throttled, Bursty), reaches(limit.ActiveRatio, t.Active, Throttled)
	switch {
	case !(throttled && active) && t.Starved > 0 && reaches(c.WaitingRatio, t.Starved, Starved):
		return Starved
	case !throttled:
		return OK
	case !active:
		return Bursty
	case c.GC == nil || c.GC.WarmingUp || !reaches(c.GC.CPURatio, t.GC, GCDominated):
		return Throttled
	case c.WorkingSetBytes == nil || c.MemoryLimitBytes == nil || *c.WorkingSetBytes < t.Memory**c.MemoryLimitBytes:
		return GCDominated
	}
	return MemoryRisk
}

// verdictState holds a container's verdict and, for each rank, since when the verdict has been at least that bad.
type verdictState struct {
	current Verdict
	since   [6]time.Time
}

// record stores a verdict, and returns how long the container has had that one or a worse one.
func (s *verdictState) record(verdict Verdict, now time.Time) time.Duration {
	for rank := s.current.rank() + 1; rank <= verdict.rank(); rank++ {
		s.since[rank] = now
	}
	s.current = verdict
	return now.Sub(s.since[verdict.rank()])
}

// imbalanced reports whether one container is GC-dominated while another is unthrottled.
func imbalanced(containers []ContainerReport) bool {
	dominated := func(c ContainerReport) bool { return c.Verdict.atLeast(GCDominated) }
	unthrottled := func(c ContainerReport) bool {
		return c.Verdict == OK && (c.CPU.ThrottledRatio == nil || *c.CPU.ThrottledRatio < unthrottledBelow)
	}
	return slices.ContainsFunc(containers, dominated) && slices.ContainsFunc(containers, unthrottled)
}
