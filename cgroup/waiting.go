package cgroup

import (
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

const (
	// minRunnable is the share of the window in which a container must want a CPU before its wait is reported.
	// A nearly idle one waits about as long as it runs even on a quiet machine.
	minRunnable = 0.1
	// followedThreads is how many of a container's threads stand for it, where there are no pressure figures.
	followedThreads = 8
)

// waitingRatio returns the share of its runnable time that a container waited for a CPU.
// Both of the kernel's figures count throttled time as waiting, so every throttled period is taken off.
func (r *sampleRun) waitingRatio(state *containerState, own, pod quota) *float64 {
	if own.UsedCores == nil {
		return nil
	}
	var running, waiting float64 // as shares of the window
	history := state.meter.history
	first, last := history[0], history[len(history)-1]
	switch used := *own.UsedCores; {
	case first.stalled.Known && last.stalled.Known && last.stalled.Value >= first.stalled.Value:
		waiting = min(1, float64(last.stalled.Value-first.stalled.Value)/float64(state.meter.span()))
		running = min(used, 1-waiting)
	case r.proc == nil || used < minCores || used > 0.8*r.cpus: // on a machine that it fills, it waits for its own threads
		state.queue = nil
	default:
		running, waiting = r.followQueue(state, own.cgroup)
	}
	waiting = max(0, waiting-own.throttledShare()-pod.throttledShare())
	if running+waiting < minRunnable {
		return nil
	}
	return new(waiting / (running + waiting))
}

// runQueue follows a container's busiest threads.
type runQueue struct {
	threads gcthreads.Activity
	at      time.Time
	samples int
	history []queueInterval
}

// queueInterval is what the threads did between two samples, as a mean in which each weighs as much as it ran.
type queueInterval struct {
	start       time.Time
	ran, waited float64
}

// followQueue returns the shares of the window in which the container's busiest threads ran, and waited.
func (r *sampleRun) followQueue(state *containerState, cgroup string) (running, waiting float64) {
	if state.queue == nil {
		state.queue = &runQueue{}
	}
	q, now := state.queue, r.report.Time
	threads := r.proc.Again(q.threads)
	var total float64
	interval := queueInterval{start: q.at}
	for _, spent := range threads.Since(q.threads) {
		run := spent.Run.Seconds()
		total, interval.ran, interval.waited = total+run, interval.ran+run*run, interval.waited+run*spent.Wait.Seconds()
	}
	if total > 0 {
		interval.ran, interval.waited = interval.ran/total, interval.waited/total
		q.history = append(q.history, interval)
	}
	if q.samples%fullScanEvery == 0 {
		all := r.activity(cgroup)
		clear(threads)
		for _, id := range all.Busiest(followedThreads) {
			threads[id] = all[id]
		}
	}
	q.threads, q.at, q.samples = threads, now, q.samples+1

	windowStart := state.meter.history[0].at
	q.history = slices.DeleteFunc(q.history, func(i queueInterval) bool { return i.start.Before(windowStart) })
	for _, i := range q.history {
		span := now.Sub(q.history[0].start).Seconds()
		running, waiting = running+i.ran/span, waiting+i.waited/span
	}
	return running, waiting
}

// activity reads the threads in a cgroup and in those nested in it. It is empty if they can't be seen.
func (s *Sampler) activity(cgroup string) gcthreads.Activity {
	if s.proc == nil {
		return nil
	}
	// The scan for GC threads reads the same files, and reports their errors.
	cgroups, _, _ := s.tree.Subtree(cgroup)
	pids, _, _ := s.tree.Processes(cgroups)
	return s.proc.Activity(pids)
}
