package cgroup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// observeTick is a tenth of the default CFS period.
	observeTick = 10 * time.Millisecond
	// maxObserved is how many containers one call of Observe looks at.
	maxObserved = 8
	// observeEvery is the number of windows after which a container is looked at again.
	observeEvery = 5
)

// candidate is a container that is due for a closer look, and the quota that binds it.
type candidate struct {
	state *containerState
	quota
}

func (c candidate) lastLook() time.Time {
	if c.state.observed == nil {
		return time.Time{}
	}
	return c.state.observed.at
}

// considerObserving makes a container a candidate if it is throttled, and has had no recent look under this limit.
// Before there is a verdict, any throttling in its past is enough.
func (r *sampleRun) considerObserving(state *containerState, q quota) {
	if q.LimitCores == nil || q.ThrottledPeriods == nil || *q.ThrottledPeriods == 0 || state.verdict.current == Starved {
		return
	}
	if last := state.observed.under(q); last != nil {
		age, due := r.report.Time.Sub(last.at), observeEvery*r.thresholds.Window
		if (!last.throttled || last.early) && state.verdict.current.atLeast(Throttled) {
			due = r.thresholds.Window // the look missed the throttling, or may have seen only the start-up
		}
		if age < due {
			return
		}
	}
	r.toObserve = append(r.toObserve, candidate{state, q})
}

// Observe takes a closer look at up to 8 of the containers that the last sample found throttled, so that
// later samples can say what they need. It reads their counters every 10 ms for the length of time given,
// which should cover several bursts. If no container is due, it returns at once.
//
// Without it, every suggested limit has the basis Bound.
func (s *Sampler) Observe(ctx context.Context, length time.Duration) {
	if len(s.toObserve) == 0 || s.tree == nil {
		return
	}
	slices.SortStableFunc(s.toObserve, func(a, b candidate) int {
		return cmp.Or(b.state.verdict.current.Compare(a.state.verdict.current), a.lastLook().Compare(b.lastLook()),
			cmp.Compare(*b.ThrottledPeriods, *a.ThrottledPeriods))
	})
	chosen := s.toObserve[:min(maxObserved, len(s.toObserve))]
	s.toObserve = nil
	// Many containers of a node are bursty, and looking at them all in turn would never end.
	if !chosen[0].state.verdict.current.atLeast(Throttled) && s.sampled.Sub(s.looked) < observeEvery*s.thresholds.Window {
		return
	}
	s.looked = s.sampled

	traces := make([]trace, len(chosen))
	for i, c := range chosen {
		traces[i].start(s, c.cgroup)
	}
	for began := time.Now(); time.Since(began) < length; {
		if !wake.Sleep(ctx, observeTick) {
			return
		}
		for i, c := range chosen {
			traces[i].add(s.tree.Counters(c.cgroup))
		}
	}
	for i, c := range chosen {
		seen := traces[i].finish(s)
		seen.at, seen.cgroup, seen.limitCores = s.sampled, c.cgroup, *c.LimitCores
		seen.early = c.state.meter.span() < s.thresholds.Window/2
		c.state.observed = &seen
	}
}

// trace is one cgroup's use in each CFS period, and its threads' times at the start.
type trace struct {
	began   time.Time
	threads gcthreads.Activity
	// first and last are readings, and mark is the last one before the current period.
	first, mark, last cgroupfs.CPU
	periods           []period
	broken            bool
}

func (t *trace) start(s *Sampler, cgroup string) {
	t.threads, t.began = s.activity(cgroup), time.Now()
	cpu, err := s.tree.CPU(cgroup)
	t.first, t.mark, t.last, t.broken = cpu, cpu, cpu, err != nil || !cpu.Usage.Known || cpu.Period == 0
}

// add takes a reading. The kernel counts a period, and whether it was throttled, when the period ends.
func (t *trace) add(cpu cgroupfs.CPU, err error) {
	if err != nil || cpu.Usage.Value < t.last.Usage.Value || cpu.Periods.Value < t.last.Periods.Value {
		t.broken = true // the cgroup has gone, or was replaced
	}
	if t.broken {
		return
	}
	if ended := cpu.Periods.Value - t.last.Periods.Value; ended > 0 {
		throttled := cpu.ThrottledPeriods.Value - t.last.ThrottledPeriods.Value
		t.periods = append(t.periods, period{
			used:      time.Duration(t.last.Usage.Value - t.mark.Usage.Value),
			throttled: throttled > 0, blurred: ended > 1,
		})
		t.mark = t.last
	}
	t.last = cpu
}

func (t *trace) finish(s *Sampler) (seen observation) {
	if t.broken || t.last.ThrottledPeriods.Value <= t.first.ThrottledPeriods.Value {
		return seen
	}
	length, used := time.Since(t.began), time.Duration(t.last.Usage.Value-t.first.Usage.Value)
	seen.throttled = true
	seen.bursts = findBursts(t.periods, t.first.Quota, length)
	if len(t.threads) > 0 {
		added := s.proc.Again(t.threads).Since(t.threads)
		seen.threads = summarizeThreads(added, used, length)
		for _, busiest := range added.Busiest(1) {
			seen.isGo = s.proc.Program(busiest.PID).Go
		}
	}
	return seen
}
