package agent

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// stateCollector reads the checks and the departure at scrape time, so that what has ended disappears.
type stateCollector struct {
	*agent
	build, check, active, waiting, started, deadline, finished, podsLeft, replacement, sentinel, linesLost *prometheus.Desc
}

func (a *agent) setUpMetrics() {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("nodesteward_"+name, help, labels, nil)
	}
	a.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		&stateCollector{
			agent:    a,
			build:    desc("build_info", "The agent's version.", "version"),
			check:    desc("check_ok", "Whether a part of the agent works. /readyz names the cause.", "check"),
			active:   desc("departure_active", "Present while a departure is in force.", "action", "cause"),
			waiting:  desc("departure_waiting", "Present while a drain waits to start, or to replace or reboot its node.", "reason"),
			started:  desc("departure_start_timestamp_seconds", "When the drain started, or else when the departure came into force."),
			deadline: desc("departure_deadline_timestamp_seconds", "The departure's hard deadline, if it has one."),
			finished: desc("departure_finished", "Whether the departure has taken its last step."),
			podsLeft: desc("departure_pods_left", "Pods that the drain still waits for."),
			replacement: desc("fleet_replacement_wait_seconds",
				"The longest that a slot has waited for a new or rebooted node. "+
					"The webhook reports it, and so does an agent that waits for a slot."),
			sentinel: desc("reboot_required_timestamp_seconds",
				"When the file of --reboot-sentinel was written, if that was during this boot."),
			linesLost: desc("log_lines_lost_total",
				"Lines of the log or of a dry run that were dropped, because the output was full or closed."),
		},
	)
}

func (c *stateCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		c.build, c.check, c.active, c.waiting, c.started, c.deadline, c.finished, c.podsLeft, c.replacement, c.sentinel, c.linesLost,
	} {
		out <- desc
	}
}

func (c *stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	timestamp := func(desc *prometheus.Desc, t time.Time) {
		if !t.IsZero() {
			gauge(desc, float64(t.UnixMilli())/1000)
		}
	}
	gauge(c.build, 1, c.Release)
	gauge(c.replacement, c.slots.ReplacementWait().Seconds())
	if c.LogLinesLost != nil {
		out <- prometheus.MustNewConstMetric(c.linesLost, prometheus.CounterValue, float64(c.LogLinesLost()))
	}
	for _, check := range c.checks.list() {
		gauge(c.check, oneIf(check.OK), check.Name)
	}

	status := c.drain.Status()
	for _, notice := range status.Announced {
		if notice.Source == departure.Sentinel && notice.At.After(c.machine.Booted) {
			timestamp(c.sentinel, notice.At)
		}
	}
	record := status.Record
	if record == nil || c.DryRun != nil {
		return
	}
	p := record.Progress
	gauge(c.active, 1, record.Action.String(), string(record.Cause))
	gauge(c.finished, oneIf(!p.Finished.IsZero()))
	gauge(c.podsLeft, float64(p.PodsLeft))
	timestamp(c.deadline, record.Deadline)
	if record.IsLeaving() {
		timestamp(c.started, p.Leaving)
	} else {
		timestamp(c.started, record.Started)
	}
	if p.Waiting != "" {
		gauge(c.waiting, 1, string(p.Waiting))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
