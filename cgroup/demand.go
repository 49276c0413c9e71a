package cgroup

import (
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

// observation is the result of a closer look at a cgroup.
type observation struct {
	at         time.Time
	cgroup     string
	limitCores float64
	// early is set if the container had been followed for under half a window.
	early bool
	// throttled is set if it was throttled during the look. If not, the rest is zero.
	throttled bool
	bursts    bursts
	threads   threadDemand
	isGo      bool
}

// under returns the observation if it was made under this quota, and else nil.
func (o *observation) under(q quota) *observation {
	if o == nil || q.LimitCores == nil || o.cgroup != q.cgroup || o.limitCores != *q.LimitCores {
		return nil
	}
	return o
}

// period is one CFS period, or several if blurred: then the reader was too late to tell them apart.
type period struct {
	used               time.Duration
	throttled, blurred bool
}

// bursts describes the whole bursts of a look. It is zero if there were too few to go by.
type bursts struct {
	count int
	// size is the CPU time of a large one, the ninth decile, and cores is the limit that fits it into one period.
	size  time.Duration
	cores float64
}

// findBursts takes each run of throttled periods, with the period that ends it, for the work of one burst.
func findBursts(periods []period, quota cgroupfs.Quota, length time.Duration) bursts {
	var whole [][]period
	var quietUse, endUse time.Duration
	quietPeriods := float64(length) / float64(quota.Period) // the kernel counts no period while the cgroup is idle
	start := 0
	for i, p := range periods {
		switch {
		case p.throttled:
			quietPeriods--
			continue
		case i == 0: // it may be the end of a burst
			quietPeriods--
		case i == start:
			quietUse += p.used
		default:
			quietPeriods--
			// The look may have begun in the middle of the first.
			if burst := periods[start : i+1]; start > 0 && !slices.ContainsFunc(burst, func(p period) bool { return p.blurred }) {
				whole, endUse = append(whole, burst), endUse+p.used
			}
		}
		start = i + 1
	}
	// Steady work that is just under the limit is throttled now and then too. Bursts differ by a
	// gap between them: a quiet period, or a last period that leaves most of its quota unused.
	count := float64(len(whole))
	if count < 2 || (quietPeriods < count && float64(endUse)/count > quota.Cores*float64(quota.Period)/2) {
		return bursts{}
	}
	// The work that goes on all the time would not have been part of a burst that ended in its first period.
	var background time.Duration
	if quietPeriods >= count {
		background = time.Duration(float64(quietUse) / quietPeriods)
	}
	sizes := make([]time.Duration, len(whole))
	for i, burst := range whole {
		sizes[i] = background
		for _, p := range burst {
			sizes[i] += max(0, p.used-background)
		}
	}
	slices.Sort(sizes)
	size := sizes[len(sizes)*9/10]
	return bursts{len(sizes), size, float64(size) / float64(quota.Period)}
}

// threadDemand is what a cgroup's threads show of its demand. It is zero if they can't be seen.
type threadDemand struct {
	// cores is what they would use if they never waited for a CPU, and slept as long as they did.
	cores float64
	// backlog is set if a thread hardly slept. It counts as a whole core, so cores is then only an upper bound.
	backlog bool
	// working is how many threads had a real part in the work, and runnable is how many wanted a CPU at once, on average.
	working  int
	runnable float64
}

func summarizeThreads(threads gcthreads.Activity, used, length time.Duration) (d threadDemand) {
	var ran time.Duration
	for _, spent := range threads {
		ran += spent.Run
		runnable := min(1, float64(spent.Run+spent.Wait)/float64(length))
		d.runnable += runnable
		if spent.Run > used/100 || runnable > 0.1 {
			d.working++
		}
		// A wait is counted only when it ends, so even a thread that never sleeps falls short of the whole time.
		if runnable > 0.85 {
			d.cores, d.backlog = d.cores+1, true
		} else {
			d.cores += float64(spent.Run) / float64(length-spent.Wait)
		}
	}
	if ran == 0 || ran < used*3/4 { // short-lived or hidden processes did the work
		return threadDemand{}
	}
	return d
}
