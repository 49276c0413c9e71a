package cgroup

import (
	"fmt"
	"math"
	"strings"

	"github.com/nodesteward/nodesteward/internal/amount"
	"github.com/nodesteward/nodesteward/internal/host/gcthreads"
)

const (
	// headroom is added to a demand that was measured or estimated.
	headroom = 1.25
	// trialStep multiplies a limit under which the demand can't be seen. Two steps cover a demand of 16 times the limit.
	trialStep = 4
	// gcTrialStep is smaller, because the larger heap takes much of the demand away.
	gcTrialStep = 2
	// schedulable is the share of a machine that one container can request, beside the kubelet's reserve and the daemons.
	schedulable = 0.8
)

// adviser works out what to set for a container whose verdict is not OK.
type adviser struct {
	report ContainerReport
	// limit is the cgroup whose quota binds: the container's own, or its pod's.
	limit *CPU
	// request is the container's CPU request, and cpus is how many the machine has.
	request, cpus float64
	observed      *observation
	// program is the process with the collector, if the verdict is GCDominated or worse. memory is then the machine's.
	program gcthreads.Program
	memory  float64

	suggestion Suggestion
	steps      []string
	// requestWasCut is set if it needs a higher request than the machine can give.
	requestWasCut bool
}

// finding describes the figures that led to the verdict.
func (a *adviser) finding() string {
	c := &a.report
	if c.Verdict == Starved {
		return fmt.Sprintf("waiting for a CPU in %.0f%% of the time that it could run, and not because of a limit", *c.WaitingRatio*100)
	}
	text := fmt.Sprintf("throttled in %.0f%% of periods at %s, active %.0f%% of the time",
		*a.limit.ThrottledRatio*100, a.limitName(), *a.limit.ActiveRatio*100)
	if c.GC != nil && c.GC.CPURatio != nil {
		text += fmt.Sprintf("; GC takes %.0f%% of its CPU time", *c.GC.CPURatio*100)
	}
	if c.Verdict == MemoryRisk {
		text += fmt.Sprintf("; it uses %s of its %s of memory", amount.Memory(*c.WorkingSetBytes), amount.Memory(*c.MemoryLimitBytes))
	}
	return text
}

// advise says what to change, most effective first: heap headroom matters more than the pool's size.
// The suggestion is nil for bursts of unknown size.
func (a *adviser) advise() (*Suggestion, string) {
	if a.observed == nil {
		a.observed = &observation{}
	}
	switch a.report.Verdict {
	case Starved:
		a.raiseRequest()
	case Bursty:
		const optional = "none needed, unless latency matters: then "
		if a.observed.bursts.count == 0 {
			return nil, optional + "raise " + a.limitName()
		}
		a.step(optional+"%s", a.raiseLimit())
	default:
		raise := a.raiseLimit()
		if a.report.Verdict.atLeast(GCDominated) {
			a.raiseHeap()
		}
		a.cutThreads(int(math.Ceil(a.suggestion.LimitCores)))
		a.step("%s", raise)
	}
	a.suggestion.LimitOverNode = a.suggestion.LimitCores > a.largestRequest()
	if a.suggestion.LimitOverNode || a.requestWasCut {
		a.step("a request of over %s needs a larger node", amount.Cores(a.largestRequest()))
	}
	return new(a.suggestion), strings.Join(a.steps, "; ")
}

func (a *adviser) step(format string, args ...any) {
	a.steps = append(a.steps, fmt.Sprintf(format, args...))
}

func (a *adviser) largestRequest() float64 { return amount.RoundCores(a.cpus * schedulable) }

// setRequest suggests as much of a request as the machine can give. It reports false if that is no more than the present one.
func (a *adviser) setRequest(cores float64) bool {
	cores = amount.RoundCores(cores)
	a.requestWasCut = cores > max(a.largestRequest(), a.request)
	cores = min(cores, a.largestRequest())
	if cores > a.request {
		a.suggestion.RequestCores = cores
	}
	return cores > a.request
}

// raiseLimit fills in the CPU figures, and returns them in words with their basis.
func (a *adviser) raiseLimit() string {
	s, limit, bursts, threads := &a.suggestion, *a.limit.LimitCores, a.observed.bursts, a.observed.threads
	used, step := limit, float64(trialStep)
	if a.report.CPU.UsedCores != nil {
		used = min(limit, *a.report.CPU.UsedCores) // under a quota, more than that is noise
	}
	if a.report.Verdict.atLeast(GCDominated) {
		step = gcTrialStep
	}
	most := a.cpus // no limit above this can be used up
	if threads.working > 0 {
		most = min(most, float64(threads.working))
	}

	var reason string
	switch {
	case bursts.count > 0:
		s.Basis, s.LimitCores = Measured, min(bursts.cores, most)*headroom
		reason = fmt.Sprintf("measured: %d bursts took up to %d ms of CPU time each", bursts.count, bursts.size.Milliseconds())
	case threads.cores > 0 && !threads.backlog && threads.cores <= step*limit:
		demand := max(limit, min(threads.cores, most))
		s.Basis, s.LimitCores, used = Estimate, demand*headroom, used*demand/limit
		reason = fmt.Sprintf("an estimate: going by how long its threads sleep, it would use about %s", amount.Cores(demand))
	default:
		s.Basis, s.LimitCores = Bound, min(step*limit, most*headroom)
		reason = fmt.Sprintf("a step to try, not a measurement: the limit hides its demand, which is between %s and %s, so measure again",
			amount.Cores(limit), amount.Cores(max(most, limit)))
	}
	s.LimitCores = amount.RoundCores(max(s.LimitCores, limit*headroom))
	text := fmt.Sprintf("raise %s to %s", a.limitName(), amount.Cores(s.LimitCores))
	if a.setRequest(used) {
		text += ", and request " + amount.Cores(s.RequestCores)
	}
	return text + " (" + reason + ")"
}

// raiseRequest suggests what the container would use if it did not wait. On a full machine, CPU time is shared by request.
func (a *adviser) raiseRequest() {
	cpu := a.report.CPU
	demand := min(*cpu.UsedCores/max(0.1, 1-*a.report.WaitingRatio), a.cpus)
	s := &a.suggestion
	s.Basis = Estimate
	if !a.setRequest(max(demand, a.request*1.5)) {
		return
	}
	text := "raise the CPU request to " + amount.Cores(s.RequestCores)
	if limit := a.limit.LimitCores; limit != nil && *limit < s.RequestCores { // a request may not exceed the limit
		s.LimitCores = s.RequestCores
		text += ", and " + a.limitName() + " with it"
	}
	a.step("%s (an estimate: it uses %s, and would use up to %s if it never waited)",
		text, amount.Cores(*cpu.UsedCores), amount.Cores(demand))
}

func (a *adviser) limitName() string {
	owner := "the"
	if a.report.SharesPodLimit {
		owner = "the pod's"
	}
	return owner + " CPU limit of " + amount.Cores(*a.limit.LimitCores)
}
