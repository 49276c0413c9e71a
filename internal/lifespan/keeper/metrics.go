package keeper

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

type metrics struct {
	age, remaining, mode, blocking, until, active *prometheus.Desc
	promises                                      *prometheus.CounterVec
}

func newMetrics() metrics {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("nodesteward_"+name, help, labels, nil)
	}
	m := metrics{
		age:       desc("node_age_seconds", "Time since the instance's launch or the Node's creation, whichever came first."),
		remaining: desc("node_remaining_seconds", "Time until the node's maximum age, or a scheduled stop if that comes sooner."),
		mode:      desc("lifespan_mode", "The mode in effect.", "mode"),
		blocking:  desc("lifespan_blocking_daemonsets", "DaemonSets whose missing toleration keeps the node at prefer."),
		until:     desc("protected_until_timestamp_seconds", "End of the latest promise. Absent when none holds."),
		active:    desc("promises_active", "Pods whose promise holds."),
		promises: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_promises_total", Help: "Promises that have ended.",
		}, []string{"outcome", "cause"}),
	}
	// Start every series at 0, because increase() misses a series that first appears at 1.
	for _, outcome := range lifespan.Outcomes() {
		m.series(outcome)
	}
	for _, source := range departure.Sources() {
		m.series(lifespan.Outcome{Cause: string(source)})
	}
	return m
}

func (m metrics) series(outcome lifespan.Outcome) prometheus.Counter {
	if outcome.Kept {
		return m.promises.WithLabelValues("kept", outcome.Cause)
	}
	return m.promises.WithLabelValues("broken", outcome.Cause)
}

// Describe implements prometheus.Collector.
func (k *Keeper) Describe(descs chan<- *prometheus.Desc) {
	m := k.metrics
	for _, desc := range []*prometheus.Desc{m.age, m.remaining, m.mode, m.blocking, m.until, m.active} {
		descs <- desc
	}
	m.promises.Describe(descs)
}

// Collect implements prometheus.Collector.
func (k *Keeper) Collect(samples chan<- prometheus.Metric) {
	m := k.metrics
	m.promises.Collect(samples)
	view, known := k.View()
	if !known {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	gauge(m.age, max(time.Since(view.State.Born), 0).Seconds())
	gauge(m.remaining, max(time.Until(view.State.Ends), 0).Seconds())
	gauge(m.mode, 1, string(view.State.Mode))
	gauge(m.blocking, float64(len(view.State.HeldBackBy)))
	gauge(m.active, float64(len(view.Promises)))
	if until := view.ProtectedUntil(); !until.IsZero() {
		gauge(m.until, float64(until.Unix()))
	}
}
