package throttling

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodesteward/nodesteward/cgroup"
)

// family is one metric.
type family struct {
	name, help string
	labels     []string
	// series gives its series to a sink.
	series func(*sink)
}

func (f family) isCounter() bool { return strings.HasSuffix(f.name, "_total") }

// sink holds what one scrape shows, and takes the series of one family after another.
type sink struct {
	latest *sampleResult
	// current and pods are nil while there is no recent sample.
	current   *cgroup.Report
	pods      []pod
	samplesGC bool

	// labels holds the values that the next series start with.
	labels []string
	write  func(value float64, labels []string)
}

func (m *Monitor) newSink() *sink {
	out := &sink{latest: m.latest.Load(), current: m.current(), samplesGC: m.config.ProcRoot != "", labels: make([]string, 0, 8)}
	if out.current != nil {
		out.pods = out.current.Pods
	}
	return out
}

// take passes each of a family's series to write, which must not keep the labels.
func (s *sink) take(f family, write func(value float64, labels []string)) {
	s.labels, s.write = s.labels[:0], write
	f.series(s)
}

func (s *sink) value(value float64, labels ...string) { s.write(value, append(s.labels, labels...)) }

func (s *sink) known(value *float64) {
	if value != nil {
		s.value(*value)
	}
}

func (s *sink) flag(set bool, labels ...string) {
	if set {
		s.value(1, labels...)
	} else {
		s.value(0, labels...)
	}
}

type collector struct {
	monitor  *Monitor
	families []family
	descs    []*prometheus.Desc
}

// Collector returns the monitor's metrics. Those of containers are absent while there is no recent sample.
func (m *Monitor) Collector() prometheus.Collector {
	c := &collector{monitor: m, families: families()}
	for _, f := range c.families {
		c.descs = append(c.descs, prometheus.NewDesc(f.name, f.help, f.labels, nil))
	}
	return c
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	out := c.monitor.newSink()
	for i, f := range c.families {
		kind := prometheus.GaugeValue
		if f.isCounter() {
			kind = prometheus.CounterValue
		}
		out.take(f, func(value float64, labels []string) { metrics <- constMetric(c.descs[i], kind, value, labels...) })
	}
}

func constMetric(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) prometheus.Metric {
	for i, label := range labels {
		labels[i] = validText(label)
	}
	return prometheus.MustNewConstMetric(desc, kind, value, labels...)
}

func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
