// Package throttling runs the cgroup sampler for the agent, and turns its reports into metrics, Events and routes.
package throttling

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// longestObservation is how long the closer look at throttled containers lasts, between two samples.
const longestObservation = 5 * time.Second

// Settings holds the sampling flags.
type Settings struct {
	CgroupRoot, ProcRoot string
	Interval             time.Duration
	Thresholds           cgroup.Thresholds
}

// NewSampler returns a sampler with these settings.
func (s Settings) NewSampler() *cgroup.Sampler {
	return cgroup.NewSampler(s.CgroupRoot, s.ProcRoot, s.Thresholds)
}

// Config is what a Monitor needs.
type Config struct {
	Settings

	// Pods returns the node's pods, and whether they are known yet.
	Pods func() ([]*corev1.Pod, bool)
	// Warn puts an Event on a pod. It must not block.
	Warn func(pod *corev1.Pod, reason, message string)
	// Check is called after every sample, or when one is overdue, with the reason that sampling fails, or nil.
	Check func(error)
	Log   *slog.Logger
}

// Monitor samples on a goroutine of its own. Scrapes and requests only read its last result, so they never wait.
type Monitor struct {
	config  Config
	sampler *cgroup.Sampler
	events  eventEmitter
	logged  map[string]time.Time // by message
	latest  atomic.Pointer[sampleResult]
}

// sampleResult is the result of the latest sample. It is immutable once stored.
type sampleResult struct {
	// report is the last good one, or nil.
	report     *cgroup.Report
	took       time.Duration
	at         time.Time
	err        error
	readErrors int // in all samples so far
}

// New returns a monitor that has yet to Run.
func New(config Config) *Monitor {
	m := &Monitor{
		config: config, sampler: config.NewSampler(),
		events: eventEmitter{warn: config.Warn, reported: map[containerName]warning{}},
		logged: map[string]time.Time{},
	}
	m.latest.Store(&sampleResult{at: time.Now()})
	return m
}

// Run samples until ctx ends. A read that is stuck in the kernel delays neither Check nor the return.
func (m *Monitor) Run(ctx context.Context) {
	sampled := make(chan struct{}, 1)
	go m.sampleLoop(ctx, sampled)
	for {
		select {
		case <-ctx.Done():
			return
		case <-sampled:
		case <-time.After(m.staleAfter() + time.Second):
		}
		m.config.Check(m.err())
	}
}

func (m *Monitor) sampleLoop(ctx context.Context, sampled chan<- struct{}) {
	for {
		pause := min(m.config.Interval, 250*time.Millisecond)
		if pods, known := m.config.Pods(); known {
			took := m.sample(pods)
			pause = max(m.config.Interval-took, took) // however slow it is, it takes at most half of a core
			select {
			case sampled <- struct{}{}:
			default:
			}
			began := time.Now()
			if err := m.safely(func() { m.sampler.Observe(ctx, min(pause/2, longestObservation)) }); err != nil {
				m.config.Log.Warn("a closer look at containers failed", "cause", err)
			}
			pause -= time.Since(began)
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
	}
}

func (m *Monitor) sample(pods []*corev1.Pod) time.Duration {
	start, next := time.Now(), *m.latest.Load()
	var report *cgroup.Report
	var err error
	if failure := m.safely(func() { report, err = m.sampler.Sample(start, describe(pods)) }); failure != nil {
		err = failure
	}
	next.at, next.took, next.err = time.Now(), time.Since(start), err
	if err == nil {
		next.report, next.err = report, m.checkRoot(report)
		next.readErrors += report.ReadErrors
		m.logProblems(report)
		m.events.emit(report, pods)
	}
	m.latest.Store(&next)
	return next.took
}

// safely recovers from a panic, so that a malformed file cannot end a process that may be draining the node.
func (m *Monitor) safely(useSampler func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			m.sampler = m.config.NewSampler()
			err = fmt.Errorf("the sampler failed: %v", cause)
		}
	}()
	useSampler()
	return nil
}

// checkRoot returns an error if containers run but none has a cgroup under the root.
// That happens when the root is the agent's own /sys/fs/cgroup and not the host's.
func (m *Monitor) checkRoot(report *cgroup.Report) error {
	running := 0
	for _, pod := range report.Pods {
		if pod.CPU != nil || slices.ContainsFunc(pod.Containers, func(c cgroup.ContainerReport) bool { return c.CPU != nil }) {
			return nil
		}
		running += len(pod.Containers)
	}
	if running == 0 {
		return nil
	}
	return fmt.Errorf("no running container has a readable cgroup under %s: %s", m.config.CgroupRoot,
		cmp.Or(report.FirstError, "--cgroup-root must be the host's tree"))
}

// logProblems logs each kind of problem at most once an hour. The metrics show whether it continues.
func (m *Monitor) logProblems(report *cgroup.Report) {
	for message, detail := range map[string]string{
		"GC sampling is unavailable":               report.GCUnavailable,
		"a cap leaves some container figures out":  strings.Join(report.CapsHit, ", "),
		"some container figures could not be read": report.FirstError,
	} {
		if detail != "" && report.Time.Sub(m.logged[message]) >= time.Hour {
			m.logged[message] = report.Time
			m.config.Log.Warn(message, "cause", detail)
		}
	}
}

// staleAfter is the age from which a report is no longer served.
func (m *Monitor) staleAfter() time.Duration { return max(3*m.config.Interval, 10*time.Second) }

// err says why there are no current figures. It is nil before the first sample is overdue.
func (m *Monitor) err() error {
	latest := m.latest.Load()
	if _, known := m.config.Pods(); known && time.Since(latest.at) > m.staleAfter() {
		return fmt.Errorf("no sample has finished since %s", latest.at.UTC().Format(time.RFC3339))
	}
	return latest.err
}

// current returns the last report, or nil if it is stale.
func (m *Monitor) current() *cgroup.Report {
	if report := m.latest.Load().report; report != nil && time.Since(report.Time) <= m.staleAfter() {
		return report
	}
	return nil
}
